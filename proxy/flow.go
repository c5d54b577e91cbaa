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
		need := p.pace.window*min(p.shape.Batch.Messages, maxPrefetch) + 2*min(f.stalled.Messages, maxStalled)
		if p.shape.Adaptive {
			need += min(max(f.recent, f.previous), maxPrefetch)
		}
		want = Limits{1 << bits.Len(uint(need)), defaultBytes}
	}
	return Limits{cmp.Or(p.opts.Outstanding.Messages, want.Messages), cmp.Or(p.opts.Outstanding.Bytes, want.Bytes)}
}

// adjustLimit tells the source how much to lease. It only raises the limit or
// pauses it; relax lowers it.
func (p *Proxy) adjustLimit() {
	f := &p.flow
	if want := p.wanted(); want.Messages > f.limit.Messages {
		f.limit = want
	}
	allow := f.limit
	switch {
	case p.draining || p.pace.notReady != nil:
		allow = Limits{}
	case p.pace.outage != nil && f.held != f.stalled:
		allow = Limits{}
	case p.pace.outage != nil: // one message to probe with
		allow.Messages = min(allow.Messages, f.held.Messages+1)
	}
	if allow != f.allowed {
		f.allowed = allow
		p.source.Allow(allow)
	}
}

// shrinkIdle shrinks a window and a limit that are larger than the traffic needs.
// It reports whether there is nothing left to shrink.
func (p *Proxy) shrinkIdle(now time.Time) bool {
	p.flow.countDelivered(0, now)
	rested := p.pace.shrinkIdle(p.running)
	if want := p.wanted(); want.Messages*4 <= p.flow.limit.Messages {
		p.flow.limit = want
	}
	return rested && p.flow.recent+p.flow.previous == 0
}

func (p *Proxy) hasRoom() bool {
	f := &p.flow
	return !p.shape.Streams || (f.queued.Bytes-f.stalled.Bytes < streamBytes && f.stalled.Bytes < p.payloadLimit())
}

// payloadLimit bounds the payloads in memory, even where the flow limit does not.
func (p *Proxy) payloadLimit() int { return cmp.Or(p.opts.Outstanding.Bytes, defaultBytes) }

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
	for !p.hasRoom() && ctx.Err() == nil {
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
	r := p.leases.open(deliveries, now, p.traits.Lease)
	for i := range r.items {
		it := &r.items[i]
		p.flow.held = p.flow.held.Plus(it.Lease.Limits)
		p.flow.queued = p.flow.queued.Plus(it.Lease.Limits)
		if p.queue.wouldOvertake(it, p.outbox.next()) {
			p.resolve(it, Release, 0, now)
			continue
		}
		if !p.opts.Filter.Match(it.Attributes) {
			p.drop(it, now)
			continue
		}
		p.restoreAttempts(it)
		p.enqueue(it, now)
	}
}
