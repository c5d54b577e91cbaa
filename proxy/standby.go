package proxy

import (
	"context"
	"time"
)

const (
	// standbyAfter is how long a replica that cannot deliver keeps what others could.
	standbyAfter = 30 * time.Second
	// probeLead is how long before a probe its message is asked for.
	probeLead = 2 * time.Second
	// maxQuickProbes in a row bound how long a replica on standby takes part again.
	maxQuickProbes = 50
	// A message that comes back after a hand-back is kept for keepReturned, and 16 times as long
	// each further time. Once may be chance; more means that no other replica wants it, and its broker counts.
	keepReturned = 10 * time.Second
	reachTimeout = 10 * time.Second
)

// standby is the part of trouble in which the proxy holds messages only to probe with.
type standby struct {
	on       bool
	reaching bool // Options.Reach is running
	reached  bool // it has passed since the last probe
}

func (s standby) allowsQuickProbe(soFar int) bool { return !s.on || soFar < maxQuickProbes }

// standbyFrom is when the proxy stops holding messages, or the zero time.
// A source of its own takes them back for free, which spares memory in an outage.
func (p *Proxy) standbyFrom() time.Time {
	t := &p.trouble
	switch {
	case p.traits.Shared && p.notReady != nil:
		return p.notReadySince.Add(standbyAfter)
	case p.traits.Shared && t.active():
		return t.since.Add(standbyAfter)
	case t.unreachable() && p.opts.Reach != nil:
		return t.since
	default:
		return time.Time{}
	}
}

// followStandby hands everything back during a pause, and between the probes of a long trouble.
func (p *Proxy) followStandby(now time.Time) {
	from := p.standbyFrom()
	on := !from.IsZero() && !now.Before(from)
	if !on && !from.IsZero() {
		p.wakeAt(from)
	}
	p.trouble.standby.on = on
	resting := p.paused || on && p.betweenProbes(now)
	if sharer, ok := p.source.(Sharer); ok && resting != p.resting {
		sharer.Standby(resting)
	}
	p.resting = resting
	if resting && p.flow.queued.Messages > 0 {
		p.adjustLimit() // first, or they would come straight back
		p.handBackWhere(func(it *item) bool { return p.givesUp(it, now) })
	}
}

// betweenProbes reports whether no message is needed for a while, and sets the alarm for when one is.
func (p *Proxy) betweenProbes(now time.Time) bool {
	t := &p.trouble
	if p.notReady != nil {
		return true
	}
	if t.probing || t.standby.reached {
		return false
	}
	if t.unreachable() && p.opts.Reach != nil {
		p.reachWhenDue(now)
		return true
	}
	if quickUntil := t.failedAt.Add(probeLead / 4); t.blamesMessages() && t.quickProbes < maxQuickProbes && now.Before(quickUntil) {
		p.wakeAt(quickUntil)
		return false
	}
	until := t.nextProbe.Add(-probeLead)
	if now.Before(until) {
		p.wakeAt(until)
	}
	return now.Before(until)
}

// reachWhenDue probes without a message.
func (p *Proxy) reachWhenDue(now time.Time) {
	t := &p.trouble
	if t.standby.reaching {
		return
	}
	if now.Before(t.nextProbe) {
		p.wakeAt(t.nextProbe)
		return
	}
	t.standby.reaching = true
	p.working.Go(func() {
		ctx, cancel := context.WithTimeout(p.pull, reachTimeout)
		defer cancel()
		err := p.opts.Reach(ctx)
		p.mu.Lock()
		defer p.mu.Unlock()
		now := time.Now()
		t.standby.reaching, t.standby.reached = false, err == nil
		if err != nil && t.unreachable() && !p.draining {
			p.noteOutage(true, err, now)
		}
		p.advance(now)
	})
}

// givesUp reports whether a message goes back to the source now, and notes that if so.
func (p *Proxy) givesUp(it *item, now time.Time) bool {
	if it.key != nil && it.key.batch != nil { // it follows that batch, so that the acks go first
		return false
	}
	if !p.traits.CountsHandBacks {
		return true
	}
	if n := it.past.handBacks; n > 0 && now.Sub(it.receipt.received) < keepReturned<<(4*min(n-1, 3)) {
		return false
	}
	past := it.editHistory()
	past.handBacks = min(past.handBacks+1, 100)
	p.remember(it)
	return true
}
