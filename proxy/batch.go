package proxy

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sidepost/sidepost/proxy/pace"
)

const (
	// maxLeaseBytes closes a streamed batch before its leases take too much
	// memory. A lease and a key count for their text and these overheads.
	maxLeaseBytes = 32 << 20
	leaseOverhead = 56
	keyOverhead   = 200

	// stampBytes is what a broker may count against a byte limit for a
	// message's ID, time and framing.
	stampBytes = 64

	// keyIdle closes a batch whose keys the broker is withholding.
	keyIdle = time.Second
)

// A batch is a worker's state for the [Batch] that it is sending.
type batch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	open             bool
	lane             *lane
	started          time.Time
	due              time.Time // when its first message has lingered enough
	fedAt            time.Time
	holdsUpKey       bool // one of its keys goes on in another lane
	limit            Limits
	size             Limits
	closed           bool // it takes no more messages
	probe            bool // it began during trouble
	handsBack        bool // if it fails, its messages go back to the source
	request          pace.Request
	transformedBytes int // its part of Proxy.transformedBytes

	items   []*item // items[:added] are in the sink's batch
	added   int
	dropped int // of size.Messages, by the filter or a transform
	keys    []*key

	// A streamed batch keeps only the leases of what it has added. Those that it
	// has extended last long, and the others do not, so each group has its own term.
	leases         []Lease
	leaseBytes     int
	extendedCount  int  // leases[:extendedCount] have been extended by this batch
	term           term // of leases[:extendedCount]
	unextendedTerm term // of leases[extendedCount:]
}

// deliver is a worker. It sends batches for as long as there are any to start.
func (p *Proxy) deliver() {
	b := &batch{}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.starting = false
	p.batches[b] = struct{}{}
	now := time.Now()
	for p.begin(b, now) {
		p.advance(now)
		p.passOn(now)
		err := p.send(b)
		now = time.Now()
		p.finish(b, err, now)
	}
	delete(p.batches, b)
	if b.cancel != nil {
		b.cancel(nil)
	}
	p.advance(now)
	p.passOn(now)
}

func (p *Proxy) begin(b *batch, now time.Time) bool {
	if !p.mayStart(now) {
		return false
	}
	*b = batch{
		ctx: b.ctx, cancel: b.cancel, items: b.items[:0], keys: b.keys[:0],
		started: now, fedAt: now, limit: p.shape.Batch,
	}
	if p.trouble.active() {
		p.beginProbe(b, now)
	}
	b.lane = p.queue.laneOf(p.queue.head())
	b.due = cmp.Or(b.lane.since, now).Add(p.shape.Linger)
	p.queue.startFilling(b)
	p.take(b)
	if b.ctx == nil || b.ctx.Err() != nil {
		b.ctx, b.cancel = context.WithCancelCause(p.work)
	}
	if b.closed {
		p.queue.stopFilling(b)
	}
	b.open = true
	p.enter(b, now)
	return true
}

// errEmpty is send's result when the sink refused every message as it was added.
var errEmpty = errors.New("nothing to commit")

// send fills and commits b. It lets go of the lock while the sink works.
func (p *Proxy) send(b *batch) error {
	p.mu.Unlock()
	out, err := p.sink.Open(b.ctx)
	for err == nil {
		n, addErr := p.add(b, out)
		if addErr == nil && b.closed && !p.shape.Streams { // the usual push: no need for the lock
			b.added += n
			break
		}
		p.mu.Lock()
		if upload, ok := out.(UploadingBatch); ok {
			p.fitStripes(upload.Waited(), time.Now())
		}
		err = p.afterAdd(b, n, addErr)
		if sized, ok := out.(SizedBatch); ok && err == nil && sized.Full() {
			b.closed = true
		}
		more := err == nil && p.takeMore(b)
		b.closed = b.closed || !more
		// A file is not full until its last message is in, since that may be refused.
		if b.closed && b.isFilling() && (!more || !p.shape.Streams) {
			p.queue.stopFilling(b)
			p.advance(time.Now())
		}
		if err == nil && b.size.Messages == 0 && !more {
			err = errEmpty
		}
		p.mu.Unlock()
		if !more {
			break
		}
	}
	if err == nil {
		err = p.commit(b, out)
	}
	p.mu.Lock()
	return err
}

// add runs without the lock. It returns how many items went in before an error.
func (p *Proxy) add(b *batch, out Batch) (int, error) {
	items := b.items[b.added:]
	for i, it := range items {
		m, err := p.transformed(b, it)
		if err == nil {
			err = out.Add(m)
		}
		it.dropped = !it.firstOfKey && errors.Is(err, errDropped)
		if err != nil && !it.dropped {
			return i, err
		}
	}
	return len(items), nil
}

// afterAdd accounts for n added messages and the error that stopped the next.
// It returns that error if it is an outage.
func (p *Proxy) afterAdd(b *batch, n int, err error) error {
	now := time.Now()
	b.added += n
	if n > 0 {
		p.status.ownRefusals = 0
	}
	refused, isRefusal := errors.AsType[*Refused](err)
	if isRefusal || errors.Is(err, ErrFull) || errors.Is(err, ErrKeyFull) || errors.Is(err, errDropped) || errors.Is(err, errRerouted) {
		rest := slices.Clone(b.items[b.added:])
		b.items = b.items[:b.added]
		for _, it := range rest {
			p.leave(b, it)
		}
		switch first := rest[0]; {
		case errors.Is(err, errDropped):
			p.requeue(rest[1:]...)
			p.drop(first, now)
			b.closed = !b.isFilling()
		case errors.Is(err, errRerouted):
			if k := first.key; k != nil && k.taken == 0 {
				k.batch, b.keys = nil, slices.DeleteFunc(b.keys, func(other *key) bool { return other == k })
			}
			p.requeue(rest...)
			b.closed = !b.isFilling()
		case errors.Is(err, ErrKeyFull) && !first.firstOfKey:
			first.key.full = true
			p.requeue(rest...)
			b.closed = !b.isFilling()
		case !isRefusal:
			b.closed = true
			for i := 0; i < len(rest) && p.opts.Transforms == nil; i++ { // the sink may just have learnt what to keep apart
				rest[i].route = p.routeOf(&rest[i].Message, rest[i].route.stripe)
			}
			p.requeue(rest...)
		case first.firstOfKey:
			first.maxBatch = 0 // its next attempt may share a batch again
			p.requeue(rest[1:]...)
			p.status.noteOwnRefusal(first, refused, now)
			p.fail(first, refused, refused.Reason, false, now)
			b.closed = !b.isFilling() // the batch has room again
		default: // it fails only as the first of its key, so it must start the next batch
			first.maxBatch = 1
			p.requeue(rest...)
		}
		err = nil
	}
	if err == nil && p.shape.Streams && !b.probe {
		p.dropPayloads(b, now)
	}
	p.advance(now)
	return err
}

// dropPayloads keeps only the leases of b's messages, joined where possible.
func (p *Proxy) dropPayloads(b *batch, now time.Time) {
	for _, it := range b.items {
		last := len(b.leases) - 1
		if k := it.key; k != nil && it.firstOfKey {
			k.firstID, last = strings.Clone(it.ID), -1
			b.leaseBytes += keyOverhead + len(k.name)
		} else if k != nil {
			last = k.lease
		}
		if !p.traits.JoinsLeases || last < b.extendedCount || !b.leases[last].join(it.Lease) {
			if it.key != nil {
				it.key.lease = len(b.leases)
			}
			b.leases = append(b.leases, it.Lease)
			b.leaseBytes += leaseOverhead + len(it.Lease.ID)
		}
		b.unextendedTerm = b.unextendedTerm.sooner(it.receipt.term)
		p.noteSent(b, it, "message written to an open file")
		p.leases.close(it, now)
	}
	clear(b.items)
	b.items, b.added = b.items[:0], 0
	b.closed = b.closed || b.leaseBytes >= min(maxLeaseBytes, p.account.share()/2)
}

// takeMore waits until b has more messages to add, or should be committed.
func (p *Proxy) takeMore(b *batch) bool {
	var timer *time.Timer
	idleSince := time.Now()
	for !b.closed && !p.draining && !p.paused && b.ctx.Err() == nil {
		now, closeAt := time.Now(), b.started.Add(p.shape.Linger)
		// Without streaming, the linger bounds only the wait: queued messages may still join.
		if p.shape.Streams && !now.Before(closeAt) {
			return false
		}
		p.take(b)
		if len(b.items) > b.added {
			b.fedAt = now
			return true
		}
		closeAt = b.due
		if idleAt := idleSince.Add(keyIdle); p.traits.WithholdsKeys && len(b.keys) > 0 && idleAt.Before(closeAt) {
			closeAt = idleAt
		}
		held := p.flow.held
		held.Bytes += held.Messages * stampBytes
		starved := p.running == len(p.queue.filling) && held.Reaches(p.flow.limit) || p.account.inLine && b.size.Bytes >= reportStep
		if b.closed || b.size.Messages == 0 || starved || b.holdsUpKey || p.mustMakeWay(b) || p.flushing || b.probe || p.trouble.active() || !now.Before(closeAt) {
			return false
		}
		if timer == nil {
			timer = time.NewTimer(closeAt.Sub(now))
			defer timer.Stop()
		}
		p.mu.Unlock()
		select {
		case <-b.lane.arrived:
		case <-timer.C:
		case <-b.ctx.Done():
		}
		p.mu.Lock()
	}
	return false
}
