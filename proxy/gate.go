package proxy

import (
	"slices"
	"time"

	"github.com/sidepost/sidepost/proxy/pace"
)

// A gate is the pace of one application. The proxies that send through it share
// one mutex, and take turns.
type gate struct {
	pace    *pace.Pace // nil unless the sink is adaptive
	members []*Proxy
	last    *Proxy // the member that started the last request
	running int
	spare   int       // how much of the shape's SpareConcurrency is in use
	nearAt  time.Time // when a batch was last quick although others waited
	alone   bool      // the one request that runs must stay the only one
}

func newGate(shape Shape, rateLimit float64) *gate {
	if !shape.Adaptive {
		return &gate{}
	}
	least := min(max(shape.MinConcurrency, 1), shape.Concurrency)
	return &gate{pace: pace.New(pace.Options{Min: least, Max: shape.Concurrency, Timeout: shape.Timeout, RateLimit: rateLimit})}
}

// window is how many batches may be uncommitted at once.
func (p *Proxy) window() int {
	switch g := p.gate; {
	case g.pace != nil:
		return g.pace.Window()
	case p.shape.Route != nil:
		return p.shape.Concurrency + g.spare + p.maxFilling() - 1
	default:
		return p.shape.Concurrency + g.spare + len(p.queue.lanes)
	}
}

const (
	// farLatency is longer than a batch takes that waits only for this process.
	farLatency = 40 * time.Millisecond
	nearMemory = 5 * time.Second
)

// fitSpare follows a batch that was committed. Spare batches make each other slow
// where the process itself is the limit, so one quick batch counts for a while.
func (p *Proxy) fitSpare(b *batch, now time.Time) {
	switch g := p.gate; {
	case !p.wantsTurn || p.limitedBy != LimitBatches:
	case now.Sub(b.fedAt) < farLatency:
		g.spare, g.nearAt = 0, now
	case now.Sub(g.nearAt) > nearMemory:
		g.spare = min(g.spare+1, p.shape.SpareConcurrency)
	}
}

// mayStart reports whether a batch can start now. If only time stands in the
// way, it sets the alarm.
func (p *Proxy) mayStart(now time.Time) bool {
	p.wantsTurn = false
	if len(p.queue.filling) >= p.maxFilling() || p.draining || p.paused || p.notReady != nil {
		return false
	}
	if p.trouble.active() {
		return p.mayProbe(now)
	}
	next := p.queue.head()
	if next == nil {
		return false
	}
	limit, retryAt := p.limitOn(next, now)
	if !retryAt.IsZero() {
		p.wakeAt(retryAt)
	}
	if limit != NoLimit {
		p.limitedBy, p.wantsTurn = limit, true
		return false
	}
	return !p.yieldsTurn(now)
}

// limitOn returns what keeps a message from starting a batch.
func (p *Proxy) limitOn(next *item, now time.Time) (_ Limit, retryAt time.Time) {
	g := p.gate
	switch {
	case p.running > 0 && p.opts.Transforms != nil && p.transformsAreFull():
		return LimitMemory, time.Time{}
	case g.pace == nil && p.running >= p.window():
		return LimitBatches, time.Time{}
	case g.pace == nil:
		return NoLimit, time.Time{}
	case g.alone || next.past.goesAlone() && g.running > 0:
		return LimitSuspect, time.Time{}
	case g.running >= p.account.connections():
		return LimitConnections, time.Time{}
	}
	limit, retryAt := g.pace.Ask(now)
	return Limit(limit), retryAt
}

// yieldsTurn lets another member of the gate go first, if this one went last.
// The other's worker passes the turn on once it has looked for a batch.
func (p *Proxy) yieldsTurn(now time.Time) bool {
	if p.gate.last != p {
		return false
	}
	p.passOn(now)
	p.wantsTurn = slices.ContainsFunc(p.gate.members, func(other *Proxy) bool { return other != p && other.starting })
	return p.wantsTurn
}

// enter counts a batch that starts.
func (p *Proxy) enter(b *batch, now time.Time) {
	g := p.gate
	p.running++
	g.running++
	g.last = p
	if g.pace != nil {
		b.request, g.alone = g.pace.Start(now), g.running == 1 && b.items[0].past.goesAlone()
	}
}

// exit counts a batch that has ended.
func (p *Proxy) exit(b *batch, outcome pace.Outcome, now time.Time) {
	g := p.gate
	p.running--
	g.running--
	g.alone = false
	if g.pace != nil {
		g.pace.Finish(b.request, outcome, now)
	}
}

// passOn lets the other members of the gate use any room that this one has left.
func (p *Proxy) passOn(now time.Time) {
	for _, other := range p.gate.members {
		if other != p && other.wantsTurn {
			other.advance(now)
		}
	}
}
