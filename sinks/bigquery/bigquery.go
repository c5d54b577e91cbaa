// Package bigquery writes messages as rows, to a BigQuery table or to a
// local file that stands for the table.
package bigquery

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/singleflight"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sinks/row"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// Options describe a Sink.
type Options struct {
	// Subscription is the full name, for the subscription_name column.
	Subscription string
	Config       *pubsubpb.BigQueryConfig
	// Schemas gives the topic's schema. Nil means that it has none.
	Schemas topicschema.Topic
	// Ordered says that the subscription keeps each ordering key in order.
	Ordered bool
	// Base64Decimals is that of [row.Options].
	Base64Decimals bool
	// Endpoint, if set, is a host:port of Google's to use instead of the global one.
	Endpoint string
	// Dir, if set, is a folder whose files stand for tables.
	Dir string
	// DeriveColumns gives a table in Dir that has no schema file the columns that Config needs, if it says which.
	DeriveColumns bool
	// EmulatorHost, if set, is a plaintext Storage Write API to use instead of Google's.
	EmulatorHost string
}

// A destination is where a table lives. Its methods may run concurrently.
type destination interface {
	// schema fetches the table's columns. Calls to it do not overlap.
	schema(ctx context.Context) (row.Schema, error)
	// prepare readies the write of a batch's rows. With named, it reserves them a place.
	prepare(ctx context.Context, f format, rows [][]byte, named bool) (write, error)
	// settle is [proxy.Settler.Settle].
	settle(ctx context.Context, name []byte) (landed int, err error)
	close()
}

// A write is one batch's rows on their way to a destination.
type write interface {
	// name returns the place that is reserved, or nil.
	name() []byte
	// commit stores all of the rows or, if it returns *proxy.Refused, none. It is done with
	// them when it returns, and reports whether it was told that the table has changed.
	commit() (changed bool, err error)
	release()
}

// A Sink is a [proxy.Sink] for one table.
type Sink struct {
	opts        Options
	destination destination
	ctx         context.Context // ends with Close
	cancel      context.CancelFunc

	// How old the table's columns may be when a batch opens, and when a message
	// is refused or loses a field for not fitting them.
	maxAge, maxMisfitAge time.Duration
	latest               atomic.Pointer[lookup]
	lookups              singleflight.Group

	batches sync.Pool
	dropped atomic.Uint64
	mixed   atomic.Bool // changes and plain rows have met in a batch
}

// New returns a Sink. It touches neither the network nor the disk.
func New(opts Options) (*Sink, error) {
	name, err := resource.ParseTable(opts.Config.GetTable())
	if err != nil {
		return nil, fmt.Errorf("BigQuery table %q %w", opts.Config.GetTable(), err)
	}
	s := &Sink{opts: opts, maxMisfitAge: time.Second}
	s.batches.New = func() any { return &batch{sink: s, changed: map[string]struct{}{}} }
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if opts.Dir != "" {
		s.destination = newFolder(opts.Dir, name.String())
	} else {
		s.destination, s.maxAge = newService(s.ctx, opts, name.Project, name.Dataset, name.ID), time.Minute
	}
	return s, nil
}

// Shape implements [proxy.Sink]. A full batch fits gRPC's pooled 1 MiB buffers.
// Each batch in flight is held as messages, as rows and as a request, so
// concurrency is what sets the memory used.
func (s *Sink) Shape() proxy.Shape {
	return proxy.Shape{
		Batch:            proxy.Limits{Messages: 1000, Bytes: 1_000_000},
		Linger:           5 * time.Millisecond,
		Concurrency:      3,
		SpareConcurrency: 20, // a connection carries about 10 MB/s, less the wait for each answer
		BufferBytes:      2 << 20,
		Route:            s.route,
		Routes:           2,
	}
}

// route guesses from the payload's bytes which messages are changes, since those need an append of their own.
func (s *Sink) route(m *message.Message) proxy.Route {
	if s.mixed.Load() && (bytes.Contains(m.Data, []byte("UPSERT")) || bytes.Contains(m.Data, []byte("DELETE"))) {
		return proxy.Route{Kind: "changes"}
	}
	return proxy.Route{}
}

// Open implements [proxy.Sink].
func (s *Sink) Open(ctx context.Context) (proxy.Batch, error) { return s.open(ctx) }

func (s *Sink) open(ctx context.Context) (*batch, error) {
	opened := time.Now()
	t, err := s.table(ctx, opened.Add(-s.maxAge))
	if err != nil {
		return nil, err
	}
	b := s.batches.Get().(*batch)
	b.ctx, b.opened = ctx, opened
	b.use(t)
	return b, nil
}

// Settle implements [proxy.Settler].
func (s *Sink) Settle(ctx context.Context, name []byte, _ func(proxy.Batch) error) (landed int, err error) {
	return s.destination.settle(ctx, name)
}

// Check fetches the table and compares it with the mode and the topic's newest
// schema. A missing table, a denial or a mismatch is a *proxy.Outage in that
// state; any other error means that the answer is not known.
func (s *Sink) Check(ctx context.Context) error {
	t, err := s.table(ctx, time.Now())
	if err != nil {
		return err
	}
	return s.checkNewest(ctx, t)
}

// Preview returns as JSON the row that m would become, and writes nothing.
// Its errors are those of [proxy.Batch.Add].
func (s *Sink) Preview(ctx context.Context, m *message.Message) (string, error) {
	b, err := s.open(ctx)
	if err != nil {
		return "", err
	}
	defer b.release()
	if err := b.Add(m); err != nil {
		return "", err
	}
	text, err := b.table.AppendJSON(nil, b.buffer)
	return string(text), err
}

// DroppedFields counts the fields left out of written rows for want of a column.
func (s *Sink) DroppedFields() uint64 { return s.dropped.Load() }

// Close abandons the appends in flight and closes every connection, without
// waiting for the other end.
func (s *Sink) Close() error {
	s.cancel()
	s.destination.close()
	return nil
}
