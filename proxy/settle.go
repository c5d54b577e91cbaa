package proxy

import (
	"context"
	"time"

	"github.com/sidepost/sidepost/internal/wake"
)

const (
	// settleBatch acks are worth a request without waiting for more.
	settleBatch   = 1000
	settleTimeout = time.Minute
)

// outbox collects outcomes until the next flush takes them to the source.
type outbox struct {
	acks, releases []Lease
	retries        []retry
	count          int // messages in all three

	started, finished uint64      // counts of flushes
	some, enough      wake.Signal // the outbox is no longer empty; it is worth flushing at once
}

// A retry is a hand-back that has a delay or spends an attempt.
type retry struct {
	lease Lease
	op    Op
	delay time.Duration
}

// next is the number of the flush that will carry what is added now.
func (o *outbox) next() uint64 { return o.started + 1 }

// resolve ends the proxy's hold on a message.
func (p *Proxy) resolve(it *item, op Op, delay time.Duration, now time.Time) {
	if !it.inBatch {
		p.flow.queued = p.flow.queued.Minus(it.Lease.Limits)
	}
	if op == Ack && it.past != nil && it.past != &noHistory {
		p.histories.forget(p.histories.keyOf(it.ID))
	}
	p.addToOutbox(op, delay, it.Lease)
	p.leases.close(it, now)
}

func (p *Proxy) addToOutbox(op Op, delay time.Duration, leases ...Lease) {
	o := &p.outbox
	if o.count == 0 && len(leases) > 0 {
		o.some.Send()
	}
	for _, l := range leases {
		switch {
		case op == Ack:
			o.acks = append(o.acks, l)
		case op == Retry || delay > 0:
			o.retries = append(o.retries, retry{l, op, delay})
		default:
			o.releases = append(o.releases, l)
		}
		o.count += l.Messages
		p.flow.held = p.flow.held.Minus(l.Limits)
	}
	// Once half of what was held is done, waiting longer would starve the sink.
	if o.count > 0 && (o.count >= min(settleBatch, p.flow.held.Messages) || p.draining) {
		o.enough.Send()
	}
}

// settled takes the lock, and reports whether the source has heard every outcome.
func (p *Proxy) settled() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.outbox.count == 0 && p.outbox.finished == p.outbox.started
}

// settle flushes the outbox until ctx ends.
func (p *Proxy) settle(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var spare []Lease
	for ctx.Err() == nil {
		select {
		case <-p.outbox.some:
			timer.Reset(p.traits.SettleDelay)
			select {
			case <-p.outbox.enough:
			case <-timer.C:
			}
		case <-ctx.Done():
		}
		spare = p.flush(ctx, spare)
	}
	p.flush(ctx, spare)
}

// flush takes the lock. It swaps the acks with spare, and returns the next spare.
func (p *Proxy) flush(ctx context.Context, spare []Lease) []Lease {
	p.mu.Lock()
	o := &p.outbox
	acks, retries, releases := o.acks, o.retries, o.releases
	o.acks, o.retries, o.releases, o.count = spare, nil, nil, 0
	o.started++
	select {
	case <-o.enough:
	default:
	}
	p.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	send := func(op Op, delay time.Duration, leases []Lease) {
		if len(leases) == 0 {
			return
		}
		lost, err := p.source.Settle(ctx, op, delay, leases)
		if err != nil {
			p.opts.Log.Warn("cannot settle messages; the broker will deliver them again", "leases", len(leases), "error", err)
		} else if op == Ack && len(lost) > 0 {
			p.opts.Log.Warn("acks came too late; the broker may deliver the messages again", "leases", len(lost))
		}
	}
	// In this order, a key's earlier message is always settled before its later ones.
	send(Ack, 0, acks)
	for _, r := range retries {
		send(r.op, r.delay, []Lease{r.lease})
	}
	send(Release, 0, releases)

	p.mu.Lock()
	o.finished = o.started
	if o.finished == p.flow.turnedBackIn {
		p.room.Send()
	}
	p.mu.Unlock()
	p.idle.Send()
	if cap(acks) > 8*settleBatch {
		return nil
	}
	clear(acks)
	return acks[:0]
}
