package jetstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The catalog is a key-value bucket with one record for each resource.
//
// A write succeeds only if nothing at all was written since its replica read the
// catalog, so changes take effect one after another. Streams and consumers are
// made before the record that names them, and deleted after it; so a replica
// that dies halfway leaves only something unused, which sweep removes.
const (
	catalogBucket  = "sidepost_catalog"
	catalogStream  = "KV_" + catalogBucket
	catalogSubject = "$KV." + catalogBucket + "."

	// watchInterval is how late a replica may learn of another's change without asking.
	watchInterval = 500 * time.Millisecond
)

var errCatalogReplaced = errors.New("bucket " + catalogBucket + " was deleted or replaced; restart Sidepost to declare its resources again")

// Refresh brings this replica's view up to date with every change that was confirmed before the call.
func (b *Broker) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	return b.asStatus(retryBackoff.Retry(ctx, func(err error) bool { return isTransient(err) && !b.longLost() }, func() error {
		_, err := b.readCatalog(ctx)
		return err
	}))
}

// readCatalog asks the bucket's leader for what is newer than the view.
func (b *Broker) readCatalog(ctx context.Context) (*catalog, error) {
	known := b.view.Load()
	asking, cancel := context.WithTimeout(ctx, callTimeout) // a leader that has died does not answer
	defer cancel()
	stream, err := b.js.Stream(asking, catalogStream)
	if errors.Is(err, js.ErrStreamNotFound) {
		return nil, errCatalogReplaced
	} else if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	switch {
	case info.Cluster != nil && info.Cluster.Leader == "":
		return nil, js.ErrNoStreamResponse
	case info.State.LastSeq < known.revision:
		return nil, errCatalogReplaced
	case info.State.LastSeq == known.revision:
		return known, nil
	}
	// An overwritten record moves to the end, so only reading to the very end shows all.
	if begun := b.halfRead.Swap(nil); begun != nil && begun.revision > known.revision {
		known = begun
	}
	records, revision := maps.Clone(known.records), known.revision
	for {
		next, err := b.get(ctx, catalogStream, getRequest{Sequence: revision + 1, Subject: ">"})
		if errors.Is(err, js.ErrMsgNotFound) {
			return b.install(records, max(revision, info.State.LastSeq)), nil
		} else if err != nil {
			b.halfRead.Store(&catalog{records: records, revision: revision})
			return nil, err
		}
		key := strings.TrimPrefix(next.Subject, catalogSubject)
		if records[key], err = decodeRecord(key, next.Data); err != nil {
			return nil, fmt.Errorf("key %s of bucket %s is damaged: %w", key, catalogBucket, err)
		}
		revision = next.sequence
	}
}

// install makes records the view, unless that is newer.
func (b *Broker) install(records map[string]record, revision uint64) *catalog {
	b.installing.Lock()
	defer b.installing.Unlock()
	c := b.index(records, revision)
	if revision >= b.view.Load().revision {
		b.view.Store(c)
		b.changes.Send()
	}
	return c
}

// Changes signals one receiver when the view has changed.
func (b *Broker) Changes() <-chan struct{} { return b.changes }

// Problem returns why the view may be out of date, or nil.
func (b *Broker) Problem() error { return *b.problem.Load() }

// watch keeps the view fresh until ctx ends.
func (b *Broker) watch(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			b.problem.Store(new(b.Refresh(ctx)))
		case <-ctx.Done():
			return
		}
	}
}

// A change reads and writes the catalog as if nobody else did.
type change struct {
	*catalog
	broker *Broker
	ctx    context.Context
	// doubtful is set if a write may have been stored although it failed.
	doubtful bool
	// refusedAt is the revision on which the server last refused a step.
	refusedAt *uint64
}

// change calls apply with the newest catalog, and again after a race or a transient fault.
func (b *Broker) change(ctx context.Context, apply func(*change) error) error {
	c := &change{broker: b}
	return b.retry(ctx, func(ctx context.Context) (err error) {
		select { // the changes of one replica need not race
		case b.changing <- struct{}{}:
			defer func() { <-b.changing }()
		case <-ctx.Done():
			return errRaced
		}
		c.ctx = ctx
		if c.catalog, err = b.readCatalog(ctx); err != nil {
			return err
		}
		return c.doubtRefusal(apply(c))
	})
}

// doubtRefusal takes the server's refusal for a race until it recurs on the same
// catalog: what another replica is just deleting fails in many ways.
func (c *change) doubtRefusal(err error) error {
	if serverCode(err) == 0 || isTransient(err) || c.refusedAt != nil && *c.refusedAt == c.revision {
		return err
	}
	c.refusedAt = new(c.revision)
	return raced(err)
}

// put stores a value. An empty one marks its key as used once, and now deleted.
func (c *change) put(key string, value []byte) error {
	decoded, err := decodeRecord(key, value)
	if err != nil {
		return err
	}
	msg := nats.Msg{Subject: catalogSubject + key, Data: value, Header: nats.Header{js.ExpectedLastSeqHeader: {strconv.FormatUint(c.revision, 10)}}}
	if len(value) == 0 {
		msg.Header.Set("KV-Operation", "DEL")
	}
	if err := c.broker.checkSize(&msg); err != nil {
		return status.Errorf(codes.InvalidArgument, "store the settings: %v", err)
	}
	stored, err := c.broker.store(c.ctx, []nats.Msg{msg})
	switch code := serverCode(err); {
	case code == js.JSErrCodeStreamWrongLastSequence || code == codeWriteInProgress:
		return errRaced
	case err != nil:
		c.doubtful = true
		return err
	}
	records := maps.Clone(c.records)
	records[key] = decoded
	c.catalog = c.broker.install(records, stored[0])
	return nil
}

// asStatus makes a gRPC status of an error, which may be nil or one already.
func (b *Broker) asStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	if lost := b.lost.Load(); lost != nil {
		err = lost
	} else if serverCode(err) != 0 && !isTransient(err) {
		return status.Errorf(codes.FailedPrecondition, "JetStream refused: %v", err)
	}
	return status.Errorf(codes.Unavailable, "JetStream did not confirm the call: %v", err)
}
