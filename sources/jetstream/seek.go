package jetstream

import (
	"errors"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// A target is the two stream sequences that decide where a seek starts a consumer.
type target struct {
	at       uint64 // the first message from the time on
	retained uint64 // the first of those that the topic keeps although they are acked
}

// SeekToTime makes the messages published before t acked, and the retained ones from t on unacked.
func (s *Subscription) SeekToTime(t time.Time) error {
	_, err := s.seek(t, true, false, func(floor uint64, to target) uint64 { return min(max(floor, to.at), to.retained) })
	return err
}

// Purge acks the messages published before t, and returns at most how many that is. With dryRun it only counts.
func (s *Subscription) Purge(t time.Time, dryRun bool) (uint64, error) {
	return s.seek(t, false, dryRun, func(floor uint64, to target) uint64 { return max(floor, to.at) })
}

// Replay is like Purge, but makes the retained messages from t on unacked. Unlike
// a seek, it keeps the older ones that are waiting.
func (s *Subscription) Replay(t time.Time, dryRun bool) (uint64, error) {
	return s.seek(t, true, dryRun, func(floor uint64, to target) uint64 { return min(floor, to.retained) })
}

// seek gives the subscription a new feed, since a consumer cannot go back beyond
// its start. That ends every lease, and forgets attempts and delays. A consumer
// begins at one place, so later messages that the stream still has return even if acked.
func (s *Subscription) seek(t time.Time, replays, dryRun bool, start func(floor uint64, to target) uint64) (affected uint64, err error) {
	b, draft := s.broker, &draft{}
	defer draft.discardIfUnused()
	err = b.reviseAttached(s.name(), func(c *change, s *Subscription) error {
		planned := s.record.Feed
		to, err := c.targetAt(s, t)
		if err != nil {
			return err
		}
		positions, err := b.positions(c.ctx, &planned)
		if err != nil {
			return racedIf(err, js.ErrConsumerNotFound)
		}
		planned.Starts = make([]uint64, len(positions))
		counts := make([]uint64, len(positions))
		err = planned.each(func(i int) (err error) {
			planned.Starts[i] = start(positions[i].floor, to)
			counts[i], err = c.affected(&planned, i, positions[i], replays && to.retained <= max(positions[i].delivered, positions[i].floor-1))
			return err
		})
		affected = 0
		for _, n := range counts {
			affected += n
		}
		if err != nil || dryRun || affected == 0 {
			return err
		}
		return draft.commit(c, s.record, planned)
	})
	return affected, err
}

func (c *change) targetAt(s *Subscription, t time.Time) (to target, err error) {
	name := s.record.Feed.Stream
	stream, err := c.broker.js.Stream(c.ctx, name)
	if err != nil {
		return to, err
	}
	end := stream.CachedInfo().State.LastSeq + 1
	firstFrom := func(t time.Time) (uint64, error) {
		if t.After(time.Now().AddDate(1, 0, 0)) { // the server counts nanoseconds, in 64 bits
			return end, nil
		} else if t.Unix() <= 0 {
			return 1, nil
		}
		first, err := c.broker.get(c.ctx, name, getRequest{From: t, Subject: ">"})
		if errors.Is(err, js.ErrMsgNotFound) {
			return end, nil
		}
		return first.sequence, err
	}
	if to.at, err = firstFrom(t); err != nil || s.topic.retention() == 0 || s.record.Feed.Foreign {
		return target{to.at, max(to.at, end)}, err
	}
	to.retained, err = firstFrom(time.Now().Add(-s.topic.retention()))
	return target{to.at, max(to.at, to.retained)}, err
}

// affected returns how many messages consumer i loses by beginning at its planned
// start and, if the stream may have acked ones to give back, how many it gains.
func (c *change) affected(planned *feed, i int, now position, replays bool) (uint64, error) {
	count := func(from uint64) (uint64, error) {
		return c.broker.count(c.ctx, planned.Stream, planned.subject(i), from)
	}
	start := planned.Starts[i]
	if !replays && (start <= now.floor || now.unacked == 0) {
		return 0, nil
	}
	after, err := count(start)
	var lost, gained uint64
	if err == nil && start > now.floor {
		before := now.unacked // which is exact if nothing after the start was sent
		if start <= now.delivered {
			before, err = count(now.floor)
		}
		lost = min(before-min(after, before), now.unacked)
	}
	if replays {
		gained = after - min(after, now.unacked-lost)
	}
	return lost + gained, err
}
