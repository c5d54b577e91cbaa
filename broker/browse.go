package broker

import (
	"math"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/sidepost/sidepost/message"
)

// A Browser goes once through the messages that were unacked when it began,
// oldest first, whether or not they are on lease. It takes none of them.
type Browser struct {
	s         *Subscription
	next, end uint64
}

// Browse starts at a position that an earlier Browser has shown, or at zero.
func (s *Subscription) Browse(from uint64) *Browser {
	return &Browser{s: s, next: from, end: s.topic.log.End()}
}

// Next shows visit some more messages, until it returns false, and reports
// whether any are left. A message is valid only during the call, which must not
// use the broker. Its Attempt is that of its current or next delivery.
func (r *Browser) Next(visit func(m *message.Message, position uint64) bool) (more bool, err error) {
	s, b := r.s, &r.s.backlog
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return false, err
	}
	reader, cutoff := s.topic.log.Reader(), time.Now().Add(-s.retention())
	defer reader.Close()
	var decoder message.Decoder
	var m message.Message
	for seq, budget := b.next(r.next), passBytes; seq < r.end && budget > 0; seq = b.next(r.next) {
		record, err := reader.Read(seq, int(min(r.end-seq-1, math.MaxInt32)))
		if err == nil {
			err = decoder.Decode(record.Body, &m)
		}
		if err != nil {
			return false, readError(err)
		}
		r.next, budget = seq+1, budget-max(len(record.Body), recordCost)
		s.topic.stamp(&m, record)
		m.Attempt = b.failures[seq].count + 1
		if len(record.Body) > 0 && !record.Time.Before(cutoff) && s.filter.Match(m.Attributes) && !visit(&m, seq) {
			break
		}
	}
	return b.next(r.next) < r.end, nil
}

// Remove acks messages by position, whoever has them on lease.
func (r *Browser) Remove(positions []uint64) error {
	s := r.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return err
	}
	s.backlog.extendTo(r.end)
	s.ackAll(roaring64.BitmapOf(positions...))
	s.settled()
	return nil
}

// Close returns once the removals are durable.
func (r *Browser) Close() error { return r.s.broker.Sync() }
