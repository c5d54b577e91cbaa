package proxy

import (
	"cmp"
	"context"
	"math"
	"math/bits"
	"time"

	"github.com/sidepost/sidepost/internal/backoff"
)

const (
	// defaultBytes bounds the payloads in memory unless the user sets a limit.
	defaultBytes = 32 << 20
	// streamBytes bounds what waits for a streaming sink, which holds no payloads itself.
	streamBytes = 4 << 20
	// A replica leases ahead what it delivers in prefetchSpan, which covers a
	// round trip to the broker. A slow one so leaves the backlog to the others.
	prefetchSpan = 250 * time.Millisecond
	maxPrefetch  = 3000
	// maxStalled is how many failed messages may wait here without crowding out others.
	maxStalled = 8192
)

// flow counts what the proxy holds, and so decides how much more to lease.
type flow struct {
	held    Limits // leased, and not yet in the outbox
	queued  Limits // the part of held that is in no batch
	stalled Limits // the part of queued that has failed, or is behind a message that has

	limit   Limits // on held while all is well
	allowed Limits // what the source was last told
	blocked bool   // the receiver waits for room
	// The receiver also waits for this flush, of what a barrier turned back. It would
	// otherwise begin too early to lift the barrier, and turn the redelivery back too.
	turnedBackIn uint64

	spanStart        time.Time
	recent, previous int // messages delivered in this prefetchSpan and the last
}

func (f *flow) countDelivered(n int, now time.Time) {
	if age := now.Sub(f.spanStart); age >= prefetchSpan {
		f.spanStart, f.previous, f.recent = now, f.recent, 0
		if age >= 2*prefetchSpan {
			f.previous = 0
		}
	}
	f.recent += n
}

// wanted is the limit that suits the settings and the sink now. An adaptive
// limit is a power of two, since each change may cost the source a new stream.
func (p *Proxy) wanted() Limits {
	f := &p.flow
	want := Limits{math.MaxInt32, 1 << 40}
	if !p.shape.Streams {
		// A destination that is far away comes with more messages in transit.
		need := (p.window()+p.gate.spare)*min(p.shape.Batch.Messages, maxPrefetch) + 2*min(f.stalled.Messages, maxStalled)
		if p.shape.Adaptive {
			need += min(max(f.recent, f.previous), maxPrefetch)
		}
		want = Limits{1 << bits.Len(uint(need)), p.payloadLimit()}
	}
	if p.shape.Streams {
		want.Bytes = cmp.Or(p.opts.Outstanding.Bytes, want.Bytes)
	}
	want.Messages = cmp.Or(p.opts.Outstanding.Messages, want.Messages)
	return want
}

// adjustLimit tells the source how much to lease. It does not lower the limit on
// the number of messages; shrinkIdle does.
func (p *Proxy) adjustLimit() {
	f, t := &p.flow, &p.trouble
	p.account.report(p.memoryInUse())
	if p.opts.Transforms != nil {
		p.transformedLimit.Store(int64(p.account.share() / 2))
	}
	want := p.wanted()
	f.limit.Messages = max(f.limit.Messages, want.Messages)
	// The share moves with other subscriptions' traffic, so a small rise is not followed at once.
	if want.Bytes < f.limit.Bytes || want.Bytes > 2*f.limit.Bytes {
		f.limit.Bytes = want.Bytes
	}
	allow, probesOnly := f.limit, t.active() && (!t.blamesMessages() || t.standby.on)
	switch {
	case p.draining || p.notReady != nil || p.resting, probesOnly && !t.blamesMessages() && f.held != f.stalled:
		allow = Limits{}
		p.account.leaveLine()
	case p.waitsForMemory():
		allow = Limits{}
	case probesOnly && t.blamesMessages():
		allow.Messages = min(allow.Messages, 2<<bits.Len(uint(f.stalled.Messages)))
	case probesOnly:
		allow.Messages = min(allow.Messages, f.held.Messages+1)
	}
	if allow != f.allowed {
		f.allowed = allow
		p.source.Allow(allow)
	}
}

// shrinkIdle lowers a limit that is larger than the traffic needs. It reports
// whether there is no traffic.
func (p *Proxy) shrinkIdle(now time.Time) bool {
	p.flow.countDelivered(0, now)
	if p.flow.held.Messages == 0 {
		p.gate.spare = 0
	}
	want := p.wanted()
	if want.Messages*4 <= p.flow.limit.Messages {
		p.flow.limit.Messages = want.Messages
	}
	p.flow.limit.Bytes = want.Bytes
	return p.flow.recent+p.flow.previous == 0
}

func (p *Proxy) hasRoom() bool {
	f := &p.flow
	switch {
	case !p.shape.Streams:
		return true
	case f.stalled.Bytes >= p.payloadLimit():
		return false
	case p.crowded(): // a waiting message also keeps the records of those that came with it
		return f.queued.Bytes+3*messageOverhead*f.queued.Messages < p.account.share()/2
	default:
		return f.queued.Bytes-f.stalled.Bytes < min(streamBytes, p.payloadLimit())
	}
}

// payloadLimit bounds the payloads in memory, even where the flow limit does
// not. The rest of the proxy's share of the budget is for their copies.
func (p *Proxy) payloadLimit() int {
	share := p.account.share()
	if p.shape.BufferBytes > 0 || p.opts.Transforms != nil {
		share = max(share/2, 1)
	}
	return min(cmp.Or(p.opts.Outstanding.Bytes, defaultBytes), 1<<(bits.Len(uint(share))-1))
}

// receive moves messages from the source to the queue until ctx ends.
func (p *Proxy) receive(ctx context.Context) {
	for failures := 0; ; {
		flushed := p.awaitRoom(ctx)
		deliveries, err := p.source.Receive(ctx)
		stopped := err != nil && ctx.Err() != nil

		p.mu.Lock()
		now := time.Now()
		p.admit(deliveries, flushed, now)
		if !stopped {
			p.noteSource(err)
		}
		p.advance(now)
		p.mu.Unlock()

		switch {
		case stopped:
			return
		case err == nil:
			failures = 0
		default:
			failures++
			_ = backoff.Reconnect.Wait(ctx, failures) // if ctx ends, Receive says so
		}
	}
}

// awaitRoom takes the lock, and returns the number of the last finished flush.
func (p *Proxy) awaitRoom(ctx context.Context) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	for (!p.hasRoom() || p.outbox.finished < p.flow.turnedBackIn) && ctx.Err() == nil {
		p.flow.blocked = true
		p.mu.Unlock()
		select {
		case <-p.room:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	p.flow.blocked = false
	return p.outbox.finished
}

// admit queues the result of a Receive that began after the given flush.
func (p *Proxy) admit(deliveries []Delivery, flushed uint64, now time.Time) {
	p.queue.liftBarriers(flushed)
	if len(deliveries) == 0 {
		return
	}
	p.flushing = false
	p.forgetOldTrouble(now)
	size := 0
	for i := range deliveries {
		size += deliveries[i].Lease.Bytes
	}
	noMemory := p.lacksMemoryFor(size)
	r := p.leases.open(deliveries, now, p.traits.Lease)
	for i := range r.items {
		it := &r.items[i]
		p.flow.held = p.flow.held.Plus(it.Lease.Limits)
		p.flow.queued = p.flow.queued.Plus(it.Lease.Limits)
		if p.queue.wouldOvertake(it, p.outbox.next()) {
			p.resolve(it, Release, 0, now)
			p.flow.turnedBackIn = p.outbox.next()
			p.outbox.enough.Send()
			continue
		}
		it.unwanted = !p.opts.Filter.Match(it.Attributes)
		if it.unwanted && p.queue.keys[it.Lease.Key] == nil { // otherwise it waits for its turn
			p.drop(it, now)
			continue
		}
		it.brokerAttempt = it.Attempt
		p.recall(it)
		p.enqueue(it, now)
	}
	if noMemory {
		p.adjustLimit() // first, or they would come straight back
		p.handBackWhere(func(it *item) bool { return it.receipt == r && (it.key == nil || it.key.batch == nil) })
	}
}
