package sidecar

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/internal/connlimit"
)

// closeGrace is how long calls in progress get once the drain is over.
const closeGrace = 500 * time.Millisecond

// A listener is one of the process's addresses. A nil one is not opened.
type listener struct {
	net.Listener
	access auth.Access
	stop   func(context.Context) // of its server, once there is one
}

// listen binds every address before anything else is opened, so that a second
// process fails on the port, without touching the first one's data.
func (s *Sidecar) listen() (err error) {
	if s.callers, err = auth.NewCallers(s.cfg.APIToken, s.cfg.APITokenFile, s.log); err != nil {
		return err
	}
	var secure *tls.Config
	if s.cfg.TLSCertFile != "" {
		cert, err := tls.LoadX509KeyPair(s.cfg.TLSCertFile, s.cfg.TLSKeyFile)
		if err != nil {
			return fmt.Errorf("load SIDEPOST_TLS_CERT_FILE and SIDEPOST_TLS_KEY_FILE: %w; they need a PEM certificate and its key", err)
		}
		// HTTP/1.1 comes first so that only gRPC clients, which offer nothing else, get HTTP/2.
		secure = &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"http/1.1", "h2"}, MinVersion: tls.VersionTLS12}
	}
	if s.api, err = s.bind("SIDEPOST_API_ADDRESS", s.cfg.APIAddress, s.resources.apiConnections, secure); err != nil {
		return err
	}
	if s.admin, err = s.bind("SIDEPOST_ADMIN_ADDRESS", s.cfg.AdminAddress, s.resources.httpConnections, secure); err != nil {
		return err
	}
	s.health, err = s.bind("SIDEPOST_HEALTH_ADDRESS", s.cfg.HealthAddress, s.resources.httpConnections, nil)
	return err
}

func (s *Sidecar) bind(variable, address string, connections int, secure *tls.Config) (*listener, error) {
	if address == "" {
		return nil, nil
	}
	inner, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; free that address, or set %s to another", err, variable)
	}
	inner = connlimit.Listener(inner.(*net.TCPListener), connections, func() {
		s.log.Warn("too many connections, so the quietest was closed; use fewer, or raise SIDEPOST_MAX_MEMORY and the limit on open files",
			"address", address, "limit", connections)
	})
	l := &listener{Listener: inner}
	l.access = auth.Access{Callers: s.callers, Loopback: l.tcpAddr().IP.IsLoopback()}
	if secure != nil {
		l.Listener = tls.NewListener(inner, secure)
	}
	return l, nil
}

func (l *listener) tcpAddr() *net.TCPAddr { return l.Addr().(*net.TCPAddr) }
func (l *listener) port() int             { return l.tcpAddr().Port }

func (l *listener) address() string {
	if l == nil {
		return ""
	}
	return l.Addr().String()
}

func (l *listener) close() {
	if l == nil {
		return
	}
	if l.stop != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		l.stop(ctx)
	}
	_ = l.Close() // its server has usually closed it already
}

func (s *Sidecar) serveHTTP(l *listener, handler http.Handler) {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	l.stop = func(ctx context.Context) {
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
	}
	s.serve(l, server.Serve)
}

func (s *Sidecar) serveAPI() {
	if s.api == nil {
		return
	}
	var wrap func(http.Handler) http.Handler
	if s.cfg.Emulator {
		s.api.access.LocalPages, wrap = true, s.emulate
	}
	server := api.NewServer(api.Options{
		Backend: s.backend.API(), Rules: s.cfg.Rules(), Access: s.api.access, Deliveries: s.supervisor,
		Stopping: s.stopping, RequestMemory: s.resources.apiRequestBytes, WrapREST: wrap, Log: s.log,
	})
	s.api.stop = server.Stop
	s.serve(s.api, server.Serve)
}

// serve runs a server. If it fails, the process is of no use and asks to exit.
func (s *Sidecar) serve(l *listener, serve func(net.Listener) error) {
	s.servers.Go(func() error {
		err := serve(l)
		select {
		case <-s.stopping:
			return nil
		default:
			s.askQuit()
			return fmt.Errorf("serve %s: %w", l.address(), err)
		}
	})
}
