package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/relation"
)

// headerRoom is what our headers may take of the server's max_payload.
const headerRoom = 192

// maxUnconfirmedBytes makes publishes wait here for a slow server. In its queue they
// would outlast confirmTimeout, be stored all the same, and be sent again by their clients.
const maxUnconfirmedBytes = 16 << 20

// Publish returns the messages' IDs once all are stored. They must have the
// same ordering key, except that an empty message only takes an ID. Its errors
// are gRPC statuses.
func (b *Broker) Publish(ctx context.Context, topic string, msgs []message.Message) ([]uint64, error) {
	t, err := b.topic(ctx, topic)
	if err != nil {
		return nil, err
	}
	ids, err := b.publish(ctx, t, msgs)
	if errors.Is(err, js.ErrNoStreamResponse) && b.Refresh(ctx) == nil { // another replica may have deleted the topic
		now := b.view.Load().topics[topic]
		if now == nil {
			return nil, relation.NotFound("topic", topic)
		} else if now.stream != t.stream {
			ids, err = b.publish(ctx, now, msgs)
		}
	}
	if _, isStatus := status.FromError(err); !isStatus {
		err = b.publishStatus(ctx, topic, err)
	}
	return ids, err
}

// standsForForeign reports whether a topic's subscriptions all read other streams.
func (t *topic) standsForForeign() bool {
	return !t.hasStream() || len(t.subscriptions) > 0 && !slices.ContainsFunc(t.subscriptions, func(s *Subscription) bool { return !s.record.Feed.Foreign })
}

func (b *Broker) publish(ctx context.Context, t *topic, msgs []message.Message) ([]uint64, error) {
	if t.standsForForeign() {
		return nil, status.Errorf(codes.FailedPrecondition, "the subscriptions of topic %s read an existing NATS stream; publish to that stream's subjects instead", t.settings.GetName())
	}
	var key string
	if i := slices.IndexFunc(msgs, func(m message.Message) bool { return m.OrderingKey != "" }); i >= 0 {
		key = msgs[i].OrderingKey
	}
	size := 0
	for i := range msgs {
		size += encodedSize(&msgs[i])
	}
	weight := int64(min(size, maxUnconfirmedBytes))
	if err := b.unconfirmed.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	defer b.unconfirmed.Release(weight)
	out, room := make([]nats.Msg, len(msgs)), recycle.Get(size)
	defer recycle.Put(room) // the connection copies what it sends
	for i := range msgs {
		n := encodedSize(&msgs[i])
		out[i], room = encode(t.stream, key, &msgs[i], room[:n]), room[n:]
		if err := b.checkSize(&out[i]); err != nil {
			return nil, status.Errorf(codes.InvalidArgument, "messages[%d]: %v", i, err)
		}
	}
	var ids []uint64
	var err error
	if key != "" && len(out) > 1 {
		ids, err = b.storeBatch(ctx, out)
	} else {
		ids, err = b.store(ctx, out)
	}
	if err != nil {
		return nil, err
	}
	for i, seq := range ids {
		ids[i] = t.Numbering.id(seq)
	}
	return ids, nil
}

func (b *Broker) checkSize(msg *nats.Msg) error {
	if size, limit := int64(len(msg.Data)+headerRoom), b.conn.MaxPayload(); size > limit {
		return fmt.Errorf("the message takes %d bytes, and the NATS server's max_payload is %d; raise that setting (11MB carries any message)", size, limit)
	}
	return nil
}

func (b *Broker) publishStatus(ctx context.Context, topic string, err error) error {
	switch code := serverCode(err); {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case code == codeStoreFailed && strings.Contains(err.Error(), "maximum"), code == codeAccountFull, code == codeServerFull:
		return status.Errorf(codes.ResourceExhausted, "topic %s is full (%v); let its subscriptions catch up, shorten its retention, or raise SIDEPOST_MAX_DISK_BYTES or the server's storage limit", topic, err)
	case code == codeTooLarge:
		return status.Errorf(codes.InvalidArgument, "topic %s: %v; raise its stream's max_msg_size", topic, err)
	case code == codeBatchTooLarge:
		return status.Errorf(codes.InvalidArgument, "topic %s: the request has more messages with an ordering key than the NATS server stores at once (%v); "+
			"raise its jetstream.limits.batch.max_msgs to 1000, or publish fewer in a request", topic, err)
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		err = nats.ErrDisconnected
	}
	if lost := b.lost.Load(); lost != nil {
		err = lost
	}
	return status.Errorf(codes.Unavailable, "JetStream did not confirm the publish to %s: %v", topic, err)
}
