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

// A key is an ordering key of which the proxy holds messages.
type key struct {
	name    string
	items   []*item // in order, behind those in the batch
	hasTurn bool    // it has a turn in the queue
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
	// early when the first message handed back, or turned back, arrives again.
	firstID, turnedBackID string
}

// queue holds the messages that could be sent now.
type queue struct {
	turns    []turn
	keys     map[string]*key
	barriers map[string]*barrier
}

// head returns the message that a new batch would start with, or nil.
func (q *queue) head() *item {
	for _, t := range q.turns {
		if t.item != nil {
			return t.item
		} else if t.key.mayJoin(nil) {
			return t.key.items[0]
		}
	}
	return nil
}

// pop removes the head, with any turns before it that have nothing to send.
func (q *queue) pop() {
	for found := false; !found; {
		t := q.turns[0]
		q.turns[0], q.turns = turn{}, q.turns[1:]
		found = t.item != nil || t.key.mayJoin(nil)
		if k := t.key; k != nil {
			k.hasTurn = false
			if found {
				k.items[0], k.items = nil, k.items[1:]
			} else if k.unused() && q.keys[k.name] == k {
				delete(q.keys, k.name)
			}
		}
	}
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
	case it.ID == b.firstID || it.ID == b.turnedBackID:
		delete(q.barriers, it.Lease.Key)
		return false
	case b.turnedBackID == "":
		b.turnedBackID = strings.Clone(it.ID)
	}
	b.flush = flush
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
	k := it.key
	switch {
	case it.due.After(now) && (k == nil || k.unused()): // the broker redelivered it before its backoff ended
		it.resend = true
		p.wait(it)
	case k == nil:
		q.turns = append(q.turns, turn{item: it})
	default:
		k.items = append(k.items, it)
		if k.blocker != nil {
			p.flow.stalled = p.flow.stalled.Plus(it.Lease.Limits)
		}
		p.reschedule(k)
	}
}

func (k *key) unused() bool { return len(k.items) == 0 && k.batch == nil && k.blocker == nil }

// reschedule gives k a turn if it has something to send, and forgets it if it is unused.
func (p *Proxy) reschedule(k *key) {
	switch {
	case k.hasTurn:
	case k.unused():
		if p.queue.keys[k.name] == k {
			delete(p.queue.keys, k.name)
		}
	case k.mayJoin(p.filling):
		k.hasTurn = true
		p.queue.turns = append(p.queue.turns, turn{key: k})
	}
}

// mayJoin reports whether the next message of k may go into b.
func (k *key) mayJoin(b *batch) bool {
	return len(k.items) > 0 && k.blocker == nil && (k.batch == nil || k.batch == b && !k.full)
}

// takeChunk is the most that is moved into a batch under one hold of the lock.
// It also bounds what a streamed batch holds outside the queue's own limit.
var takeChunk = Limits{Messages: 256, Bytes: 1 << 20}

// take moves messages from the front of the queue into b, and closes b at a limit.
func (p *Proxy) take(b *batch) {
	q := &p.queue
	for taken := (Limits{}); len(q.turns) > 0 && !b.closed && !taken.Reaches(takeChunk); {
		it, k := q.turns[0].item, q.turns[0].key
		if k != nil && k.mayJoin(b) {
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
		if k == nil || !k.mayJoin(b) || b.closed {
			q.turns[0] = turn{}
			q.turns = q.turns[1:]
			if k != nil {
				k.hasTurn = false
				p.reschedule(k)
			}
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
	var turns []turn
	keyed := map[*key][]*item{}
	for _, it := range items {
		if it.key == nil {
			turns = append(turns, turn{item: it})
		} else {
			keyed[it.key] = append(keyed[it.key], it)
		}
	}
	p.queue.turns = slices.Insert(p.queue.turns, 0, turns...)
	for _, it := range items {
		if k := it.key; keyed[k] != nil {
			k.items = slices.Insert(k.items, 0, keyed[k]...)
			delete(keyed, k)
			p.reschedule(k)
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
	p.reschedule(k)
}

// handBackWhere returns the queued and waiting messages that match. A key's go
// back together.
func (p *Proxy) handBackWhere(match func(*item) bool) {
	now := time.Now()
	for _, it := range p.waits.byDue.Remove(match) {
		p.unstall(it)
		p.handBack(it, Release, 0, now)
	}
	p.queue.turns = slices.DeleteFunc(p.queue.turns, func(t turn) bool {
		if t.item == nil || !match(t.item) {
			return false
		}
		p.resolve(t.item, Release, 0, now)
		return true
	})
	for _, k := range p.queue.keys {
		if k.blocker == nil && slices.ContainsFunc(k.items, match) {
			p.handBackKey(k, k.items[0].ID, now)
		}
	}
}
