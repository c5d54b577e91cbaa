package broker

import (
	"errors"
	"time"

	"github.com/sidepost/sidepost/rules/resource"
)

const sweepInterval = 10 * time.Second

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
		t.swept, t.quiet, t.sweptEnd = true, end == t.sweptEnd, end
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
	if err := b.store(write{topicsBucket, t.id, nil}, write{manifestsBucket, t.id, nil}, write{amendmentsBucket, t.id, nil}, write{numberingsBucket, t.id, nil}); err != nil {
		return err
	}
	delete(b.logs, t.id)
	return nil
}

// retention is how long s keeps an unacked message.
func (s *Subscription) retention() time.Duration {
	return max(s.Settings().GetMessageRetentionDuration().AsDuration(), s.topic.settings.Load().GetMessageRetentionDuration().AsDuration())
}

// dropExpired takes the lock, and gives up the messages that are past retention.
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
	if s.backlog.dropBefore(first, s.intended()) {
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
		s.waiters.wakeAll()
		s.broker.opts.Log.Warn("unacked messages dropped at the end of their retention", "subscription", s.name, "messages", dropped)
	}
	return nil
}

// expired takes the lock, and reports whether s has been idle for its whole expiration period.
func (s *Subscription) expired(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams > 0 || s.Paused() {
		s.active = now
	}
	ttl := s.Settings().GetExpirationPolicy().GetTtl()
	return ttl != nil && now.Sub(s.active) >= ttl.AsDuration()
}

func (b *Broker) removeLog(id uint64) error {
	if err := b.opts.FS.Remove(b.logDir(id)); err != nil {
		return err
	}
	return b.opts.FS.SyncDir(b.topicsDir())
}
