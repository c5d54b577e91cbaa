package proxy

import (
	"time"

	"github.com/sidepost/sidepost/internal/timeq"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/deadletter"
)

// makeRoomInterval bounds how often waiting messages go back early.
const makeRoomInterval = 100 * time.Millisecond

// untilFurtherNotice is when a parked message is due.
var untilFurtherNotice = time.Unix(1<<40, 0)

// waits holds failed messages under their leases: those whose broker cannot
// delay them, and those that are parked until the trouble ends.
type waits struct {
	byDue        timeq.Queue[*item]
	parked       int
	nextMakeRoom time.Time
}

// fail acts on the failure of a message that is in no queue or batch. Unless it
// is excused, it spends an attempt.
func (p *Proxy) fail(it *item, refused *Refused, reason string, excused bool, now time.Time) {
	p.noteFailure(it, refused, reason, excused, now)
	if p.draining || it.lost { // the application may well be stopping too
		p.handBack(it, Release, 0, now)
		return
	}
	it.cause = deadletter.Cause{Reason: reason, Transform: refused.byTransform}
	it.due = now.Add(max(rules.PushBackoff.Delay(it.attempt), p.opts.Retry.Delay(it.attempt), refused.RetryAfter))
	it.editHistory().failures++
	switch {
	case excused:
		p.retry(it, Release, now)
	case p.opts.DeadLetterTopic == "" || it.attempt < p.opts.MaxAttempts:
		p.retry(it, Retry, now)
	default:
		p.queueLetter(it)
	}
}

// retry arranges for a failed message to be tried again when it is due. Op is
// Retry if it has spent an attempt, and otherwise Release.
func (p *Proxy) retry(it *item, op Op, now time.Time) {
	past := it.editHistory()
	if op == Retry {
		past.spent++
	}
	past.dueNanos = it.due.UnixNano()
	p.remember(it)
	if p.traits.DelaysRetries && (op == Retry || !p.traits.CountsHandBacks) {
		p.handBack(it, op, it.due.Sub(now), now)
		return
	}
	// Without a dead-letter topic of our own, a nack lets the upstream's policies apply.
	it.resend = op == Release || p.opts.DeadLetterTopic != ""
	p.wait(it)
}

// wait keeps a message under its lease until it is due.
func (p *Proxy) wait(it *item) {
	it.detach()
	p.stall(it)
	p.waits.byDue.Push(it.due, it)
	p.wakeAt(it.due)
}

// stall stops a message, and with it the later ones of its key.
func (p *Proxy) stall(it *item) {
	if it.key != nil {
		it.key.blocker = it
	}
	p.flow.stalled = p.flow.stalled.Plus(it.withFollowers())
}

func (p *Proxy) unstall(it *item) {
	if it.key != nil {
		it.key.blocker = nil
	}
	if it.parked {
		it.parked = false
		p.waits.parked--
	}
	p.flow.stalled = p.flow.stalled.Minus(it.withFollowers())
}

func (it *item) withFollowers() Limits {
	total := it.Lease.Limits
	if it.key != nil {
		for _, later := range it.key.items {
			total = total.Plus(later.Lease.Limits)
		}
	}
	return total
}

func (p *Proxy) resumeDue(now time.Time) {
	var again []*item
	due := &p.waits.byDue
	for it, ok := due.PopDue(now); ok; it, ok = due.PopDue(now) {
		p.unstall(it)
		if it.resend {
			p.recall(it)
			again = append(again, it)
		} else {
			p.handBack(it, Release, 0, now)
		}
	}
	p.requeue(again...)
	if due.Len() > 0 {
		p.wakeAt(due.Next())
	}
}

// makeRoom hands some waiting messages back early if they fill the flow limit.
// One that is parked stays, to probe with.
func (p *Proxy) makeRoom(now time.Time) {
	w, stalled, limit := &p.waits, p.flow.stalled, p.flow.limit
	crowded := stalled.Messages*4 > limit.Messages*3 || stalled.Bytes*4 > p.payloadLimit()*3
	if w.byDue.Len() <= min(w.parked, 1) || !crowded || p.flow.allowed.Messages == 0 {
		return
	}
	if !now.Before(w.nextMakeRoom) {
		w.nextMakeRoom = now.Add(makeRoomInterval)
		for range min(w.byDue.Len()/8+1, 100) {
			it := w.byDue.PopLate()
			var delay time.Duration
			if it.parked && p.traits.DelaysRetries {
				delay = maxProbeGap
			}
			p.unstall(it)
			p.handBack(it, Release, delay, now)
		}
	}
	p.wakeAt(w.nextMakeRoom)
}

// parkFailed takes the messages that have failed before off the head of the queue.
func (p *Proxy) parkFailed() {
	for it := p.queue.head(); it != nil && it.failures() > 0; it = p.queue.head() {
		p.queue.pop()
		it.parked, it.due = true, untilFurtherNotice
		p.waits.parked++
		p.wait(it)
	}
}

// unparkLeastFailed spreads the probes, so that no message uses up its attempts ahead of the rest.
func (p *Proxy) unparkLeastFailed() {
	var least *item
	for it := range p.waits.byDue.All() {
		if it.parked && (least == nil || it.failures() < least.failures()) {
			least = it
		}
	}
	p.unpark(func(it *item) bool { return it == least })
}

func (p *Proxy) unparkAll() {
	if p.waits.parked > 0 {
		p.unpark(func(it *item) bool { return it.parked })
	}
}

func (p *Proxy) unpark(match func(*item) bool) {
	items := p.waits.byDue.Remove(match)
	for _, it := range items {
		p.unstall(it)
		p.recall(it)
	}
	p.requeue(items...)
}
