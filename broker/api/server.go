package api

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"
)

// firstBytesTimeout is how long a new connection may take to say what it wants.
const firstBytesTimeout = 10 * time.Second

// A Server serves gRPC and REST on one listener.
type Server struct {
	grpc          *grpc.Server
	rest          *http.Server
	requestMemory int
}

// NewServer returns a server that logs faults of connections at the debug level.
func NewServer(opts Options) *Server {
	opts.fillDefaults()
	rest := &router{opts: opts}
	rest.opts.overREST = true
	register(rest, rest.opts)
	var handler http.Handler = rest
	if opts.WrapREST != nil {
		handler = opts.WrapREST(rest)
	}
	return &Server{
		requestMemory: opts.RequestMemory,
		grpc:          NewGRPCServer(opts),
		rest: &http.Server{
			Handler:           handler,
			ReadHeaderTimeout: firstBytesTimeout,
			IdleTimeout:       2 * time.Minute,
			ErrorLog:          slog.NewLogLogger(opts.Log.Handler(), slog.LevelDebug),
		},
	}
}

// Serve serves until Stop, or until the listener fails. It closes the listener.
func (s *Server) Serve(l net.Listener) error {
	http2, http1 := split(newIntake(l, s.requestMemory))
	restErr := make(chan error, 1)
	go func() { restErr <- s.rest.Serve(http1) }()
	grpcErr := s.grpc.Serve(http2)
	if err := <-restErr; !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
		return err
	}
	if errors.Is(grpcErr, net.ErrClosed) || errors.Is(grpcErr, grpc.ErrServerStopped) {
		return nil
	}
	return grpcErr
}

// Stop lets the calls in progress finish until ctx ends, and then cuts them off.
func (s *Server) Stop(ctx context.Context) {
	var stopping sync.WaitGroup
	stopping.Go(func() {
		if s.rest.Shutdown(ctx) != nil {
			_ = s.rest.Close()
		}
	})
	defer context.AfterFunc(ctx, s.grpc.Stop)()
	s.grpc.GracefulStop()
	stopping.Wait()
}
