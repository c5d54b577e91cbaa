package pull

import (
	"context"
	"slices"

	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/handout"
)

// A response is the messages that were granted to a client together. The filter
// and the transforms run on them without the desk's lock.
type response struct {
	desk           *desk
	rules          func() (handout.Sieve, error)
	countsAttempts bool
	items          []item
	size           proxy.Limits
	scratch        []byte
}

type item struct {
	lease   *lease
	message *message.Message

	verdict handout.Verdict
	err     error
}

// encode returns what passes the rules, which may be nothing, and settles the rest.
func (r *response) encode(ctx context.Context) ([]byte, error) {
	sieve, err := r.rules()
	encoded, sent := recycle.Get(r.size.Bytes + r.size.Messages*handout.Overhead)[:0], 0
	for i := 0; i < len(r.items) && err == nil; i++ {
		it := &r.items[i]
		m := *it.message
		if it.verdict, it.err = sieve.Pass(&m, it.lease.Key); it.verdict == handout.Send {
			encoded, sent = r.appendReceived(encoded, it.lease, m), sent+1
		}
	}
	if sent < len(r.items) {
		r.settleUnsent()
	}
	if err == nil && r.items[0].verdict == handout.Back {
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
		case it.verdict == handout.Back:
			d.takeBack(it.lease, it.message)
		case it.verdict == handout.Fail:
			d.nack(it.lease, deadletter.Cause{Reason: it.err.Error(), Transform: true})
		case it.verdict == handout.Drop:
			d.ack(it.lease)
			d.stats.Filtered++
		}
	}
	d.flush()
}

// appendReceived copies the data only once.
func (r *response) appendReceived(b []byte, l *lease, m message.Message) []byte {
	var ackID [ackIDLength]byte
	var header [8]byte
	data, attempt := m.Data, 0
	if r.countsAttempts {
		attempt = l.attempt
	}
	m.Data = nil
	r.scratch = message.AppendStamp(m.AppendContent(r.scratch[:0]), []byte(m.ID), m.PublishTime)
	return handout.AppendReceived(b, r.desk.appendAckID(ackID[:0], l.serial), attempt, wire.AppendHeader(header[:0], 1, len(data)), data, r.scratch)
}
