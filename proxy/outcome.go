package proxy

import (
	"context"
	"errors"
	"slices"
	"time"
)

// finish acts on the outcome of b.
func (p *Proxy) finish(b *batch, err error, now time.Time) {
	if p.filling == b {
		p.filling = nil
	}
	if err != nil {
		for _, it := range b.items {
			p.leave(b, it)
		}
	}
	refused, isRefusal := errors.AsType[*Refused](err)
	switch cause := context.Cause(b.ctx); {
	case err == nil:
		p.succeed(b, now)
	case errors.Is(err, errEmpty):
		b.cancel(err)
	case cause != nil && !errors.Is(cause, errOverdue):
		p.takeBack(b, now)
	case isRefusal && cause == nil && !p.shape.Streams:
		p.endOutage()
		p.refuse(b.items, refused, now)
	default:
		if cause != nil {
			err = cause
		}
		b.cancel(err)
		p.noteOutage(b, err, now)
		p.takeBack(b, now)
	}
	for _, k := range b.keys {
		k.batch, k.taken = nil, 0
		p.reschedule(k)
	}
	clear(b.items)
	clear(b.keys)
	b.open, b.leases = false, nil
	p.running--
}

func (p *Proxy) succeed(b *batch, now time.Time) {
	p.endOutage()
	p.pace.succeeded(now.Sub(b.started), p.running)
	p.flow.countDelivered(b.size.Messages, now)
	p.status.countBatch(b.size.Messages, now.Sub(b.started), now)
	for _, it := range b.items {
		p.noteDelivered(it, "message delivered")
		p.resolve(it, Ack, 0, now)
	}
	p.addToOutbox(Ack, 0, b.leases...)
}

// takeBack requeues the messages of a batch that failed through no fault of theirs.
func (p *Proxy) takeBack(b *batch, now time.Time) {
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

// refuse fails the guilty among the messages of one batch, and resends the others.
func (p *Proxy) refuse(items []*item, refused *Refused, now time.Time) {
	if len(items) == 1 {
		reason, named := refused.Guilty[0]
		if !named {
			reason = refused.Reason
		}
		p.fail(items[0], refused, reason, now)
		return
	}
	bisect := true
	for i := range refused.Guilty {
		bisect = bisect && (i < 0 || i >= len(items))
	}
	var again []*item
	var guilty []int
	for i, it := range items {
		switch _, named := refused.Guilty[i]; {
		case named && it.firstOfKey:
			guilty = append(guilty, i)
			continue
		case named: // it fails only as the first of its key, so it must start the next batch
			it.maxBatch = 1
		case bisect:
			it.maxBatch = (len(items) + 1) / 2
		}
		again = append(again, it)
	}
	p.requeue(again...)
	for _, i := range guilty {
		p.fail(items[i], refused, refused.Guilty[i], now)
	}
}
