package api

import (
	"cmp"
	"context"
	"math"
	"net"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/internal/wire"
)

// The memory that requests take is bounded in three steps, so that large or
// slow ones wait for each other, and no small one waits for a slow sender:
//
//  1. A connection has readsPerConn requests read at a time. HTTP/2 flow
//     control holds its others at streamWindow bytes.
//  2. Past smallBytes without finishing one, it needs one of a few permits.
//  3. A request that has been read takes its size out of a common allowance.
//
// The last two get half of [Options.RequestMemory] each, up to maxPermits and maxHandlingBytes.
const (
	readsPerConn     = 2
	streamWindow     = 256 << 10
	smallBytes       = 1 << 20
	permitBytes      = 12 << 20
	maxPermits       = 4
	maxHandlingBytes = 32 << 20
	// largeReadTimeout closes a connection that keeps its permit too long.
	largeReadTimeout = 30 * time.Second

	// maxSettingsBytes bounds a request that carries no message. Decoded, a long
	// list of empty values takes many times its size.
	maxSettingsBytes = 1 << 20
)

// An intake is a listener whose connections share those bounds.
type intake struct {
	net.Listener
	permits   chan struct{}
	handling  *semaphore.Weighted
	maxWeight int // of one request, which leaves room for small ones
}

func newIntake(l net.Listener, memory int) *intake {
	half := cmp.Or(memory, math.MaxInt) / 2
	handling := min(half, maxHandlingBytes)
	return &intake{l, make(chan struct{}, min(max(half/permitBytes, 1), maxPermits)), semaphore.NewWeighted(int64(handling)), handling / 3 * 2}
}

func (in *intake) Accept() (net.Conn, error) {
	conn, err := in.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &intakeConn{Conn: conn, intake: in, reads: make(chan struct{}, readsPerConn), interrupt: func() {}}, nil
}

type intakeConn struct {
	net.Conn
	intake *intake
	reads  chan struct{} // one for each request being read

	mu        sync.Mutex
	received  int         // bytes since a request was last finished
	permit    *time.Timer // nil unless it has one
	closed    bool
	interrupt func() // ends a wait for a permit
}

// connAddr is how a handler finds its connection: gRPC and net/http both pass on the local address.
type connAddr struct {
	net.Addr
	conn *intakeConn
}

func (c *intakeConn) LocalAddr() net.Addr { return connAddr{c.Conn.LocalAddr(), c} }

func (c *intakeConn) Read(p []byte) (int, error) {
	c.awaitPermit()
	n, err := c.Conn.Read(p)
	if len(c.reads) > 0 {
		c.mu.Lock()
		c.received += n
		c.mu.Unlock()
	}
	return n, err
}

func (c *intakeConn) awaitPermit() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.received < smallBytes || c.permit != nil || c.closed {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.interrupt = cancel
	c.mu.Unlock()
	select {
	case c.intake.permits <- struct{}{}:
		c.mu.Lock()
		c.permit = time.AfterFunc(largeReadTimeout, func() { _ = c.Close() })
		if ctx.Err() != nil {
			c.restart()
		}
	case <-ctx.Done():
		c.mu.Lock()
	}
}

// restart makes the connection small again. It needs c.mu.
func (c *intakeConn) restart() {
	c.received = 0
	c.interrupt()
	if c.permit != nil {
		c.permit.Stop()
		c.permit = nil
		<-c.intake.permits
	}
}

func (c *intakeConn) CloseWrite() error { return closeWrite(c.Conn) }

func (c *intakeConn) Close() error {
	c.mu.Lock()
	c.closed = true
	c.restart()
	c.mu.Unlock()
	return c.Conn.Close()
}

// admit reads one request within the bounds of the connection at local, if that
// is an intake's. Read returns the memory that the request will take, and the
// caller calls done once it is handled, whatever the error.
func admit(ctx context.Context, local net.Addr, read func() (int, error)) (done func(), err error) {
	done = func() {}
	addr, ok := local.(connAddr)
	if !ok {
		_, err := read()
		return done, err
	}
	c := addr.conn
	select {
	case c.reads <- struct{}{}:
	case <-ctx.Done():
		return done, status.FromContextError(ctx.Err()).Err()
	}
	defer func() {
		<-c.reads
		c.mu.Lock()
		defer c.mu.Unlock()
		c.restart()
	}()
	size, err := read()
	if err != nil {
		return done, err
	}
	weight := int64(min(size, c.intake.maxWeight))
	if err := c.intake.handling.Acquire(ctx, weight); err != nil {
		return done, status.FromContextError(err).Err()
	}
	return func() { c.intake.handling.Release(weight) }, nil
}

// admitting registers unary methods as streams of one message, since gRPC would
// otherwise read each request whole before asking whether there is room.
type admitting struct{ grpc.ServiceRegistrar }

func (a admitting) RegisterService(desc *grpc.ServiceDesc, service any) {
	streams := *desc
	streams.Methods, streams.Streams = nil, append([]grpc.StreamDesc{}, desc.Streams...)
	for _, method := range desc.Methods {
		streams.Streams = append(streams.Streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: admitted(method.Handler)})
	}
	a.ServiceRegistrar.RegisterService(&streams, service)
}

func admitted(handle grpc.MethodHandler) grpc.StreamHandler {
	return func(service any, call grpc.ServerStream) error {
		var local net.Addr
		if p, ok := peer.FromContext(call.Context()); ok {
			local = p.LocalAddr
		}
		var request wire.Recycled
		defer func() { recycle.Put(request) }()
		done, err := admit(call.Context(), local, func() (int, error) {
			err := call.RecvMsg(&request)
			return len(request), err
		})
		var response any
		if err == nil {
			response, err = handle(service, call.Context(), func(into any) error { return decodeRequest(wire.Raw(request), into) }, nil)
		}
		done()
		if err != nil {
			return err
		}
		if raw, ok := response.(*wire.Raw); ok {
			response = (*wire.Recycled)(raw)
		}
		return call.SendMsg(response)
	}
}

func decodeRequest(request wire.Raw, into any) error {
	switch into := into.(type) {
	case *wire.Raw:
		*into = request
		return nil
	case *pubsubpb.ValidateMessageRequest:
	default:
		if len(request) > maxSettingsBytes {
			return invalid("the request has %d bytes, and the limit is %d; send less at a time", len(request), maxSettingsBytes)
		}
	}
	if err := proto.Unmarshal(request, into.(proto.Message)); err != nil {
		return invalid("decode the request: %v", err)
	}
	return nil
}
