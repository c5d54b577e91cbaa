// Package sidecar runs Sidepost inside a Go program: a broker, one delivery
// loop for each push or export subscription, and the listeners around them.
//
// Its API is supported. The packages below it are not, and may change.
package sidecar

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/logging"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar/admin"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/destination"
	"github.com/sidepost/sidepost/sidecar/tracing"
)

// A Sidecar runs until Stop.
type Sidecar struct {
	load      func() (*config.Config, error)
	started   time.Time
	cfg       *config.Config // as at the start; the backend has the resources of the last reload
	resources resources
	log       *slog.Logger
	flushLog  func() // writes the counts of repeated lines

	api, health, admin *listener
	callers            *auth.Callers
	issuer             *auth.Issuer // nil if Google signs
	failedReload       atomic.Pointer[error]
	backend            backend.Backend
	supervisor         *supervisor
	tracer             *tracing.Tracer // nil unless traces are asked for

	quit     context.Context // ends when someone asks the process to exit
	askQuit  context.CancelFunc
	stopping chan struct{}
	servers  errgroup.Group
}

// Options set up a Sidecar. The zero value runs on the default settings.
type Options struct {
	// Environ holds the variables of docs/configuration.md, in the form of
	// [os.Environ]. The process's own are read only by other libraries: for
	// Google's credentials, HTTPS proxies and OpenTelemetry.
	Environ []string
	// Log, if set, takes the place of standard error and the SIDEPOST_LOG_LEVEL
	// and SIDEPOST_LOG_FORMAT variables.
	Log *slog.Logger
	// OwnsProcess says that the program runs little else, so that the Sidecar may
	// tune the Go collector to stay under SIDEPOST_MAX_MEMORY. GOGC and GOMEMLIMIT win.
	OwnsProcess bool
	// Emulator makes it stand in for Google's emulator, as docs/testing.md describes.
	// Whoever can reach its API can then delete everything in SIDEPOST_DATA_DIR.
	Emulator bool
}

// Start opens everything that the settings describe. When it returns, the
// declared resources exist and the listeners serve; ctx bounds only that.
//
// Sidecars in one process are independent, given their own addresses and data folders.
func Start(ctx context.Context, opts Options) (*Sidecar, error) {
	unapplied := &unappliedFields{}
	load := func() (*config.Config, error) {
		if opts.Emulator {
			return config.LoadEmulator(opts.Environ, unapplied.note)
		}
		return config.Load(opts.Environ, backend.CredentialsProject)
	}
	cfg, err := load()
	if err != nil {
		return nil, err
	}
	if opts.Log == nil {
		opts.Log = logging.New(os.Stderr, cfg.LogLevel, cfg.LogFormat)
	}
	if opts.OwnsProcess {
		tuneCollector(cfg.MaxMemory)
	}
	s := &Sidecar{load: load, started: time.Now(), cfg: cfg, resources: divide(cfg.MaxMemory, maxDescriptors()), stopping: make(chan struct{})}
	s.log, s.flushLog = logging.CountRepeats(opts.Log, cfg.LogMessageIDs)
	unapplied.logTo(s.log)
	s.quit, s.askQuit = context.WithCancel(context.Background())
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	s.log.Info("sidepost started", "source", cfg.Source.String(), "api", s.APIAddress(), "health", s.HealthAddress(), "admin", s.AdminAddress())
	return s, nil
}

func (s *Sidecar) open(ctx context.Context) (err error) {
	if err := s.listen(); err != nil {
		return err
	}
	var signer auth.Signer
	if signer, s.issuer, err = destination.NewSigner(s.cfg, s.health.port(), s.log); err != nil {
		return err
	}
	if s.cfg.Source.Has(capability.Replicas) && s.cfg.OIDCIssuer != "" && s.cfg.OIDCKeyFile == "" {
		s.log.Warn("this replica signs push tokens with a key of its own; if replicas share SIDEPOST_OIDC_ISSUER, give them the same SIDEPOST_OIDC_KEY_FILE or their tokens will be refused")
	}
	if s.tracer, err = tracing.Start(ctx, s.log); err != nil {
		return err
	}
	destinations := destination.Opener{Signer: signer, Connections: s.resources.pushConnections}
	if err := checkDeclared(destinations, s.cfg); err != nil {
		return err
	}
	if err := s.makeTablesFolder(); err != nil {
		return err
	}
	// Nothing can fail after this, so a start that fails has changed nothing stored.
	if s.backend, err = backend.Open(ctx, s.cfg, s.log); err != nil {
		return err
	}
	s.supervisor = newSupervisor(s, destinations)
	s.supervisor.start()
	s.serveHTTP(s.health, s.healthHandler())
	s.serveHTTP(s.admin, s.admin.access.Guard(admin.Handler(admin.Options{
		Backend: s.backend, Deliveries: s.supervisor, Report: s.report, Reload: s.reload, Quit: s.askQuit, Log: s.log,
	})))
	s.serveAPI()
	return nil
}

// APIAddress is where the Pub/Sub API listens, or empty if it is not served.
func (s *Sidecar) APIAddress() string { return s.api.address() }

// HealthAddress is where the probes listen.
func (s *Sidecar) HealthAddress() string { return s.health.address() }

// AdminAddress is where the console and the commands' endpoints listen.
func (s *Sidecar) AdminAddress() string { return s.admin.address() }

// IssuerURL is the issuer of the push tokens, unless Google signs them.
func (s *Sidecar) IssuerURL() string { return s.cfg.Issuer(s.health.port()) }

// Publish publishes messages to a topic, given by its ID or its full name, as
// the API would. It returns their IDs once all are stored.
func (s *Sidecar) Publish(ctx context.Context, topic string, messages ...*pubsubpb.PubsubMessage) ([]string, error) {
	converted := make([]message.Message, len(messages))
	for i, m := range messages {
		converted[i] = message.Message{Data: m.GetData(), Attributes: message.FromMap(m.GetAttributes()), OrderingKey: m.GetOrderingKey()}
	}
	return s.backend.Publish(ctx, resource.Name(resource.Topic, s.cfg.Project, topic), converted)
}

// Done is closed when the process should exit: /quitquitquit has asked, or a listener has failed.
func (s *Sidecar) Done() <-chan struct{} { return s.quit.Done() }

// Stop drains and closes everything. Publishing goes on during the drain,
// since the handlers that are finishing may publish; storage closes last.
func (s *Sidecar) Stop() error {
	defer s.flushLog()
	if s.supervisor != nil {
		<-s.supervisor.Drain()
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
	return errors.Join(err, s.backend.Close())
}
