package jetstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// Backlog returns how many of a declared subscription's messages no replica has
// acked, and when the oldest of them was published.
func (b *Broker) Backlog(ctx context.Context, subscription string) (count uint64, oldest time.Time, err error) {
	f := b.feeds[subscription]
	stream, err := b.js.Stream(ctx, f.stream)
	if err != nil {
		return 0, oldest, err
	}
	list := stream.ListConsumers(ctx)
	for info := range list.Info() {
		i := slices.IndexFunc(f.consumers, func(c consumer) bool { return c.name == info.Name })
		unacked := info.NumPending + uint64(info.NumAckPending)
		if i < 0 || unacked == 0 {
			continue
		}
		count += unacked
		from := max(info.AckFloor.Stream+1, f.consumers[i].start)
		_, first, getErr := b.get(ctx, f.stream, getRequest{from, cmp.Or(info.Config.FilterSubject, ">")})
		switch {
		case errors.Is(getErr, js.ErrMsgNotFound): // it was acked meanwhile
		case getErr != nil:
			err = cmp.Or(err, getErr)
		case oldest.IsZero() || first.Before(oldest):
			oldest = first
		}
	}
	return count, oldest, cmp.Or(err, list.Err())
}
