package pull

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/transform"
)

const (
	// transformSlice bounds the time spent transforming for one response.
	transformSlice = 100 * time.Millisecond
	// receivedOverhead is about what a response adds to each message.
	receivedOverhead = 120
)

// A response is the messages that were granted to a client together. The filter
// and the transforms run on them without the desk's lock.
type response struct {
	desk           *desk
	rules          func() (clientRules, error)
	countsAttempts bool
	items          []item
	size           proxy.Limits
	scratch        []byte
}

type item struct {
	lease   *lease
	message *message.Message

	done bool // else it goes back as it is
	keep bool
	err  error
}

// encode returns what passes the rules, which may be nothing, and settles the rest.
func (r *response) encode(ctx context.Context) ([]byte, error) {
	rules, err := r.rules()
	encoded := recycle.Get(r.size.Bytes + r.size.Messages*receivedOverhead)[:0]
	began, failedKeys, sent := time.Now(), map[string]bool{}, 0
	for i := 0; i < len(r.items) && err == nil; i++ {
		it := &r.items[i]
		if rules.chain != nil && (len(encoded) > responseBytes || time.Since(began) > transformSlice) {
			break
		} else if failedKeys[it.lease.Key] {
			continue
		}
		m := *it.message
		if it.keep = rules.filter.Match(m.Attributes); it.keep && rules.chain != nil {
			it.keep, it.err = rules.chain.Apply(&m)
		}
		if errors.Is(it.err, transform.ErrBusy) {
			break
		}
		if it.done = true; it.err != nil {
			failedKeys[it.lease.Key] = it.lease.Key != ""
		} else if it.keep {
			encoded, sent = r.appendReceived(encoded, it.lease, m), sent+1
		}
	}
	if sent < len(r.items) {
		r.settleUnsent()
	}
	if err == nil && !r.items[0].done { // transforms are busy
		err = backoff.Reconnect.Wait(ctx, 1)
	}
	return encoded, err
}

// settleUnsent takes the lock. It acks what the rules dropped, and nacks what they failed on.
func (r *response) settleUnsent() {
	d := r.desk
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, it := range slices.Backward(r.items) {
		switch {
		case !d.holds(it.lease) || it.lease.stream == nil:
		case !it.done:
			d.takeBack(it.lease, it.message)
		case it.err != nil:
			d.nack(it.lease, deadletter.Cause{Reason: it.err.Error(), Transform: true})
		case !it.keep:
			d.ack(it.lease)
			d.stats.Filtered++
		}
	}
	d.flush()
}

// appendReceived appends one ReceivedMessage as field 1. The data is copied only once.
func (r *response) appendReceived(b []byte, l *lease, m message.Message) []byte {
	data := m.Data
	m.Data = nil
	r.scratch = message.AppendStamp(m.AppendContent(r.scratch[:0]), []byte(m.ID), m.PublishTime)
	content := wire.FieldSize(len(data)) + len(r.scratch)
	size := wire.FieldSize(ackIDLength) + wire.FieldSize(content)
	if r.countsAttempts {
		size += 1 + protowire.SizeVarint(uint64(l.attempt))
	}
	b = wire.AppendHeader(b, 1, size)
	b = r.desk.appendAckID(wire.AppendHeader(b, 1, ackIDLength), l.serial)
	b = append(wire.AppendField(wire.AppendHeader(b, 2, content), 1, data), r.scratch...)
	if r.countsAttempts {
		b = wire.AppendVarint(b, 3, uint64(l.attempt))
	}
	return b
}
