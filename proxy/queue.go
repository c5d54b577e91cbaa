package proxy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sidepost/sidepost/rules/deadletter"
)

// An item is one message in the proxy's hands.
type item struct {
	*Delivery // nil once settled
	receipt   *receipt
	key       *key // nil if unordered
	route     Route

	attempt    int  // the number of its current or next attempt
	inBatch    bool // otherwise it counts as queued
	firstOfKey bool // no earlier message of its key is in its batch
	unwanted   bool // the filter does not pass it
	// dropped is set while it is in a batch without being sent. It is acked with
	// the batch, since a broker may refuse an ack ahead of its key's earlier ones.
	dropped  bool
	maxBatch int  // if set, the largest batch that it may be in
	lost     bool // the broker has taken its lease away

	brokerAttempt int // as the source gave it
	past          *history
	cloned        bool      // it no longer shares memory with other messages
	parked        bool      // it waits for the trouble to end
	due           time.Time // when its backoff ends
	resend        bool      // when due, it is sent again by this proxy instead of being handed back
	cause         deadletter.Cause
}

// detach copies a message that will wait, or it would keep its neighbours in memory.
func (it *item) detach() {
	if !it.cloned {
		it.Message, it.cloned = it.Clone(), true
		it.Memory.Release()
		it.Memory = nil
	}
}

// A key is an ordering key of which the proxy holds messages.
type key struct {
	name    string
	items   []*item // in order, behind those in the batch
	turnIn  *lane   // where it has a turn, if anywhere
	blocker *item   // its failed message, which nothing may overtake

	batch   *batch // the one uncommitted batch that it is in
	taken   int    // how many of the key's messages that batch has
	full    bool   // that batch takes no more of them
	firstID string // the ID of the first of them, kept once a streamed batch drops the payloads
	lease   int    // the index in batch.leases of the last of them
}

// A turn is a place in the queue: one unordered message, or a key.
type turn struct {
	item *item
	key  *key
}

// A barrier closes the gap between handing back a key's messages and the
// source hearing of it. Later messages of the key that were already on their
// way must go back too, or they would overtake.
type barrier struct {
	flush uint64 // the barrier stands until a Receive begins after this flush
	// A redelivery starts at the key's oldest message, so the barrier is lifted
	// early if the first message handed back is the next to arrive.
	firstID string
}

// queue holds the messages that could be sent now.
type queue struct {
	plain   lane // of the zero route
	lanes   map[Route]*lane
	waiting []*lane // those without a filling batch that may have turns, oldest first
	filling []*batch

	keys     map[string]*key
	barriers map[string]*barrier
}

func (q *queue) liftBarriers(flushed uint64) {
	maps.DeleteFunc(q.barriers, func(_ string, b *barrier) bool { return b.flush <= flushed })
}

// wouldOvertake reports whether a barrier stands before a new message, which must
// then be handed back. The barrier then stays until that flush is done too.
func (q *queue) wouldOvertake(it *item, flush uint64) bool {
	b := q.barriers[it.Lease.Key]
	switch {
	case b == nil:
		return false
	case it.ID == b.firstID:
		delete(q.barriers, it.Lease.Key)
		return false
	}
	*b = barrier{flush: flush}
	return true
}

// enqueue puts a new message at the back.
func (p *Proxy) enqueue(it *item, now time.Time) {
	q := &p.queue
	if name := it.Lease.Key; name != "" {
		it.key = q.keys[name]
		if it.key == nil {
			it.key = &key{name: name}
			q.keys[name] = it.key
		}
	}
	it.route = p.routeOf(&it.Message, p.stripeOf(it, now))
	if p.crowded() && q.laneOf(it).filling == nil {
		it.detach()
		q.list(q.laneOf(it))
	}
	k := it.key
	switch {
	case it.due.After(now) && (k == nil || k.unused()): // the broker redelivered it before its backoff ended
		it.resend = true
		p.wait(it)
	case k == nil:
		l := q.laneOf(it)
		l.turns = append(l.turns, turn{item: it})
		q.list(l)
	default:
		k.items = append(k.items, it)
		if k.blocker != nil {
			p.flow.stalled = p.flow.stalled.Plus(it.Lease.Limits)
		}
		p.queue.reschedule(k)
	}
}

func (k *key) unused() bool { return len(k.items) == 0 && k.batch == nil && k.blocker == nil }

// reschedule gives k a turn if it has something to send, and forgets it if it is unused.
func (q *queue) reschedule(k *key) {
	if k.unused() && k.turnIn == nil && q.keys[k.name] == k {
		delete(q.keys, k.name)
	}
	if len(k.items) == 0 || k.blocker != nil {
		return
	}
	if k.batch != nil && k.batch.lane.route != k.items[0].route {
		k.batch.holdsUpKey = true
		return
	}
	if k.batch != nil && !k.batch.isFilling() {
		return
	}
	if l := q.laneOf(k.items[0]); k.turnIn != l && k.mayJoin(l) {
		k.turnIn, l.turns = l, append(l.turns, turn{key: k})
		q.list(l)
	}
}

// mayJoin reports whether the next message of k may go into the filling batch of l, or else a new one.
func (k *key) mayJoin(l *lane) bool {
	return len(k.items) > 0 && k.blocker == nil && k.items[0].route == l.route && (k.batch == nil || k.batch == l.filling && !k.full)
}

// takeChunk is the most that is moved into a batch under one hold of the lock.
// It also bounds what a streamed batch holds outside the queue's own limit.
var takeChunk = Limits{Messages: 256, Bytes: 1 << 20}

// take moves messages from the front of b's lane into b, and closes b at a limit.
func (p *Proxy) take(b *batch) {
	l := b.lane
	for taken := (Limits{}); len(l.turns) > 0 && !b.closed && !taken.Reaches(takeChunk); {
		it, k := l.turns[0].item, l.turns[0].key
		if k != nil && k.mayJoin(l) {
			it = k.items[0]
		}
		if it != nil {
			if it.maxBatch > 0 && b.size.Messages >= it.maxBatch {
				b.closed = true
				return
			}
			p.join(b, it)
			taken = taken.Plus(it.Lease.Limits)
		}
		if k == nil || !k.mayJoin(l) || b.closed {
			p.queue.endTurn(l)
		}
	}
}

// join moves a message from the front of the queue into b.
func (p *Proxy) join(b *batch, it *item) {
	it.inBatch, it.firstOfKey = true, true
	if k := it.key; k != nil {
		k.items[0] = nil
		k.items = k.items[1:]
		if k.batch == nil {
			k.batch = b
			b.keys = append(b.keys, k)
		}
		it.firstOfKey = k.taken == 0
		k.taken++
	}
	if it.maxBatch > 0 {
		b.limit.Messages = min(b.limit.Messages, it.maxBatch)
	}
	b.items = append(b.items, it)
	b.size = b.size.Plus(it.Lease.Limits)
	b.closed = b.size.Reaches(b.limit)
	p.flow.queued = p.flow.queued.Minus(it.Lease.Limits)
}

// leave undoes join, but leaves the caller to queue or settle the message.
func (p *Proxy) leave(b *batch, it *item) {
	it.inBatch = false
	if it.key != nil {
		it.key.taken--
	}
	b.size = b.size.Minus(it.Lease.Limits)
	p.flow.queued = p.flow.queued.Plus(it.Lease.Limits)
}

// requeue puts messages back at the front, in their order.
func (p *Proxy) requeue(items ...*item) {
	q := &p.queue
	turns := map[*lane][]turn{}
	keyed := map[*key][]*item{}
	for _, it := range items {
		if it.key == nil {
			l := q.laneOf(it)
			turns[l] = append(turns[l], turn{item: it})
			q.list(l)
		} else {
			keyed[it.key] = append(keyed[it.key], it)
		}
	}
	for l, first := range turns {
		l.turns = slices.Insert(l.turns, 0, first...)
	}
	for _, it := range items {
		if k := it.key; keyed[k] != nil {
			k.items = slices.Insert(k.items, 0, keyed[k]...)
			delete(keyed, k)
			p.queue.reschedule(k)
		}
	}
}

// handBack returns a message that is in no queue to the source, followed by
// the later messages of its key.
func (p *Proxy) handBack(it *item, op Op, delay time.Duration, now time.Time) {
	k, id := it.key, it.ID
	p.resolve(it, op, delay, now)
	if k != nil {
		p.handBackKey(k, id, now)
	}
}

// handBackKey returns k's queued messages. The redelivery will start at firstID.
func (p *Proxy) handBackKey(k *key, firstID string, now time.Time) {
	p.queue.barriers[k.name] = &barrier{flush: p.outbox.next(), firstID: strings.Clone(firstID)}
	for _, it := range k.items {
		p.resolve(it, Release, 0, now)
	}
	k.items = nil
	p.queue.reschedule(k)
}

// handBackWhere returns the queued and waiting messages that match. A key's go
// back together.
func (p *Proxy) handBackWhere(match func(*item) bool) {
	now := time.Now()
	for _, it := range p.waits.byDue.Remove(match) {
		p.unstall(it)
		p.handBack(it, Release, 0, now)
	}
	for _, l := range append(slices.Collect(maps.Values(p.queue.lanes)), &p.queue.plain) {
		l.turns = slices.DeleteFunc(l.turns, func(t turn) bool {
			if t.item == nil || !match(t.item) {
				return false
			}
			p.resolve(t.item, Release, 0, now)
			return true
		})
	}
	for _, k := range p.queue.keys {
		if k.blocker == nil && slices.ContainsFunc(k.items, match) {
			p.handBackKey(k, k.items[0].ID, now)
		}
	}
}
