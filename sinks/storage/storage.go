// Package storage writes batches of messages as files, to a Cloud Storage
// bucket or to a local folder that stands for the bucket.
package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/filename"
	"github.com/sidepost/sidepost/sinks/storage/format"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

const (
	defaultMaxDuration = 5 * time.Minute
	// maxOpenFiles covers a day of hours.
	maxOpenFiles = 32
)

// Options describe a Sink.
type Options struct {
	// Subscription is the full name, for the subscription_name field.
	Subscription string
	Config       *pubsubpb.CloudStorageConfig
	Format       format.Options
	Partitioning Partitioning
	// Schemas gives the topic's schema. Nil means that it has none.
	Schemas topicschema.Topic
	// Endpoint, if set, is a host:port of Google's to use instead of the global one.
	Endpoint string
	// Dir, if set, is a folder whose subfolders stand for buckets.
	Dir string
	// EmulatorHost, if set, is a host:port or URL to use instead of Google's,
	// without credentials.
	EmulatorHost string
}

// An object is a file on its way to a destination.
type object struct {
	name, contentType string
	// maxSize bounds the content, or is 0 if more may still be written.
	maxSize int
	content io.WriterTo
}

var errExists = errors.New("a file of that name exists")

// A destination is where a bucket lives. Its methods may run concurrently, and
// return errExists if the object is durably there already.
type destination interface {
	// probe reports whether an object of this name could be stored, and stores none.
	probe(ctx context.Context, name string) error
	// store makes the object durable and visible, whole or not at all.
	store(ctx context.Context, o object) error
	close()
}

// A Sink is a [proxy.Sink] for one bucket.
type Sink struct {
	config       *pubsubpb.CloudStorageConfig
	names        *filename.Pattern
	format       *format.Format
	partitioning Partitioning
	destination  destination
	ctx          context.Context // ends with Close
	cancel       context.CancelFunc

	// usable says that the destination worked when it was last tried.
	usable atomic.Bool
}

// New returns a Sink. It touches neither the network nor the disk.
func New(opts Options) (*Sink, error) {
	config := opts.Config
	names, err := filename.New(config.GetFilenamePrefix(), config.GetFilenameDatetimeFormat(), config.GetFilenameSuffix())
	if err != nil {
		return nil, err
	}
	if opts.Schemas == nil {
		opts.Schemas = topicschema.New(topicschema.Options{})
	}
	s := &Sink{config: config, names: names, partitioning: opts.Partitioning}
	opts.Format.PartitionKeys = s.partitioning.keys()
	s.format, err = format.New(opts.Subscription, config, opts.Format, opts.Schemas)
	_, tooLong := filename.New(config.GetFilenamePrefix()+s.partitioning.folder(0), config.GetFilenameDatetimeFormat(), config.GetFilenameSuffix())
	if err := cmp.Or(err, s.partitioning.check(), tooLong); err != nil {
		return nil, err
	}
	if opts.Dir != "" {
		s.destination, err = newFolder(opts.Dir, config.GetBucket(), s.newName(0))
	} else {
		s.destination, err = newService(opts)
	}
	if err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Shape implements [proxy.Sink]. One file is finalized while the next fills.
func (s *Sink) Shape() proxy.Shape {
	shape := proxy.Shape{
		Batch:            proxy.Limits{Messages: int(s.config.GetMaxMessages())}, // bytes are the batch's to count
		Linger:           cmp.Or(s.config.GetMaxDuration().AsDuration(), defaultMaxDuration),
		Concurrency:      2,
		SpareConcurrency: 3,
		BufferBytes:      2*chunkSize + s.format.BufferBytes(),
		Streams:          true,
	}
	if s.partitioning.By != "" || s.format.FollowsRevisions() {
		shape.Route, shape.Routes = s.route, maxOpenFiles
	}
	return shape
}

// Open implements [proxy.Sink]. It probes a destination that is not known to
// work, so that an outage shows at once and not when the file is due.
func (s *Sink) Open(ctx context.Context) (proxy.Batch, error) {
	if !s.usable.Load() {
		if err := s.probe(ctx); err != nil {
			return nil, err
		}
	}
	return newBatch(ctx, s, ""), nil
}

// Settle implements [proxy.Settler]. It writes the file again, on condition that it does
// not exist. Whichever attempt comes second is refused, and no right to read is needed.
func (s *Sink) Settle(ctx context.Context, name []byte, refill func(proxy.Batch) error) (landed int, err error) {
	if err = s.destination.probe(ctx, string(name)); err == nil {
		b := newBatch(ctx, s, string(name))
		defer b.stream.cancel()
		b.maxBytes = 0
		if err = refill(b); err == nil {
			err = b.Commit()
		}
	}
	if err != nil && !errors.Is(err, errExists) {
		return 0, err
	}
	return proxy.AllLanded, nil
}

// Check compares the format with the topic's schema and asks whether a file
// could be created, without creating one. A missing bucket, a denial or a
// mismatch is a *proxy.Outage in that state; any other error means that the
// answer is not known.
func (s *Sink) Check(ctx context.Context) error {
	if err := s.CheckFormat(ctx); err != nil {
		return err
	}
	return s.probe(ctx)
}

// CheckFormat is the part of Check that leaves the bucket alone.
func (s *Sink) CheckFormat(ctx context.Context) error { return s.format.Check(ctx) }

func (s *Sink) probe(ctx context.Context) error {
	ctx, cancel := s.untilClosed(ctx)
	defer cancel()
	err := s.destination.probe(ctx, s.newName(0))
	s.usable.Store(err == nil)
	return err
}

func (s *Sink) store(ctx context.Context, o object) error {
	err := s.destination.store(ctx, o)
	s.usable.Store(err == nil)
	return err
}

// untilClosed returns a context that also ends with Close.
func (s *Sink) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.ctx, cancel)
	context.AfterFunc(ctx, func() { stop() })
	return ctx, cancel
}

// Preview returns a sample file name and the record that m would become, and
// writes nothing. Its errors are those of [proxy.Batch.Add].
func (s *Sink) Preview(ctx context.Context, m *message.Message) (string, error) {
	partition, err := s.partitioning.startOf(m)
	if err != nil {
		return "", err
	}
	record, err := s.format.Preview(ctx, m)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("gs://%s/%s\n%s", s.config.GetBucket(), s.newName(partition), record), nil
}

func (s *Sink) newName(partition int64) string {
	return s.names.Name(s.partitioning.folder(partition), time.Now())
}

// Close abandons the open files and closes the connections, without waiting
// for the other end.
func (s *Sink) Close() error {
	s.cancel()
	s.destination.close()
	return nil
}

func outage(state proxy.State, format string, args ...any) error {
	return &proxy.Outage{State: state, Err: fmt.Errorf(format, args...)}
}
