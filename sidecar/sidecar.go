// Package sidecar is the running process: a broker, one delivery loop for each
// push or export subscription, and the listeners around them.
package sidecar

import (
	"context"
	"errors"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/tracing"
)

// A Sidecar runs until Stop.
type Sidecar struct {
	cfg *config.Config
	log *slog.Logger

	api, health, admin *listener
	issuer             *auth.Issuer // nil if Google signs
	backend            backend
	supervisor         *supervisor
	tracer             *tracing.Tracer // nil unless traces are asked for

	quit     context.Context // ends when someone asks the process to exit
	askQuit  context.CancelFunc
	stopping chan struct{}
	servers  errgroup.Group
}

// Start opens everything that cfg describes. When it returns, the declared
// resources exist and the listeners serve.
func Start(ctx context.Context, cfg *config.Config, log *slog.Logger) (*Sidecar, error) {
	s := &Sidecar{cfg: cfg, log: log, stopping: make(chan struct{})}
	s.quit, s.askQuit = context.WithCancel(context.Background())
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	log.Info("sidepost started", "source", cfg.Source.String(), "api", s.APIAddress(), "health", s.HealthAddress(), "admin", s.AdminAddress())
	return s, nil
}

func (s *Sidecar) open(ctx context.Context) (err error) {
	if err := s.listen(); err != nil {
		return err
	}
	if s.backend, err = openBackend(ctx, s.cfg, s.log); err != nil {
		return err
	}
	var signer auth.Signer
	if signer, s.issuer, err = newSigner(s.cfg, s.health.port()); err != nil {
		return err
	}
	if s.cfg.Source.Kind != capability.Embedded && s.cfg.OIDCIssuer != "" && s.cfg.OIDCKeyFile == "" {
		s.log.Warn("this replica signs push tokens with a key of its own; if replicas share SIDEPOST_OIDC_ISSUER, give them the same SIDEPOST_OIDC_KEY_FILE or their tokens will be refused")
	}
	if s.tracer, err = tracing.Start(ctx, s.log); err != nil {
		return err
	}
	s.supervisor = newSupervisor(s.backend, &destinations{cfg: s.cfg, signer: signer}, s.tracer, s.cfg, s.log)
	if err := s.supervisor.start(ctx); err != nil {
		return err
	}
	s.serveHTTP(s.health, s.healthHandler())
	s.serveHTTP(s.admin, s.admin.access.Guard(s.adminHandler()))
	s.serveAPI()
	return nil
}

// APIAddress is where the Pub/Sub API listens, or empty if it is not served.
func (s *Sidecar) APIAddress() string { return s.api.address() }

// HealthAddress is where the probes listen.
func (s *Sidecar) HealthAddress() string { return s.health.address() }

// AdminAddress is where the console and the commands' endpoints listen.
func (s *Sidecar) AdminAddress() string { return s.admin.address() }

// Done is closed when the process should exit: /quitquitquit has asked, or a listener has failed.
func (s *Sidecar) Done() <-chan struct{} { return s.quit.Done() }

// Stop drains and closes everything. Publishing goes on during the drain,
// since the handlers that are finishing may publish; storage closes last.
func (s *Sidecar) Stop() error {
	if s.supervisor != nil {
		<-s.supervisor.drain()
	}
	flushing, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if err := s.tracer.Stop(flushing); err != nil {
		s.log.Warn("cannot export the last traces", "error", err)
	}
	close(s.stopping)
	for _, l := range []*listener{s.api, s.admin, s.health} {
		l.close()
	}
	err := s.servers.Wait()
	s.askQuit()
	if s.backend == nil {
		return err
	}
	return errors.Join(err, s.backend.close())
}
