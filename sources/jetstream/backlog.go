package jetstream

import (
	"cmp"
	"context"
	"errors"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// A position is how far one consumer has come.
type position struct {
	floor     uint64 // everything before it is acked
	delivered uint64 // the last sequence that it has sent
	pending   uint64 // sent and not acked
	unacked   uint64 // sent or not
	created   time.Time
}

// positions asks each consumer's leader, since a list leaves out those that have none.
func (b *Broker) positions(ctx context.Context, f *feed) ([]position, error) {
	all := make([]position, len(f.Starts))
	return all, f.each(func(i int) (err error) {
		all[i], err = b.position(ctx, f, i)
		return err
	})
}

func (b *Broker) position(ctx context.Context, f *feed, i int) (position, error) {
	c, err := b.js.Consumer(ctx, f.Stream, f.consumer(i))
	if err != nil {
		return position{}, err
	}
	info := c.CachedInfo()
	return position{
		// After a leader change, a consumer with no ack yet has a floor before its start.
		floor: max(info.AckFloor.Stream+1, f.Starts[i]), delivered: info.Delivered.Stream,
		pending: uint64(info.NumAckPending), unacked: info.NumPending + uint64(info.NumAckPending), created: info.Created,
	}, nil
}

// Backlog returns how many messages no replica has acked, and when the oldest of them was published.
func (s *Subscription) Backlog(ctx context.Context) (count uint64, oldest time.Time, err error) {
	f := &s.record.Feed
	positions, err := s.broker.positions(ctx, f)
	if err != nil {
		return 0, oldest, err
	}
	for i, p := range positions {
		if p.unacked == 0 {
			continue
		}
		count += p.unacked
		first, getErr := s.broker.get(ctx, f.Stream, getRequest{Sequence: p.floor, Subject: f.subject(i)})
		switch {
		case errors.Is(getErr, js.ErrMsgNotFound): // it was acked meanwhile
		case getErr != nil:
			err = cmp.Or(err, getErr)
		case oldest.IsZero() || first.time.Before(oldest):
			oldest = first.time
		}
	}
	return count, oldest, err
}

// readerIdle is after how long the server deletes a temporary consumer that was left behind.
const readerIdle = time.Minute

// newReader makes a temporary consumer that acks nothing. The caller deletes it.
func (b *Broker) newReader(ctx context.Context, stream, subject string, from uint64) (js.Consumer, error) {
	return b.js.CreateConsumer(ctx, stream, js.ConsumerConfig{
		DeliverPolicy: js.DeliverByStartSequencePolicy, OptStartSeq: from, FilterSubject: subject,
		AckPolicy: js.AckNonePolicy, MemoryStorage: true, InactiveThreshold: readerIdle,
	})
}

// count returns how many messages a stream has on a subject, from a sequence on.
func (b *Broker) count(ctx context.Context, stream, subject string, from uint64) (uint64, error) {
	reader, err := b.newReader(ctx, stream, subject, from)
	if err != nil {
		return 0, err
	}
	return reader.CachedInfo().NumPending, b.js.DeleteConsumer(ctx, stream, reader.CachedInfo().Name)
}
