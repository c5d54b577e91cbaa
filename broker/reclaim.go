package broker

import (
	"errors"
	"slices"
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/resource"
)

// segmentBytes keeps segments small enough that a capped folder frees space in steps.
func segmentBytes(maxBytes int64) int64 {
	if maxBytes == 0 {
		return seglog.DefaultSegmentBytes
	}
	return min(max(maxBytes/8, 4096), seglog.DefaultSegmentBytes)
}

// fittingSegmentBytes treats a small volume like a cap.
func (b *Broker) fittingSegmentBytes() int64 {
	space, err := b.opts.FS.Space(b.dir)
	if err != nil { // keepReserve reports it
		return b.opts.SegmentBytes
	}
	return min(b.opts.SegmentBytes, segmentBytes(space.Total))
}

// Bytes is the size of all logs.
func (b *Broker) Bytes() int64 { return b.bytes.Load() }

func (b *Broker) full() bool { return b.opts.MaxBytes > 0 && b.bytes.Load() >= b.opts.MaxBytes }

// recount brings t's share of the broker's size up to date.
func (b *Broker) recount(t *topic) {
	t.counting.Lock()
	defer t.counting.Unlock()
	size := t.log.Bytes() + t.leaving.Load()
	b.bytes.Add(size - t.counted)
	t.counted = size
}

// retire drops from t's log the segments that nothing can read again.
func (b *Broker) retire(t *topic, now time.Time) {
	if t.log.Bytes() == 0 {
		return
	}
	kept, err := t.keptFrom(now)
	if err != nil {
		b.opts.Log.Error("cannot reclaim disk", "topic", t.name(), "error", err)
		return
	}
	needed := func(span seglog.Span) bool {
		if span.End > kept {
			return true
		}
		for _, s := range t.subscriptions() {
			if s.needs(span) {
				return true
			}
		}
		return slices.ContainsFunc(t.snapshots, func(n *snapshot) bool { return n.unacked.next(span.First) < span.End })
	}
	if active := t.log.Active(); (t.quiet || b.full() || t.diskFull.Load()) && active.End > active.First && !needed(active) {
		if err := t.log.Seal(); err != nil {
			b.opts.Log.Error("cannot reclaim disk", "topic", t.name(), "error", err)
		}
	}
	t.quiet = false
	for _, segment := range t.log.Retire(needed) {
		t.retired = append(t.retired, segment)
		t.leaving.Add(segment.Bytes)
	}
}

// keptFrom is the first message that retention keeps even if it is acked.
func (t *topic) keptFrom(now time.Time) (uint64, error) {
	longest := t.settings.Load().GetMessageRetentionDuration().AsDuration()
	for _, s := range t.subscriptions() {
		if settings := s.Settings(); settings.GetRetainAckedMessages() && !settings.GetDetached() {
			longest = max(longest, settings.GetMessageRetentionDuration().AsDuration())
		}
	}
	if longest == 0 {
		return t.log.End(), nil
	}
	return t.log.SeqAt(now.Add(-longest))
}

func (s *Subscription) needs(span seglog.Span) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.Settings().GetDetached() && s.backlog.next(span.First) < span.End
}

func (b *Broker) removeRetired(t *topic) {
	if len(t.retired) == 0 {
		return
	}
	if err := t.log.Remove(t.retired); err != nil {
		b.opts.Log.Error("cannot reclaim disk", "topic", t.name(), "error", err)
		return
	}
	t.retired = nil
	t.leaving.Store(0)
	b.recount(t)
}

// sweep enforces what goes by the clock: retention and expiration.
func (b *Broker) sweep(now time.Time) {
	b.writing.Lock()
	defer b.writing.Unlock()
	for name, s := range b.subscriptions {
		if err := s.dropExpired(now); err != nil {
			b.opts.Log.Error("cannot apply retention", "subscription", name, "error", err)
		}
		if !s.expired(now) {
			continue
		}
		if err := b.deleteSubscription(s); err != nil {
			b.opts.Log.Error("cannot delete an expired subscription", "subscription", name, "error", err)
		} else {
			b.opts.Log.Warn("subscription deleted by its expiration policy", "subscription", name)
		}
	}
	for name, n := range b.snapshots {
		if now.Before(n.settings.GetExpireTime().AsTime()) {
			continue
		}
		if err := b.deleteSnapshot(name); err != nil {
			b.opts.Log.Error("cannot delete an expired snapshot", "snapshot", name, "error", err)
		}
	}
	for _, t := range b.logs {
		end := t.log.End()
		t.quiet, t.sweptEnd = end == t.sweptEnd, end
		if err := b.forgetIfUnused(t); err != nil {
			b.opts.Log.Error("cannot remove the log of a deleted topic", "error", err)
		}
	}
}

// forgetIfUnused removes what is left of a deleted topic once its last segment is gone.
func (b *Broker) forgetIfUnused(t *topic) error {
	if t.name() != resource.DeletedTopic || len(t.subscriptions())+len(t.snapshots) > 0 || t.log.Bytes() > 0 || len(t.retired) > 0 {
		return nil
	}
	// A folder without a topic would stop the next start. So the folder goes
	// first, and only once no late publish can make it again.
	if err := errors.Join(t.log.Close(), b.removeLog(t.id)); err != nil {
		return err
	}
	if err := b.store([]write{{topicsBucket, t.id, nil}, {manifestsBucket, t.id, nil}}); err != nil {
		return err
	}
	delete(b.logs, t.id)
	return nil
}

// retention is how long s keeps an unacked message.
func (s *Subscription) retention() time.Duration {
	return max(s.Settings().GetMessageRetentionDuration().AsDuration(), s.topic.settings.Load().GetMessageRetentionDuration().AsDuration())
}

// dropExpired takes the lock.
func (s *Subscription) dropExpired(now time.Time) error {
	first, err := s.topic.log.SeqAt(now.Add(-s.retention()))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Settings().GetDetached() {
		return nil
	}
	if s.backlog.dropBefore(first) {
		for seq := range s.pulls.leases {
			if seq < first {
				s.pulls.drop(seq)
			}
		}
		for _, k := range s.backlog.keys {
			s.advance(k)
		}
	}
	if dropped := s.backlog.expired - s.loggedExpired; dropped > 0 {
		s.loggedExpired = s.backlog.expired
		s.wake.all()
		s.broker.opts.Log.Warn("unacked messages dropped at the end of their retention", "subscription", s.name, "messages", dropped)
	}
	return nil
}

// expired takes the lock, and reports whether s has been idle for its whole expiration period.
func (s *Subscription) expired(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams > 0 {
		s.active = now
	}
	ttl := s.Settings().GetExpirationPolicy().GetTtl()
	return ttl != nil && now.Sub(s.active) >= ttl.AsDuration()
}
