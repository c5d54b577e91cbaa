// Package broker is the embedded, durable Pub/Sub broker: topics, their logs,
// and each subscription's progress through them.
//
// Payloads are written once, to the topic's log. Everything else lives in
// memory and is checkpointed to one bbolt file. The broker stores the settings
// it is given, which the caller has validated, and starts no deliveries: see
// [Broker.Changes]. Its errors are gRPC statuses, as Pub/Sub would give them.
//
// Lock order: Broker.writing, Broker.mu, Subscription.mu. Whoever changes a
// resource holds writing throughout, so under it resources can be read without mu.
package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"

	"cloud.google.com/go/iam/apiv1/iampb"
	"go.etcd.io/bbolt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/internal/wake"
)

// Options adjust a broker. The zero value is ready.
type Options struct {
	// MaxBytes refuses publishes once the logs are this large.
	MaxBytes int64
	// SegmentBytes is the size of a log file. The default suits MaxBytes.
	SegmentBytes int64
	// FS holds the logs. The default is the real filesystem.
	FS  disk.FS
	Log *slog.Logger
}

// A Broker serves one data folder, which it locks.
type Broker struct {
	folder
	opts Options
	db   *bbolt.DB

	writing     sync.Mutex
	logs        map[uint64]*topic // by ID, deleted topics too; under writing alone
	lastID      lastID
	lastIDBlock uint64 // of message IDs
	format      int    // that the folder is marked with
	closing     bool
	checkpoints atomic.Uint64 // how many have begun
	saved       uint64        // the number of the last checkpoint that succeeded

	mu            sync.RWMutex
	topics        map[string]*topic
	subscriptions map[string]*Subscription
	snapshots     map[string]*snapshot
	schemas       map[string]storedSchema
	policies      map[uint64]*iampb.Policy // by the ID of their resource

	bytes    atomic.Int64 // in all logs
	diskFull atomic.Bool  // the reserve is spent, and what room is left is not for publishes
	dirty    wake.Signal
	changes  wake.Signal
	// reading holds a token for each running pass. Many subscriptions that wake
	// together would otherwise each have a large message in memory at once.
	reading chan struct{}

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

// Open creates or recovers the broker in dir.
func Open(dir string, opts Options) (*Broker, error) {
	if err := checkRestored(dir); err != nil {
		return nil, err
	}
	b, err := openLocked(dir, opts)
	if err != nil {
		return nil, err
	}
	// The reserve comes before any publish, since a small volume can fill at once.
	_ = b.reserved().Release() // one that a crash left may be incomplete; if it stays, it is better than none
	_ = b.keepReserve()        // maintain tries again, and reports a failure
	var ctx context.Context
	ctx, b.stop = context.WithCancel(context.Background())
	b.tasks.Go(func() { b.maintain(ctx) })
	return b, nil
}

// openLocked locks and loads a folder, and starts nothing.
func openLocked(dir string, opts Options) (*Broker, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	opts.FS = cmp.Or(opts.FS, disk.OS)
	opts.SegmentBytes = cmp.Or(opts.SegmentBytes, segmentBytes(opts.MaxBytes))
	db, format, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	b := &Broker{
		folder: folder{dir}, opts: opts, db: db, format: format,
		logs:          map[uint64]*topic{},
		topics:        map[string]*topic{},
		subscriptions: map[string]*Subscription{},
		schemas:       map[string]storedSchema{},
		snapshots:     map[string]*snapshot{},
		policies:      map[uint64]*iampb.Policy{},
		dirty:         wake.New(),
		changes:       wake.New(),
		reading:       make(chan struct{}, 2*runtime.GOMAXPROCS(0)),
	}
	if err := b.load(); err != nil {
		return nil, errors.Join(err, b.closeFiles())
	}
	return b, nil
}

// Close ends every pull, saves progress and unlocks the folder.
func (b *Broker) Close() error {
	b.writing.Lock()
	b.stop()
	b.closing = true
	for _, s := range b.subscriptions {
		s.end(ErrClosed)
	}
	b.writing.Unlock()
	b.tasks.Wait()
	b.writing.Lock()
	defer b.writing.Unlock()
	return errors.Join(b.checkpoint(nil), b.closeFiles())
}

func (b *Broker) closeFiles() error {
	var errs []error
	for _, t := range b.logs {
		errs = append(errs, t.log.Close())
	}
	return errors.Join(append(errs, b.db.Close())...)
}

// ErrClosed ends the pulls of a broker that is closing. Clients reconnect after it.
var ErrClosed = status.Error(codes.Unavailable, "the broker is shutting down")

// Changes signals its one reader after a subscription or topic was created,
// updated, sought or deleted, or an intent came into doubt. Signals that are not read in time merge.
func (b *Broker) Changes() <-chan struct{} { return b.changes }
