package proxy

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/message"
)

// A lane is the queued messages of one [Route]. Without routes or stripes there is just one.
//
// As many lanes as memory allows have a batch that is filling. The others wait their
// turn and gather messages, so that many routes still make batches of some size.
type lane struct {
	route   Route
	turns   []turn
	filling *batch      // the one batch that still takes its messages
	arrived wake.Signal // for that batch

	waiting bool // it is in queue.waiting
	since   time.Time
}

// errRerouted says that a transform has given a message another route than its batch's.
var errRerouted = errors.New("the message belongs in another batch")

// routeOf needs no lock.
func (p *Proxy) routeOf(m *message.Message, stripe int) (r Route) {
	if p.shape.Route != nil {
		r = p.shape.Route(m)
	}
	r.stripe = stripe
	return r
}

func (q *queue) laneOf(it *item) *lane {
	if it.route == (Route{}) {
		return &q.plain
	}
	l := q.lanes[it.route]
	if l == nil {
		l = &lane{route: Route{it.route.Time, strings.Clone(it.route.Kind), it.route.stripe}, arrived: wake.New()}
		q.lanes[l.route] = l
	}
	return l
}

// list puts a lane that has just got a turn, or lost its batch, in line for one.
func (q *queue) list(l *lane) {
	if !l.waiting && l.filling == nil {
		l.waiting, q.waiting = true, append(q.waiting, l)
		if l != &q.plain || len(q.lanes) > 0 {
			l.since = time.Now()
		}
	}
}

// unlist takes the first lane out of line.
func (q *queue) unlist() {
	q.waiting[0].waiting, q.waiting[0].since = false, time.Time{}
	q.waiting = slices.Delete(q.waiting, 0, 1)
}

// head returns the message that a new batch would start with, or nil. Its lane is then the first that waits.
func (q *queue) head() *item {
	for len(q.waiting) > 0 {
		l := q.waiting[0]
		for len(l.turns) > 0 {
			if t := l.turns[0]; t.item != nil {
				return t.item
			} else if t.key.mayJoin(l) {
				return t.key.items[0]
			}
			q.endTurn(l)
		}
		delete(q.lanes, l.route)
		q.unlist()
	}
	return nil
}

// pop removes the head.
func (q *queue) pop() {
	l := q.waiting[0]
	if k := l.turns[0].key; k != nil {
		k.items[0], k.items = nil, k.items[1:]
	}
	l.dropTurn()
}

// dropTurn removes the first turn, and returns its key if that now has none.
func (l *lane) dropTurn() *key {
	k := l.turns[0].key
	l.turns[0], l.turns = turn{}, l.turns[1:]
	if k == nil || k.turnIn != l { // it has moved on to another lane
		return nil
	}
	k.turnIn = nil
	return k
}

// endTurn is dropTurn, and gives the key any turn that it needs next.
func (q *queue) endTurn(l *lane) {
	if k := l.dropTurn(); k != nil {
		q.reschedule(k)
	}
}

// startFilling gives the first waiting lane to a batch.
func (q *queue) startFilling(b *batch) {
	q.unlist()
	b.lane.filling, q.filling = b, append(q.filling, b)
}

func (q *queue) stopFilling(b *batch) {
	if b.isFilling() {
		b.lane.filling = nil
		q.filling = slices.DeleteFunc(q.filling, func(other *batch) bool { return other == b })
		q.list(b.lane)
	}
}

func (b *batch) isFilling() bool { return b.lane.filling == b }

func (q *queue) wakeFilling() {
	for _, b := range q.filling {
		b.lane.arrived.Send()
	}
}

// maxFilling is how many lanes may have a batch that is filling.
func (p *Proxy) maxFilling() int {
	most := max(p.shape.Routes, 1)
	if p.shape.Streams && p.shape.Route == nil {
		most = maxStripes
	}
	return min(max(p.account.share()/2/max(p.shape.BufferBytes, 1), 1), most)
}

// crowded reports whether there are more routes than can be filled at once.
func (p *Proxy) crowded() bool {
	return len(p.queue.lanes) > 0 && len(p.queue.filling)+len(p.queue.waiting) > p.maxFilling()
}

// mustMakeWay reports whether b should close, because the waiting lanes can gather no more.
func (p *Proxy) mustMakeWay(b *batch) bool {
	q := &p.queue
	if len(q.filling) < p.maxFilling() || q.head() == nil || p.hasRoom() {
		return false
	}
	return b == slices.MinFunc(q.filling, func(a, b *batch) int { return a.fedAt.Compare(b.fedAt) })
}

// finishLanes takes the lock. At the start of a drain it gives a file to each lane that
// has waited for one, or an export that was left to finish would lack those routes.
func (p *Proxy) finishLanes(ctx context.Context) {
	unfinished := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.queue.head() != nil && !p.trouble.active() && !p.paused && ctx.Err() == nil
	}
	if !p.shape.Streams || p.shape.Route == nil || !unfinished() {
		return
	}
	p.stopPulling()
	p.pulling.Wait()
	for p.Flush(); unfinished(); {
		select {
		case <-p.idle:
		case <-ctx.Done():
		}
	}
}
