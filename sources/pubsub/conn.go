package pubsub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/grpctransport"
	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/internal/wire"
)

const (
	googleEndpoint = "pubsub.googleapis.com:443"
	// googleConnections spreads the streams, since a connection carries only about a hundred.
	googleConnections = 4
	// streamWindow is what a broker may send on a stream that is not being read.
	// It is fixed, as gRPC would otherwise grow it to 16 MiB.
	streamWindow     = 2 << 20
	maxResponseBytes = 20 << 20
)

// A Conn is a connection to Pub/Sub. Any number of sources and generated
// clients may share it.
type Conn interface {
	grpc.ClientConnInterface
	Close() error
}

// A Target says where Pub/Sub is.
type Target struct {
	// EmulatorHost, if set, is reached in plaintext and without credentials.
	EmulatorHost string
	// Endpoint, if set, is a host:port of Google's to use instead of the global one.
	Endpoint    string
	Credentials *auth.Credentials
}

// Dial prepares a connection without waiting for it.
func Dial(ctx context.Context, to Target) (Conn, error) {
	if to.EmulatorHost != "" {
		conn, err := grpc.NewClient("passthrough:///"+to.EmulatorHost, emulatorOptions()...)
		if err != nil {
			return nil, fmt.Errorf("connect to PUBSUB_EMULATOR_HOST: %w", err)
		}
		return conn, nil
	}
	if to.Credentials == nil {
		return nil, errors.New("connect to Pub/Sub: no Google credentials, and PUBSUB_EMULATOR_HOST is not set")
	}
	return dialGoogle(ctx, cmp.Or(to.Endpoint, googleEndpoint), to.Credentials, dialOptions())
}

func dialGoogle(ctx context.Context, endpoint string, creds *auth.Credentials, options []grpc.DialOption) (Conn, error) {
	conn, err := grpctransport.Dial(ctx, true, &grpctransport.Options{
		Endpoint:         endpoint,
		Credentials:      creds,
		PoolSize:         googleConnections,
		DisableTelemetry: true,
		GRPCDialOpts:     options,
	})
	if err != nil {
		return nil, fmt.Errorf("connect to Pub/Sub: %w", err)
	}
	return conn, nil
}

func emulatorOptions() []grpc.DialOption {
	return append(dialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
}

func dialOptions() []grpc.DialOption {
	reconnect := grpcbackoff.DefaultConfig
	reconnect.BaseDelay, reconnect.MaxDelay = backoff.Reconnect.Min, backoff.Reconnect.Max
	return []grpc.DialOption{
		grpc.WithUserAgent("sidepost"),
		grpc.WithChainUnaryInterceptor(route),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 10 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 5 * time.Minute}), // as often as servers allow
		grpc.WithReadBufferSize(256 << 10),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(maxBreadth * streamWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes)),
	}
}

// rawCodec lets a call carry a *wire.Raw.
var rawCodec = grpc.ForceCodecV2(wire.Codec{})

const routingHeader = "x-goog-request-params"

// routed adds the header by which Google routes a request about a resource.
func routed(ctx context.Context, field, resource string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, routingHeader, field+"="+url.QueryEscape(resource))
}

// route gives the requests of generated clients their header, unless the caller has.
func route(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if sent, _ := metadata.FromOutgoingContext(ctx); len(sent[routingHeader]) == 0 {
		switch r := request.(type) {
		case interface{ GetName() string }:
			ctx = routed(ctx, "name", r.GetName())
		case interface{ GetTopic() string }:
			ctx = routed(ctx, "topic", r.GetTopic())
		}
	}
	return invoke(ctx, method, request, reply, conn, options...)
}

// callTimeout gives up on one try, so that a call that hangs is made again.
const callTimeout = 20 * time.Second

// call makes one unary request and discards the response.
func (s *Source) call(ctx context.Context, method string, request wire.Raw) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.conn.Invoke(ctx, method, &request, new(wire.Raw), rawCodec)
}
