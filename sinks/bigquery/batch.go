package bigquery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/sinks/row"
)

// maxSpareBytes keeps one huge row from enlarging a buffer for good.
const maxSpareBytes = 4 << 20

// A batch is one append. Batches are pooled, with their encoders and buffers.
type batch struct {
	sink   *Sink
	ctx    context.Context
	opened time.Time
	format
	encoder *row.Encoder

	buffer  []byte // the rows, end to end
	ends    []int  // of each row in buffer
	size    int    // of the rows in a request
	dropped int
	write   write               // set by Name
	changed map[string]struct{} // the ordering keys that have a change here
}

func (b *batch) use(t *table) {
	if b.table != t {
		b.table, b.encoder = t, t.NewEncoder()
	}
}

func (b *batch) release() {
	if cap(b.buffer)-len(b.buffer) <= maxSpareBytes {
		b.ctx, b.write, b.buffer, b.ends, b.size, b.dropped = nil, nil, b.buffer[:0], b.ends[:0], 0, 0
		clear(b.changed)
		b.sink.batches.Put(b)
	}
}

// Add implements [proxy.Batch].
func (b *batch) Add(m *message.Message) error {
	var revision *schema.Revision
	var encoding pubsubpb.Encoding
	if opts := &b.sink.opts; opts.Config.UseTopicSchema && opts.Schemas != nil {
		var err error
		if revision, encoding, err = opts.Schemas.Of(b.ctx, m); err != nil {
			return err
		}
	}
	buffer, info, err := b.encoder.Append(b.buffer, m, revision, encoding)
	if refusal, ok := errors.AsType[*row.Error](err); ok && !refusal.SchemaMismatch {
		return &proxy.Refused{Reason: err.Error()}
	}
	if err != nil || info.Dropped > 0 { // the table may have gained a column
		switch t, err := b.sink.table(b.ctx, time.Now().Add(-b.sink.maxMisfitAge)); {
		case err != nil:
			return err
		case t != b.table && len(b.ends) > 0:
			return proxy.ErrFull
		case t != b.table:
			b.use(t)
			return b.Add(m)
		}
	}
	if err != nil {
		return b.misfit(revision, encoding, err)
	}

	switch size := wire.FieldSize(len(buffer) - len(b.buffer)); {
	case size > b.table.room:
		return &proxy.Refused{Reason: fmt.Sprintf("the row takes %d bytes, and a request to BigQuery has room for %d", size, b.table.room)}
	case len(b.ends) > 0 && info.CDC != b.cdc:
		b.sink.mixed.Store(true)
		return proxy.ErrFull
	case len(b.ends) > 0 && b.size+size > b.table.room:
		return proxy.ErrFull
	case info.CDC && !b.claimKey(m.OrderingKey) && !info.Sequenced:
		// Within one append, only sequence numbers order the changes to a row.
		return proxy.ErrKeyFull
	default:
		b.buffer, b.ends, b.cdc = buffer, append(b.ends, len(buffer)), info.CDC
		b.size += size
		b.dropped += info.Dropped
		return nil
	}
}

// claimKey notes a change under an ordering key, and reports whether it is the batch's first.
func (b *batch) claimKey(key string) bool {
	if key == "" || !b.sink.opts.Ordered {
		return true
	}
	_, taken := b.changed[key]
	b.changed[key] = struct{}{}
	return !taken
}

// misfit decides whether the table or the message is at fault when they do not fit.
func (b *batch) misfit(revision *schema.Revision, encoding pubsubpb.Encoding, cause error) error {
	// The table is to blame only if the topic's newest schema fails it too.
	if revision != nil && b.table.Check(revision, encoding) != nil {
		if err := b.sink.checkNewest(b.ctx, b.table); err != nil {
			return err
		}
	}
	return &proxy.Refused{Reason: cause.Error(), State: proxy.StateSchemaMismatch}
}

func (b *batch) prepare(named bool) (err error) {
	rows, start := make([][]byte, len(b.ends)), 0
	for i, end := range b.ends {
		rows[i], start = b.buffer[start:end], end
	}
	b.write, err = b.sink.destination.prepare(b.ctx, b.format, rows, named)
	if _, isRefusal := errors.AsType[*proxy.Refused](err); err != nil && !isRefusal {
		b.sink.expire()
	}
	return err
}

// Name implements [proxy.NamedBatch].
func (b *batch) Name() (name []byte, release func(), err error) {
	if err := b.prepare(true); err != nil {
		return nil, nil, err
	}
	return b.write.name(), b.write.release, nil
}

// Commit implements [proxy.Batch].
func (b *batch) Commit() error {
	defer b.release()
	if err := errors.Join(b.ctx.Err(), b.sink.ctx.Err()); err != nil {
		return fmt.Errorf("%w: %w", err, proxy.ErrNoEffect)
	}
	if b.write == nil {
		if err := b.prepare(false); err != nil {
			return err
		}
		defer b.write.release()
	}
	changed, err := b.write.commit()
	refused, isRefusal := errors.AsType[*proxy.Refused](err)
	if changed || err != nil && !isRefusal {
		b.sink.expire()
	}
	if err == nil {
		b.sink.dropped.Add(uint64(b.dropped))
	}
	if isRefusal && len(refused.Guilty) == 0 {
		// BigQuery refuses an outdated descriptor with the same code as bad content.
		if t, err := b.sink.table(b.ctx, b.opened); err != nil {
			return fmt.Errorf("%w; %w", err, proxy.ErrNoEffect)
		} else if t != b.table {
			return outage(proxy.StateSchemaMismatch, "table %s changed during an append, and %w: %s", b.sink.opts.Config.Table, proxy.ErrNoEffect, refused.Reason)
		}
	}
	return err
}
