// Package jetstream keeps topics and subscriptions on NATS JetStream, so that
// many replicas can share them.
package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/internal/wake"
)

// Options say which servers to use, and how. Only URLs is required.
type Options struct {
	URLs                      []string
	CredentialsFile           string
	CAFile, CertFile, KeyFile string
	// Replicas is how many servers keep each stream. Zero leaves an existing
	// stream as it is, and gives a new one 3 on a cluster and otherwise 1.
	Replicas int
	// MaxBytes limits each topic's stream. Zero sets no limit.
	MaxBytes int64
	Log      *slog.Logger
}

// A Broker is one replica's connection to JetStream. It is safe for concurrent use.
type Broker struct {
	conn        *nats.Conn
	js          js.JetStream
	log         *slog.Logger
	opts        Options
	replies     *replies
	batching    sync.Mutex          // held while a batch is sent
	unconfirmed *semaphore.Weighted // bytes of publishes
	batches     *semaphore.Weighted // that are unconfirmed
	inflow      inflow
	lost        atomic.Pointer[loss] // nil while it is connected
	// reservation is the size to give a stream if the account requires one, or else zero.
	reservation int64

	buckets  atomic.Pointer[orderBuckets] // nil until they are needed
	view     atomic.Pointer[catalog]
	halfRead atomic.Pointer[catalog] // lets a long catalog be read over several attempts
	problem  atomic.Pointer[error]
	changes  wake.Signal
	changing chan struct{} // holds a token during a change

	installing sync.Mutex
	declared   declaration

	open  context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// A loss is since when there has been no connection, and the last reason.
type loss struct {
	since time.Time
	cause error
}

func (l *loss) Error() string {
	return fmt.Sprintf("no connection to NATS: %v; check that its servers are up", l.cause)
}

// longLost reports whether the connection has been down for longer than a move to another server takes.
func (b *Broker) longLost() bool {
	lost := b.lost.Load()
	return lost != nil && time.Since(lost.since) > lossGrace
}

func (b *Broker) noteLoss(cause error) {
	now := &loss{time.Now(), cmp.Or(cause, nats.ErrDisconnected)}
	if before := b.lost.Load(); before != nil {
		now.since = before.since
	}
	b.lost.Store(now)
}

// Connect waits a while for a server, and afterwards reconnects for ever.
func Connect(ctx context.Context, opts Options) (*Broker, error) {
	urls := strings.Join(opts.URLs, ",")
	shown := strings.Split(urls, ",")
	for i, raw := range shown {
		if u, err := url.Parse(raw); err != nil || u.Host == "" { // the client's error would quote it
			return nil, fmt.Errorf("NATS URL %d is not valid; percent-encode its user and password", i+1)
		}
		shown[i] = redact.URL(raw)
	}
	b := &Broker{
		log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), opts: opts,
		unconfirmed: semaphore.NewWeighted(maxUnconfirmedBytes), batches: semaphore.NewWeighted(maxUnconfirmedBatches),
		changes: wake.New(), changing: make(chan struct{}, 1),
		inflow: inflow{waiting: map[wake.Signal]struct{}{}},
	}
	err := b.retry(ctx, func(context.Context) (err error) {
		b.conn, err = nats.Connect(urls, b.connectOptions()...)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w; check SIDEPOST_SOURCE and the SIDEPOST_NATS_ settings", strings.Join(shown, ","), err)
	}
	if err = checkVersion(b.conn.ConnectedServerVersion()); err == nil {
		b.js, err = js.New(b.conn)
	}
	if err == nil {
		b.replies, err = listenForReplies(b.conn)
	}
	if err == nil {
		err = b.openCatalog(ctx)
	}
	if err != nil {
		b.conn.Close()
		return nil, err
	}
	b.open, b.stop = context.WithCancel(context.Background())
	b.tasks.Go(func() { b.watch(b.open) })
	b.tasks.Go(func() { b.sweepUntil(b.open) })
	return b, nil
}

func (b *Broker) openCatalog(ctx context.Context) error {
	b.view.Store(&catalog{records: map[string]record{}})
	b.problem.Store(new(error))
	err := b.retry(ctx, func(ctx context.Context) error {
		if err := b.readAccount(ctx); err != nil {
			return err
		}
		_, err := b.openBucket(ctx, catalogBucket, 0)
		return err
	})
	if err != nil {
		return declareError("the catalog", err)
	}
	return nil
}

func (b *Broker) connectOptions() []nats.Option {
	options := []nats.Option{
		nats.Name("sidepost"),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(500 * time.Millisecond),
		// A buffered publish could be stored long after its caller was told that it failed.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(3 * time.Second),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			b.noteLoss(err)
			b.log.Warn("lost the connection to NATS", "error", err)
		}),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { b.noteLoss(err) }),
		nats.ReconnectHandler(func(c *nats.Conn) {
			b.lost.Store(nil)
			b.log.Info("reconnected to NATS", "server", c.ConnectedAddr())
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { b.log.Warn("NATS reported a fault", "error", err) }),
	}
	if b.opts.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(b.opts.CredentialsFile))
	}
	if b.opts.CAFile != "" {
		options = append(options, nats.RootCAs(b.opts.CAFile))
	}
	if b.opts.CertFile != "" {
		options = append(options, nats.ClientCert(b.opts.CertFile, b.opts.KeyFile))
	}
	return options
}

// checkVersion refuses a server that cannot reset a consumer.
func checkVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major < 2 || major == 2 && minor < 14 {
		return fmt.Errorf("the NATS server has version %q; upgrade it to 2.14 or later", version)
	}
	return nil
}

// Close sends what is still buffered and disconnects. Close every Source first.
func (b *Broker) Close() error {
	b.stop()
	b.tasks.Wait()
	b.conn.Close()
	return nil
}
