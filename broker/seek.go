package broker

import (
	"math"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// SeekToTime makes the messages published before t acked, and the retained ones from t on unacked.
func (s *Subscription) SeekToTime(t time.Time) error {
	s.broker.writing.Lock() // no segment goes meanwhile
	defer s.broker.writing.Unlock()
	log := s.topic.log
	first, err := log.SeqAt(t)
	if err != nil {
		return readError(err)
	}
	replay, err := s.ackedKeptFrom(time.Now())
	if err != nil {
		return readError(err)
	}
	return s.seek(func(to unacked) unacked {
		to.extendTo(log.End())
		to.set.RemoveRange(min(to.next(0), first), first)
		for _, span := range log.Spans() {
			if from, end := max(span.First, first, replay), min(span.End, to.horizon); from < end {
				to.set.AddRange(from, end)
			}
		}
		return to
	})
}

// ackedKeptFrom is the first message that s can replay although it is acked.
// Older ones may still be on disk, but only by the chance of sharing a segment.
func (s *Subscription) ackedKeptFrom(now time.Time) (uint64, error) {
	from := uint64(math.MaxUint64)
	if keep := s.Topic().GetMessageRetentionDuration(); keep != nil { // it reaches back before s existed
		first, err := s.topic.log.SeqAt(now.Add(-keep.AsDuration()))
		if err != nil {
			return 0, err
		}
		from = first
	}
	if settings := s.Settings(); settings.GetRetainAckedMessages() {
		first, err := s.topic.log.SeqAt(now.Add(-settings.GetMessageRetentionDuration().AsDuration()))
		if err != nil {
			return 0, err
		}
		from = min(from, max(first, s.first))
	}
	return from, nil
}

// SeekToSnapshot makes unacked exactly what the snapshot holds.
func (s *Subscription) SeekToSnapshot(name string) error {
	s.broker.writing.Lock()
	defer s.broker.writing.Unlock()
	n := s.broker.snapshots[name]
	if n == nil {
		return notFound("snapshot", name)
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
		s.restart(replace(s.backlog.unacked))
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	s.broker.changes.Send()
	return s.broker.checkpoint(nil)
}

func (s *Subscription) restart(from unacked) {
	for seq := range s.pulls.leases {
		s.pulls.drop(seq)
	}
	s.pulls.voidThrough = s.pulls.lastDelivery
	s.backlog.reset(from)
	s.active = time.Now()
	s.settled()
}

// Detach drops the backlog and cuts the subscription off from its topic for good.
func (s *Subscription) Detach() error {
	s.broker.writing.Lock()
	defer s.broker.writing.Unlock()
	s.mu.Lock()
	err := s.usable()
	s.mu.Unlock()
	if err != nil {
		return err
	}
	settings, origin := proto.CloneOf(s.Settings()), s.Origin()
	settings.Detached = true
	return s.broker.change(func() {
		s.apply(settings, origin)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.restart(unacked{roaring64.New(), s.backlog.horizon})
	}, s.settingsWrite(settings, origin))
}
