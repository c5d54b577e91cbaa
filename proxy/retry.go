package proxy

import (
	"strings"
	"time"

	"github.com/sidepost/sidepost/internal/timeq"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/deadletter"
)

const (
	// makeRoomInterval bounds how often waiting messages go back early.
	makeRoomInterval = 100 * time.Millisecond
	// maxRemembered bounds each of the two generations of remembered failures.
	maxRemembered = 50_000
)

// waits holds failed messages for a broker that cannot delay them itself.
type waits struct {
	byDue        timeq.Queue[*item]
	nextMakeRoom time.Time
	// Such a broker forgets failures, so the proxy remembers them by message ID.
	recent, older map[string]failures
}

type failures struct {
	count int
	due   time.Time
}

// restoreAttempts works out which attempt a new message is on.
func (p *Proxy) restoreAttempts(it *item) {
	it.attempt = max(it.Attempt, 1)
	if !p.traits.DelaysRetries {
		past, ok := p.waits.recent[it.ID]
		if !ok {
			past = p.waits.older[it.ID]
		}
		it.attempt, it.due = past.count+1, past.due
	}
	p.showAttempt(it)
}

// showAttempt lets the destination see a count only under a dead-letter
// policy: ours, or that of the upstream subscription.
func (p *Proxy) showAttempt(it *item) {
	if p.opts.DeadLetterTopic != "" {
		it.Attempt = it.attempt
	} else if p.traits.DelaysRetries {
		it.Attempt = 0
	}
}

// fail spends an attempt of a message that is in no queue or batch.
func (p *Proxy) fail(it *item, refused *Refused, reason string, now time.Time) {
	p.noteFailure(it, refused, reason, now)
	if p.draining || it.lost { // the application may well be stopping too
		p.handBack(it, Release, 0, now)
		return
	}
	if it.attempt == 1 && !refused.byTransform {
		p.pace.failed(now)
	}
	it.cause = deadletter.Cause{Reason: reason, Transform: refused.byTransform}
	it.due = now.Add(max(rules.PushBackoff.Delay(it.attempt), p.opts.Retry.Delay(it.attempt), refused.RetryAfter))
	if p.opts.DeadLetterTopic == "" || it.attempt < p.opts.MaxAttempts {
		p.retry(it, now)
		return
	}
	p.queueLetter(it)
}

// retry arranges for a failed message to be tried again when it is due.
func (p *Proxy) retry(it *item, now time.Time) {
	if p.traits.DelaysRetries {
		p.handBack(it, Retry, it.due.Sub(now), now)
		return
	}
	w := &p.waits
	if w.recent == nil || len(w.recent) >= maxRemembered {
		w.older, w.recent = w.recent, map[string]failures{}
	}
	w.recent[strings.Clone(it.ID)] = failures{it.attempt, it.due}
	it.attempt++
	p.showAttempt(it)
	// Without a dead-letter topic of our own, a nack lets the upstream's policies apply.
	it.resend = p.opts.DeadLetterTopic != ""
	p.wait(it)
}

// wait keeps a message under its lease until it is due.
func (p *Proxy) wait(it *item) {
	it.Message = it.Clone() // or it would keep its whole batch in memory
	it.Memory.Release()
	it.Memory = nil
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
func (p *Proxy) makeRoom(now time.Time) {
	w, stalled, limit := &p.waits, p.flow.stalled, p.flow.limit
	crowded := stalled.Messages*4 > limit.Messages*3 || stalled.Bytes*4 > p.payloadLimit()*3
	if w.byDue.Len() == 0 || !crowded || p.flow.allowed.Messages == 0 {
		return
	}
	if !now.Before(w.nextMakeRoom) {
		w.nextMakeRoom = now.Add(makeRoomInterval)
		for range min(w.byDue.Len()/8+1, 100) {
			it := w.byDue.PopLate()
			p.unstall(it)
			p.handBack(it, Release, 0, now)
		}
	}
	p.wakeAt(w.nextMakeRoom)
}
