package broker

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/sidepost/sidepost/message"
)

// A Plan says where a batch of messages is about to go. The broker only stores it.
type Plan struct {
	Destination []byte
	// Name is the batch's identity there.
	Name []byte
	// Divisible says that the batch may take effect up to any one of its messages.
	Divisible bool
	// Redrive says that the messages are dead letters, read by position. Such a batch
	// in doubt does not hold back the subscription, which others may be reading.
	Redrive bool
}

// An Intent is the durable record that a batch may have taken effect. Its messages
// outlast their retention. It is in doubt after a restart, and after [Intent.Doubt];
// the subscription then leases nothing until the intent has ended.
type Intent struct {
	Plan
	s *Subscription
	// letters is set if the batch is a forward to a dead-letter topic, which the broker settles by itself.
	letters logPosition

	// Under s.mu:
	messages *roaring64.Bitmap
	order    []uint64 // of a divisible batch, as it is written
	inDoubt  bool
}

var errNotLeased = errors.New("a message of the batch is no longer on lease")

// Intend returns once the intent to write the tickets' messages, in that order, is durable.
func (s *Subscription) Intend(plan Plan, tickets []Ticket) (*Intent, error) {
	return s.intend(&Intent{Plan: plan}, tickets)
}

func (s *Subscription) intend(i *Intent, tickets []Ticket) (*Intent, error) {
	if err := s.addIntent(i, tickets); err != nil {
		return nil, err
	}
	if err := s.broker.Sync(); err != nil {
		i.End(0)
		return nil, err
	}
	return i, nil
}

// addIntent takes the lock.
func (s *Subscription) addIntent(i *Intent, tickets []Ticket) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return err
	}
	b, count := &s.backlog, 0
	b.extendTo(s.topic.log.End())
	i.s, i.messages = s, roaring64.New()
	for _, t := range tickets {
		count += t.Count
		switch {
		case t.Epoch != b.epoch && !i.Redrive:
			return errNotLeased
		case t.Key != "":
			b.each(t, func(seq uint64) { i.add(seq, seq+1) })
		default:
			i.add(t.Index, t.Index+uint64(t.Count))
		}
	}
	if i.Divisible && len(i.order) != count { // retention has taken one
		return errNotLeased
	}
	i.messages.And(b.set)
	s.intents = append(s.intents, i)
	b.edits.intents++
	return nil
}

func (i *Intent) add(first, end uint64) {
	i.messages.AddRange(first, end)
	for seq := first; seq < end && i.Divisible; seq++ {
		i.order = append(i.order, seq)
	}
}

// End acks the messages that have taken effect: none, or else all, or that many of a
// divisible batch. The acks and the end of the intent are in one checkpoint.
func (i *Intent) End(landed int) {
	i.end(func() *roaring64.Bitmap {
		if landed == 0 || landed < len(i.order) {
			return roaring64.And(i.messages, roaring64.BitmapOf(i.order[:landed]...))
		}
		return i.messages
	})
}

// end takes the lock, and calls landed under it.
func (i *Intent) end(landed func() *roaring64.Bitmap) {
	s := i.s
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ackAll(landed())
	s.intents = slices.DeleteFunc(s.intents, func(other *Intent) bool { return other == i })
	s.backlog.edits.intents++
	if i.inDoubt {
		s.waiters.wakeAll()
	}
	s.broker.dirty.Send()
}

// Doubt says that nobody knows whether the batch took effect. It signals [Broker.Changes].
func (i *Intent) Doubt() {
	i.s.mu.Lock()
	defer i.s.mu.Unlock()
	i.inDoubt = true
	i.s.broker.changes.Send()
}

// Count is how many messages it stands for.
func (i *Intent) Count() int {
	i.s.mu.Lock()
	defer i.s.mu.Unlock()
	return int(i.messages.GetCardinality())
}

// Each shows visit its messages, oldest first. A message is valid only during the call.
func (i *Intent) Each(visit func(*message.Message) error) error {
	s := i.s
	s.mu.Lock()
	unacked := roaring64.And(i.messages, s.backlog.set)
	s.mu.Unlock()
	return s.topic.each(unacked, visit)
}

// each reads messages whose segments cannot be retired meanwhile, and skips any that a repair has emptied.
func (t *topic) each(seqs *roaring64.Bitmap, visit func(*message.Message) error) error {
	reader := t.log.Reader()
	defer reader.Close()
	var decoder message.Decoder
	var m message.Message
	for members := seqs.Iterator(); members.HasNext(); {
		record, err := reader.Read(members.Next(), math.MaxInt32)
		if err == nil {
			err = decoder.Decode(record.Body, &m)
		}
		if err != nil {
			return readError(err)
		}
		if len(record.Body) == 0 {
			continue
		}
		t.stamp(&m, record)
		if err := visit(&m); err != nil {
			return err
		}
	}
	return nil
}

// Doubts returns the intents that are in doubt.
func (s *Subscription) Doubts() []*Intent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.intents), func(i *Intent) bool { return !i.inDoubt })
}

// withheld reports whether a batch in doubt keeps s from leasing.
func (s *Subscription) withheld() bool {
	return slices.ContainsFunc(s.intents, func(i *Intent) bool { return i.inDoubt && !i.Redrive })
}

// intended returns a new set of the messages of all intents.
func (s *Subscription) intended() *roaring64.Bitmap {
	all := roaring64.New()
	for _, i := range s.intents {
		all.Or(i.messages)
	}
	return all
}

// narrowIntents makes a seek act as if every intent had been settled before it. An
// intent keeps only the messages that the seek leaves unacked for having been so.
func (s *Subscription) narrowIntents(replace func(unacked) unacked) {
	if len(s.intents) == 0 {
		return
	}
	b := &s.backlog
	ifNoneLanded := replace(unacked{b.set.Clone(), b.horizon})
	ifAllLanded := replace(unacked{roaring64.AndNot(b.set, s.intended()), b.horizon})
	undecided := roaring64.AndNot(ifNoneLanded.between(0, b.horizon), ifAllLanded.between(0, b.horizon))
	s.intents = slices.DeleteFunc(s.intents, func(i *Intent) bool {
		i.messages.And(undecided)
		return i.messages.IsEmpty()
	})
	b.edits.intents++
}

// ackAll acks messages, whoever has them on lease.
func (s *Subscription) ackAll(seqs *roaring64.Bitmap) {
	b := &s.backlog
	if seqs.IsEmpty() {
		return
	}
	s.active = time.Now()
	if len(s.pulls.leases)+len(b.failures) == 0 {
		b.set.AndNot(seqs)
		b.edits.progress++
		return
	}
	for members := seqs.Iterator(); members.HasNext(); {
		seq := members.Next()
		key := b.keyOf(s.pulls.leases[seq].ticket)
		s.pulls.drop(seq)
		b.remove(seq)
		s.advance(key)
	}
}
