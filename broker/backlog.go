package broker

import (
	"maps"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/sidepost/sidepost/internal/timeq"
)

// maxFailures bounds the messages of one subscription whose attempts are
// counted. Further failed messages still come back, but their count restarts.
const maxFailures = 200_000

// A backlog is the state of one subscription's unacked messages. It keeps
// nothing for a message that is unread, or unordered and out on lease, so its
// size does not follow the number of messages.
//
// Only unacked and failures are stored. After a restart the cursor passes over
// the unacked messages again, and that rebuilds the rest.
type backlog struct {
	unacked
	failures map[uint64]failure
	edits    edits

	ordered         bool
	cursor          uint64            // unacked messages from this sequence number on are unread
	filteredThrough uint64            // messages before this sequence number have passed the filter
	returned        *roaring64.Bitmap // unordered messages that were handed back
	delayed         timeq.Queue[delay]
	// Unordered messages that failed beyond maxFailures share one delay.
	uncounted    *roaring64.Bitmap
	uncountedDue time.Time

	keys      map[string]*keyQueue
	readyKeys []*keyQueue

	epoch       uint64 // tickets of an earlier epoch are void; a seek starts a new one
	serial      uint64 // the last number given to a holder or a run of tickets
	unreadFirst bool   // unread and returning messages take turns to go first

	expired, filtered uint64
}

type failure struct {
	count    int
	dueMilli int64
}

// edits counts changes to what is stored.
type edits struct{ progress, failures, intents uint64 }

// A delay is the backoff of an unordered message, or of the first message of key.
type delay struct {
	seq uint64
	key *keyQueue
}

// A Ticket settles Count consecutive leased messages. Without a Key, Index is the
// first one's sequence number; with one, it is a position in that key's queue.
type Ticket struct {
	Epoch uint64
	Key   string
	Index uint64
	Count int
}

func newBacklog(first uint64) backlog {
	var b backlog
	b.reset(unacked{roaring64.New(), first})
	return b
}

// reset replaces the set of unacked messages, and voids every ticket.
func (b *backlog) reset(to unacked) {
	b.unacked, b.failures, b.cursor, b.filteredThrough = to, map[uint64]failure{}, 0, 0
	b.returned, b.uncounted, b.delayed = roaring64.New(), roaring64.New(), timeq.Queue[delay]{}
	b.keys, b.readyKeys = map[string]*keyQueue{}, nil
	b.epoch++
	b.edits.progress++
	b.edits.failures++
}

func (b *backlog) nextSerial() uint64 {
	b.serial++
	return b.serial
}

// remove acks one message. If it is in a key's queue, the caller reschedules the key.
func (b *backlog) remove(seq uint64) {
	b.set.Remove(seq)
	b.edits.progress++
	if _, failed := b.failures[seq]; failed {
		delete(b.failures, seq)
		b.edits.failures++
	}
}

// each visits the messages of t that are still unacked and on lease.
func (b *backlog) each(t Ticket, visit func(seq uint64)) {
	if t.Epoch != b.epoch {
		return
	}
	end := t.Index + uint64(t.Count)
	if t.Key == "" {
		for seq := t.Index; seq < end; seq++ {
			if b.set.Contains(seq) {
				visit(seq)
			}
		}
	} else if k := b.keyOf(t); k != nil {
		for index, seq := range k.leased() {
			if index >= end {
				break
			}
			if index >= t.Index && b.set.Contains(seq) {
				visit(seq)
			}
		}
	}
}

// keyOf returns the key that t is for, if any of its messages is still out.
func (b *backlog) keyOf(t Ticket) *keyQueue {
	if k := b.keys[t.Key]; k != nil && t.Epoch == b.epoch && k.covers(t.Index, t.Count) {
		return k
	}
	return nil
}

// valid reports whether any message of t is still unacked and on lease.
func (b *backlog) valid(t Ticket) bool {
	if t.Key != "" {
		return b.keyOf(t) != nil
	}
	return t.Epoch == b.epoch && b.next(t.Index) < t.Index+uint64(t.Count)
}

func (b *backlog) ack(t Ticket) {
	if t.Key == "" && t.Epoch == b.epoch && t.Count > 1 && len(b.failures) == 0 {
		b.set.RemoveRange(t.Index, t.Index+uint64(t.Count))
		b.edits.progress++
		return
	}
	b.each(t, b.remove)
	if k := b.keyOf(t); k != nil {
		b.reschedule(k)
	}
}

// fail adds to the attempts of a message, and keeps it from going out for a while.
func (b *backlog) fail(seq uint64, attempts int, ordered bool, now time.Time, wait time.Duration) {
	due, dueMilli := now.Add(wait), int64(0)
	if wait > 0 {
		dueMilli = due.UnixMilli() + 1 // rounded up, so never early
	}
	f, counted := b.failures[seq]
	if !counted && !ordered && len(b.failures) >= maxFailures {
		if b.uncounted.IsEmpty() {
			b.uncountedDue = due
		}
		b.uncounted.Add(seq)
		return
	}
	b.failures[seq] = failure{f.count + attempts, dueMilli}
	b.edits.failures++
}

// release makes t's messages available again, with all later ones of their key.
func (b *backlog) release(t Ticket) {
	if t.Key == "" {
		b.each(t, func(seq uint64) {
			if !b.uncounted.Contains(seq) {
				b.returned.Add(seq)
			}
		})
	} else if k := b.keyOf(t); k != nil {
		k.rewind(t.Index)
		b.reschedule(k)
	}
}

// reschedule drops k's acked messages. It then lists k as ready if it has messages
// waiting, or deletes k if it is empty.
func (b *backlog) reschedule(k *keyQueue) {
	for k.out > 0 && !b.set.Contains(k.head()) {
		k.pop()
	}
	switch {
	case k.listed || k.holds > 0:
	case k.hasWaiting():
		k.listed = true
		b.readyKeys = append(b.readyKeys, k)
	case k.out == 0 && b.keys[k.name] == k:
		delete(b.keys, k.name)
	}
}

// resume ends the delays that are over.
func (b *backlog) resume(now time.Time) {
	for d, ok := b.delayed.PopDue(now); ok; d, ok = b.delayed.PopDue(now) {
		if d.key == nil {
			b.returned.Add(d.seq)
		} else {
			d.key.holds--
			b.reschedule(d.key)
		}
	}
	if !b.uncounted.IsEmpty() && !b.uncountedDue.After(now) {
		b.returned.Or(b.uncounted)
		b.uncounted.Clear()
	}
}

// nextDue is when the next delay ends, or the zero time if there is none.
func (b *backlog) nextDue() time.Time {
	next := b.delayed.Next()
	if !b.uncounted.IsEmpty() && (next.IsZero() || b.uncountedDue.Before(next)) {
		return b.uncountedDue
	}
	return next
}

// dropBefore gives up the messages before first, leased or not, other than those to
// keep. It reports whether there were any. The caller then reschedules every key.
func (b *backlog) dropBefore(first uint64, keep *roaring64.Bitmap) bool {
	b.extendTo(first)
	dropped := b.between(0, first)
	dropped.AndNot(keep)
	if dropped.IsEmpty() {
		return false
	}
	b.expired += dropped.GetCardinality()
	b.set.AndNot(dropped)
	b.edits.progress++
	if len(b.failures) > 0 {
		maps.DeleteFunc(b.failures, func(seq uint64, _ failure) bool { return dropped.Contains(seq) })
		b.edits.failures++
	}
	for _, d := range b.delayed.Remove(func(d delay) bool { return d.seq < first }) {
		if d.key != nil {
			d.key.holds--
		}
	}
	return true
}
