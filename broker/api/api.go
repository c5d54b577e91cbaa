// Package api serves Google's Pub/Sub API, so that its official clients work
// unchanged. It validates requests and leaves the work to a broker.
package api

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"cloud.google.com/go/iam/apiv1/iampb"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // publishers may compress
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/resource"
)

// Options say what to serve. Only the backend is required.
type Options struct {
	Backend
	Rules rules.Options
	// Access decides who may call. Nil admits everyone.
	Access Access
	// Deliveries is whoever runs the push and export subscriptions.
	Deliveries Deliveries
	// Stopping is closed to end every StreamingPull, and the wait of every Pull.
	Stopping <-chan struct{}
	// RequestMemory, if set, is about the most that requests take while they are read and handled.
	RequestMemory int
	// WrapREST, if set, may answer some REST requests itself.
	WrapREST func(http.Handler) http.Handler
	// Log is told of each change and who made it.
	Log *slog.Logger

	overREST bool
}

func (o *Options) fillDefaults() {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.Access == nil {
		o.Access = open{}
	}
}

// Deliveries is what the API needs to know of push and export.
type Deliveries interface {
	// Admit returns a gRPC status if a subscription's destination cannot be used.
	Admit(ctx context.Context, s *pubsubpb.Subscription, topic *pubsubpb.Topic) error
	// State is the health of the named subscription's delivery.
	State(subscription string) proxy.State
}

// maxRequestBytes is well above Pub/Sub's limit on a publish. A request that
// gRPC itself refuses fails with RESOURCE_EXHAUSTED, which clients retry in vain.
const maxRequestBytes = 24 << 20

// NewGRPCServer returns a server for the API over gRPC alone.
func NewGRPCServer(opts Options) *grpc.Server {
	opts.fillDefaults()
	server := grpc.NewServer(
		grpc.ForceServerCodecV2(wire.Codec{}),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(maxRequestBytes),
		grpc.ReadBufferSize(128<<10),
		grpc.WriteBufferSize(128<<10),
		// A tap runs before the body is read, so a stranger cannot make us buffer one.
		grpc.InTapHandle(opts.authorizeCall),
	)
	register(admitting{server}, opts)
	// It says SERVING through a drain too, since every call is served until the server stops.
	healthpb.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	return server
}

// register adds the services that gRPC and REST both offer.
func register(server grpc.ServiceRegistrar, opts Options) {
	server = refreshing{refusing{auditing{server, opts.Log}, opts.Source}, opts.Publisher}
	pub := &publisher{Options: opts}
	server.RegisterService(withRaw(pubsubpb.Publisher_ServiceDesc, "Publish", pub.publish), pub)

	sub := &subscriber{Options: opts}
	server.RegisterService(withRaw(pubsubpb.Subscriber_ServiceDesc, "Pull", sub.pull), sub)

	pubsubpb.RegisterSchemaServiceServer(server, &schemas{Options: opts})
	iampb.RegisterIAMPolicyServer(server, &policies{Options: opts})
}

// withRaw returns a service in which one method takes and gives encoded
// messages, so that payloads are not copied into and out of generated types.
// Both are recycled, so handle must keep no part of either.
func withRaw(service grpc.ServiceDesc, method string, handle func(context.Context, wire.Raw) (wire.Raw, error)) *grpc.ServiceDesc {
	service.Methods = slices.Clone(service.Methods)
	i := slices.IndexFunc(service.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == method })
	service.Methods[i].Handler = func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var request wire.Raw
		if err := decode(&request); err != nil {
			return nil, err
		}
		response, err := handle(ctx, request)
		return &response, err
	}
	return &service
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// asInvalid turns a validator's error, which may be nil, into a status.
func asInvalid(err error) error { return asStatus(codes.InvalidArgument, err) }

func asStatus(code codes.Code, err error) error {
	if err == nil {
		return nil
	}
	return status.Error(code, err.Error())
}

func checkName(kind resource.Kind, name string) error {
	if err := resource.Check(kind, name); err != nil {
		return invalid("invalid resource name %.300q: %v", name, err)
	}
	return nil
}
