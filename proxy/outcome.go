package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sidepost/sidepost/proxy/pace"
)

// finish acts on the outcome of b.
func (p *Proxy) finish(b *batch, err error, now time.Time) {
	p.queue.stopFilling(b)
	if err != nil {
		for _, it := range b.items {
			p.leave(b, it)
		}
	}
	if b.probe {
		p.trouble.probing = false
	}
	outcome := pace.Unrelated
	refused, isRefusal := errors.AsType[*Refused](err)
	switch cause := context.Cause(b.ctx); {
	case err == nil:
		outcome = pace.Passed
		p.succeed(b, now)
	case errors.Is(err, errEmpty):
		b.cancel(err)
	case cause != nil && !errors.Is(cause, errOverdue):
		p.takeBack(b, now)
	case isRefusal && cause == nil && !p.shape.Streams:
		outcome = p.refuse(b, refused, now)
	default:
		if cause != nil {
			err = cause
		}
		b.cancel(err)
		p.noteOutage(b.probe, err, now)
		p.takeBack(b, now)
	}
	for _, k := range b.keys {
		k.batch, k.taken, k.full = nil, 0, false
		p.queue.reschedule(k)
	}
	clear(b.items)
	clear(b.keys)
	b.open, b.leases = false, nil
	p.transformedBytes.Add(-int64(b.transformedBytes))
	p.exit(b, outcome, now)
}

func (p *Proxy) succeed(b *batch, now time.Time) {
	p.endTrouble(now)
	p.evidence.passed(now)
	p.fitSpare(b, now)
	for _, it := range b.items {
		p.noteSent(b, it, "message delivered")
		p.resolve(it, Ack, 0, now)
	}
	p.addToOutbox(Ack, 0, b.leases...)
	p.flow.countDelivered(b.size.Messages, now)
	p.status.countBatch(b.size.Messages-b.dropped, now.Sub(b.started), now)
	p.status.Filtered += uint64(b.dropped)
	p.status.checkErr, p.status.ownRefusals = nil, 0
}

// noteSent logs a message that is done with in b, and counts it if it was dropped.
func (p *Proxy) noteSent(b *batch, it *item, event string) {
	if it.dropped {
		b.dropped++
		event = droppedText
	}
	p.noteDelivered(it, event)
}

// takeBack requeues the messages of a batch that failed through no fault of theirs.
func (p *Proxy) takeBack(b *batch, now time.Time) {
	for _, it := range b.items {
		it.lost = it.lost || b.handsBack
	}
	p.requeue(b.items...)
	if len(b.leases) > 0 { // their payloads are gone, so the source must send them again
		p.addToOutbox(Release, 0, b.leases...)
		for _, k := range b.keys {
			if k.taken > 0 {
				p.handBackKey(k, k.firstID, now)
			}
		}
	}
	if slices.ContainsFunc(b.items, isLost) {
		p.handBackWhere(isLost)
	}
}

// refuse fails the guilty among the messages of a batch, and resends the others.
func (p *Proxy) refuse(b *batch, refused *Refused, now time.Time) pace.Outcome {
	switch t := &p.trouble; {
	case !b.probe || !t.active():
	case t.unreachable() && !refused.Sign.ofService(): // the destination answers again, and may take other messages
		p.endTrouble(now)
	default:
		p.probeFailed(refused, now)
	}
	guilty, partial := p.requeueInnocent(b.items, refused)
	outcome := pace.Unrelated
	for _, g := range guilty {
		it, reason := g.item, cmp.Or(g.reason, refused.Reason)
		if refused.Class == ClassDeadlineExceeded {
			reason += "; " + p.timeoutRemedy()
		}
		var v verdict
		if !p.draining && !it.lost {
			v = p.judge(it, refused, partial, now)
			outcome = v.outcome
		}
		p.fail(it, refused, reason, v.excused, now)
	}
	return outcome
}

// A culprit is a message that fails, with the sink's reason if it named one.
type culprit struct {
	item   *item
	reason string
}

// requeueInnocent returns the messages that fail now, and whether the refusal spared any.
func (p *Proxy) requeueInnocent(items []*item, refused *Refused) (guilty []culprit, partial bool) {
	if len(items) == 1 {
		return []culprit{{items[0], refused.Guilty[0]}}, false
	}
	reasons, position := map[*item]string{}, 0
	for _, it := range items {
		if it.dropped { // the sink has not counted it
			continue
		}
		if reason, named := refused.Guilty[position]; named {
			reasons[it] = reason
		}
		position++
	}
	var again []*item
	for _, it := range items {
		switch reason, named := reasons[it]; {
		case named && it.firstOfKey:
			guilty = append(guilty, culprit{it, reason})
			continue
		case named: // it fails only as the first of its key, so it must start the next batch
			it.maxBatch = 1
		case len(reasons) == 0:
			it.maxBatch = (len(items) + 1) / 2
		default:
			partial = true
		}
		again = append(again, it)
	}
	p.requeue(again...)
	return guilty, partial
}

// timeoutRemedy tells a queue at the application from a handler that needs longer.
func (p *Proxy) timeoutRemedy() string {
	const raise = "raise SIDEPOST_PUSH_TIMEOUT"
	if p.gate.pace == nil || p.gate.pace.Usual() == 0 {
		return raise + " if it needs longer"
	}
	usual := p.gate.pace.Usual().Round(time.Millisecond)
	switch {
	case usual > p.shape.Timeout/3:
		return fmt.Sprintf("a request usually takes %v, which leaves little to spare, so %s", usual, raise)
	case p.gate.pace.Queueing():
		return fmt.Sprintf("requests that usually take %v are queueing there, so Sidepost is sending fewer; "+
			"give the application more workers, or lower SIDEPOST_PUSH_MIN_CONCURRENCY if it is set", usual)
	default:
		return fmt.Sprintf("other requests take about %v, so look at what this message makes the handler do, or %s", usual, raise)
	}
}
