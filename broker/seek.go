package broker

import (
	"cmp"
	"math"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/rules/relation"
)

// SeekToTime makes the messages published before t acked, and the retained ones from t on unacked.
func (s *Subscription) SeekToTime(t time.Time) error {
	s.broker.writing.Lock() // no segment goes meanwhile
	defer s.broker.writing.Unlock()
	to, err := s.backlogAt(t)
	if err != nil {
		return readError(err)
	}
	return s.seek(to)
}

// Purge acks the messages published before t, and returns how many that is. With dryRun it only counts.
func (s *Subscription) Purge(t time.Time, dryRun bool) (uint64, error) {
	s.broker.writing.Lock()
	defer s.broker.writing.Unlock()
	first, err := s.topic.log.SeqAt(t)
	if err != nil {
		return 0, readError(err)
	}
	return s.seekIfItMatters(dryRun, func(current unacked) unacked {
		return unacked{current.between(first, current.horizon), max(first, current.horizon)}
	})
}

// Replay is like Purge, but makes the retained messages from t on unacked. Unlike
// a seek, it keeps the older ones that are waiting.
func (s *Subscription) Replay(t time.Time, dryRun bool) (uint64, error) {
	s.broker.writing.Lock()
	defer s.broker.writing.Unlock()
	at, err := s.backlogAt(t)
	if err != nil {
		return 0, readError(err)
	}
	return s.seekIfItMatters(dryRun, func(current unacked) unacked {
		to := at(unacked{current.set.Clone(), current.horizon})
		to.set.Or(current.set)
		return to
	})
}

// seekIfItMatters takes the lock, and returns how many messages the seek acks or brings back.
func (s *Subscription) seekIfItMatters(dryRun bool, replace func(unacked) unacked) (uint64, error) {
	s.mu.Lock()
	s.backlog.extendTo(s.topic.log.End())
	to, err := replace(s.backlog.unacked), s.usable()
	end := s.backlog.horizon
	changed := roaring64.Xor(to.between(0, end), s.backlog.set).GetCardinality()
	s.mu.Unlock()
	if err != nil || dryRun || changed == 0 {
		return changed, err
	}
	return changed, s.seek(replace)
}

// backlogAt returns what a seek to t makes of a backlog. That needs the lock, and changes nothing.
func (s *Subscription) backlogAt(t time.Time) (func(unacked) unacked, error) {
	now, log := time.Now(), s.topic.log
	first, err := log.SeqAt(t)
	byTopic, topicErr := s.topic.retainsFrom(now)
	own, ownErr := s.retainsFrom(now)
	if err := cmp.Or(err, topicErr, ownErr); err != nil {
		return nil, err
	}
	return func(current unacked) unacked {
		current.extendTo(log.End())
		end := current.horizon
		// Other acked messages may still be on disk, but only by the chance of sharing a segment.
		retained := s.replayable.between(own, end)
		retained.AddRange(byTopic, end)
		stored := roaring64.New()
		for _, span := range log.Spans() {
			stored.AddRange(span.First, span.End)
		}
		retained.And(stored)
		retained.Or(current.between(first, end))
		return unacked{(&unacked{retained, end}).between(first, end), end}
	}, nil
}

// retainsFrom is the first message that the topic's retention covers.
func (t *topic) retainsFrom(now time.Time) (uint64, error) {
	keep := t.settings.Load().GetMessageRetentionDuration()
	if keep == nil {
		return t.log.End(), nil
	}
	first, err := t.log.SeqAt(now.Add(-keep.AsDuration()))
	return max(first, t.retainedFrom), err
}

// retainsFrom is the first message that is young enough for s to keep although it is acked.
func (s *Subscription) retainsFrom(now time.Time) (uint64, error) {
	if !s.Settings().GetRetainAckedMessages() {
		return math.MaxUint64, nil
	}
	return s.topic.log.SeqAt(now.Add(-s.Settings().GetMessageRetentionDuration().AsDuration()))
}

// narrowReplayable takes the lock. It forgets the acked messages that the present
// settings do not retain, so that the next ones cannot bring them back.
func (s *Subscription) narrowReplayable(now time.Time) error {
	from, err := s.retainsFrom(now)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	end := s.backlog.horizon
	s.replayable = unacked{s.replayable.between(from, end), end}
	s.replayable.set.Or(s.backlog.set)
	s.backlog.edits.progress++
	return nil
}

// SeekToSnapshot makes unacked exactly what the snapshot holds.
func (s *Subscription) SeekToSnapshot(name string) error {
	s.broker.writing.Lock()
	defer s.broker.writing.Unlock()
	n := s.broker.snapshots[name]
	if n == nil {
		return relation.NotFound("snapshot", name)
	}
	if n.topic != s.topic {
		return status.Errorf(codes.FailedPrecondition, "%s is a snapshot of another topic than that of %s", name, s.name)
	}
	return s.seek(func(unacked) unacked { return unacked{n.unacked.set.Clone(), n.unacked.horizon} })
}

// seek takes the lock. It replaces the backlog, which ends every lease and
// forgets attempts and delays, and returns once that is durable.
func (s *Subscription) seek(replace func(unacked) unacked) error {
	s.mu.Lock()
	err := s.usable()
	if err == nil {
		s.restart(replace)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	s.broker.changes.Send()
	return s.broker.checkpoint(nil)
}

func (s *Subscription) restart(replace func(unacked) unacked) {
	s.narrowIntents(replace)
	from := replace(s.backlog.unacked)
	for seq := range s.pulls.leases {
		s.pulls.drop(seq)
	}
	s.pulls.voidThrough = s.pulls.lastDelivery
	s.backlog.reset(from)
	s.replayable.extendTo(from.horizon)
	s.replayable.set.Or(from.between(0, s.replayable.horizon))
	s.active = time.Now()
	s.settled()
}

// Detach drops the backlog and cuts the subscription off from its topic for good.
func (s *Subscription) Detach() error {
	s.broker.writing.Lock()
	defer s.broker.writing.Unlock()
	if err := s.checkUsable(); err != nil {
		return err
	}
	settings, origin := proto.CloneOf(s.Settings()), s.Origin()
	settings.Detached = true
	return s.broker.change(func() {
		s.apply(settings, origin)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.restart(func(current unacked) unacked { return unacked{roaring64.New(), current.horizon} })
	}, s.settingsWrite(settings, origin))
}
