package broker

import (
	"cmp"
	"slices"
	"time"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/deadletter"
)

// Rejected lists the ack IDs that an exactly-once subscription did not accept.
type Rejected struct {
	Invalid   []string // expired, or not the newest
	Unordered []string // an earlier message of the key is not acked yet
}

// Acknowledge acks messages that are on lease. Under exactly-once delivery it
// returns only once that is durable.
func (s *Subscription) Acknowledge(ackIDs []string) (Rejected, error) {
	var rejected Rejected
	exact := s.Settings().GetEnableExactlyOnceDelivery()
	err := s.withLeases(ackIDs, func(ids []ackID, now time.Time) {
		if s.backlog.ordered { // the IDs of a request come in any order
			slices.SortFunc(ids, func(a, b ackID) int { return cmp.Compare(a.seq, b.seq) })
		}
		before := s.pulls.stats.Acked
		defer func() { s.pulls.stats.Rate.Add(int(s.pulls.stats.Acked-before), now) }()
		for _, id := range ids {
			l, ok := s.current(id, now)
			switch {
			case !ok && exact && !s.ackedBy(id):
				rejected.Invalid = append(rejected.Invalid, id.String())
			case !ok:
			case s.ack(id.seq, l, exact):
				s.pulls.stats.Acked++
			default:
				rejected.Unordered = append(rejected.Unordered, id.String())
			}
		}
	})
	if err == nil && exact {
		err = s.broker.Sync()
	}
	return rejected, err
}

// ModifyDeadline makes leases end after d. Zero is a nack. Under exactly-once
// delivery it returns only once that is durable.
func (s *Subscription) ModifyDeadline(ackIDs []string, d time.Duration) (Rejected, error) {
	var rejected Rejected
	err := s.withLeases(ackIDs, func(ids []ackID, now time.Time) {
		var nacked []uint64
		for _, id := range ids {
			switch l, ok := s.current(id, now); {
			case ok && d == 0:
				nacked = append(nacked, id.seq)
			case ok:
				l.expires = now.Add(d)
				s.pulls.leases[id.seq] = l
				s.expireBy(l.expires)
			case s.Settings().GetEnableExactlyOnceDelivery():
				rejected.Invalid = append(rejected.Invalid, id.String())
			}
		}
		s.nack(nacked, deadletter.Cause{}, now)
		s.leasesChanged()
	})
	if err == nil && s.Settings().GetEnableExactlyOnceDelivery() {
		err = s.broker.Sync()
	}
	return rejected, err
}

// withLeases parses ack IDs, and calls settle under the lock.
func (s *Subscription) withLeases(ackIDs []string, settle func(ids []ackID, now time.Time)) error {
	ids, err := s.parseAckIDs(ackIDs)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmp.Or(s.usable(), err); err != nil {
		return err
	}
	settle(ids, time.Now())
	s.settled()
	return nil
}

// current returns the lease that id may settle. Without exactly-once delivery,
// the ID of any delivery since the last seek will do.
func (s *Subscription) current(id ackID, now time.Time) (lease, bool) {
	l := s.pulls.leases[id.seq]
	if s.Settings().GetEnableExactlyOnceDelivery() && (id.delivery != l.delivery || now.After(l.expires)) {
		return l, false
	}
	return l, l.stream != nil && id.delivery > s.pulls.voidThrough
}

// ackedBy reports whether id is, as far as is known, the one that acked its message.
func (s *Subscription) ackedBy(id ackID) bool {
	winner, known := s.pulls.winners[id.seq]
	return id.delivery > s.pulls.voidThrough && s.backlog.next(id.seq) != id.seq && (!known || winner == id.delivery)
}

// ack reports false, and does nothing, if inOrder is required and an earlier
// message of the key is unacked.
func (s *Subscription) ack(seq uint64, l lease, inOrder bool) bool {
	p, b := &s.pulls, &s.backlog
	k := b.keyOf(l.ticket)
	early := k != nil && k.head() != seq
	if early && inOrder {
		return false
	}
	l.free()
	if early { // not final yet: if an earlier message of the key fails, this one returns too
		l.acked = true
		p.leases[seq] = l
		return true
	}
	if _, redelivered := b.failures[seq]; redelivered && inOrder {
		p.noteWinner(seq, l.delivery)
	}
	delete(p.leases, seq)
	b.remove(seq)
	s.advance(k)
	return true
}

// advance makes final the acks that were waiting for earlier messages of k, which may be nil.
func (s *Subscription) advance(k *keyQueue) {
	if k == nil {
		return
	}
	s.backlog.reschedule(k)
	for k.out > 0 && s.pulls.leases[k.head()].acked {
		delete(s.pulls.leases, k.head())
		s.backlog.remove(k.head())
		s.backlog.reschedule(k)
	}
}

// nack spends an attempt of each message. Later messages of its key return with it, and spend none.
func (s *Subscription) nack(seqs []uint64, cause deadletter.Cause, now time.Time) {
	p, b, settings := &s.pulls, &s.backlog, s.Settings()
	policy := rules.RetryBackoff(settings.GetRetryPolicy())
	maxAttempts := int(settings.GetDeadLetterPolicy().GetMaxDeliveryAttempts())
	slices.Sort(seqs)
	var returning []uint64
	for _, seq := range slices.Compact(seqs) {
		l := p.leases[seq]
		p.stats.Nacked++
		attempt := b.failures[seq].count + 1
		wait := policy.Delay(attempt)
		if cause.Transform { // no client paces these failures
			wait = max(wait, rules.PushBackoff.Delay(attempt))
		}
		b.fail(seq, 1, l.ticket.Key != "", now, wait)
		if maxAttempts > 0 && attempt >= maxAttempts {
			l.free()
			p.leases[seq] = l
			s.queueLetter(letter{seq: seq, ticket: l.ticket, attempts: attempt, cause: cause})
		} else {
			returning = append(returning, seq)
		}
	}
	for _, seq := range returning {
		s.takeBack(seq)
	}
}
