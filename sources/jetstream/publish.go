package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/deadletter"
	"github.com/sidepost/sidepost/message"
)

const (
	// confirmTimeout is how long the server may be silent about a publish.
	confirmTimeout = 5 * time.Second
	// headerRoom is what our headers may take of the server's max_payload.
	headerRoom = 192
)

// Publish returns the messages' IDs once all are stored. They must have the
// same ordering key, except that an empty message only takes an ID. Its errors
// are gRPC statuses.
func (b *Broker) Publish(ctx context.Context, topic string, msgs []message.Message) ([]uint64, error) {
	stream, declared := b.streams[topic]
	if !declared {
		return nil, status.Errorf(codes.NotFound, "topic %s is not declared", topic)
	} else if stream == "" {
		return nil, status.Errorf(codes.FailedPrecondition, "the subscriptions of topic %s read an existing NATS stream; publish to that stream's subjects instead", topic)
	}
	var key string
	if i := slices.IndexFunc(msgs, func(m message.Message) bool { return m.OrderingKey != "" }); i >= 0 {
		key = msgs[i].OrderingKey
	}
	out := make([]nats.Msg, len(msgs))
	for i := range msgs {
		out[i] = encode(stream, key, &msgs[i])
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
		return nil, publishStatus(ctx, topic, err)
	}
	return ids, nil
}

// forward stores dead letters, unless nothing would keep them.
func (b *Broker) forward(ctx context.Context, topic string, letters []message.Message) error {
	name := natsName(topic)
	stream, err := b.js.Stream(ctx, name)
	if err != nil {
		return fmt.Errorf("look up the stream of topic %s: %w", topic, err)
	}
	if stream.CachedInfo().State.Consumers == 0 {
		return fmt.Errorf("topic %s has no subscription, so it would discard dead letters; declare one", topic)
	}
	out := make([]nats.Msg, len(letters))
	for i, letter := range letters {
		if out[i] = encode(name, letter.OrderingKey, &letter); b.checkSize(&out[i]) != nil {
			// What was added to the message yields to the message.
			letter.Attributes = slices.DeleteFunc(slices.Clone(letter.Attributes), func(a message.Attribute) bool {
				return strings.HasPrefix(a.Key, deadletter.Prefix)
			})
			out[i] = encode(name, letter.OrderingKey, &letter)
		}
		if err := b.checkSize(&out[i]); err != nil {
			return fmt.Errorf("forward to %s: %w", topic, err)
		}
	}
	if _, err := b.store(ctx, out); err != nil {
		return errors.New(status.Convert(publishStatus(ctx, topic, err)).Message())
	}
	return nil
}

// markOnly is shared by messages, and never written.
var markOnly = nats.Header{formatHeader: {formatProto}}

func encode(stream, key string, m *message.Message) nats.Msg {
	partition := rand.IntN(partitions)
	if key != "" {
		partition = int(crc32.ChecksumIEEE([]byte(key)) % partitions)
	}
	body := make([]byte, 0, m.Size()+10*len(m.Attributes)+8)
	return nats.Msg{Subject: partitionSubject(stream, partition), Header: markOnly, Data: m.AppendContent(body)}
}

func (b *Broker) checkSize(msg *nats.Msg) error {
	if size, limit := int64(len(msg.Data)+headerRoom), b.conn.MaxPayload(); size > limit {
		return fmt.Errorf("the message takes %d bytes, and the NATS server's max_payload is %d; raise that setting (11MB carries any message)", size, limit)
	}
	return nil
}

func publishStatus(ctx context.Context, topic string, err error) error {
	switch code := serverCode(err); {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case code == codeStoreFailed && strings.Contains(err.Error(), "maximum"), code == codeAccountFull, code == codeServerFull:
		return status.Errorf(codes.ResourceExhausted, "topic %s is full (%v); let its subscriptions catch up, or raise SIDEPOST_MAX_DISK_BYTES or the server's storage limit", topic, err)
	case code == codeTooLarge:
		return status.Errorf(codes.InvalidArgument, "topic %s: %v; raise its stream's max_msg_size", topic, err)
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		err = nats.ErrDisconnected
	}
	return status.Errorf(codes.Unavailable, "JetStream did not confirm the publish to %s: %v", topic, err)
}

// store sends every message before it waits for any, and returns their sequences.
func (b *Broker) store(ctx context.Context, msgs []nats.Msg) ([]uint64, error) {
	inbox, answers, forget := b.replies.expect(len(msgs))
	defer forget()
	for i := range msgs {
		msgs[i].Reply = inbox + "." + strconv.Itoa(i)
		if err := b.conn.PublishMsg(&msgs[i]); err != nil {
			return nil, err
		}
	}
	sequences := make([]uint64, len(msgs))
	silence := time.NewTicker(confirmTimeout)
	defer silence.Stop()
	for left, leftAtTick := len(msgs), len(msgs); left > 0; {
		select {
		case answer := <-answers:
			i, err := strconv.Atoi(strings.TrimPrefix(answer.Subject, inbox+"."))
			if err != nil || i < 0 || i >= len(msgs) || sequences[i] != 0 {
				continue
			}
			if sequences[i], err = readConfirmation(answer); err != nil {
				return nil, err
			}
			left--
		case <-silence.C:
			if left == leftAtTick {
				return nil, nats.ErrTimeout
			}
			leftAtTick = left
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return sequences, nil
}

// storeBatch stores all of msgs or none, so that a lost leader leaves no gap in a key.
func (b *Broker) storeBatch(ctx context.Context, msgs []nats.Msg) ([]uint64, error) {
	deadline := time.Now().Add(confirmTimeout)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		last, err := b.commitBatch(ctx, msgs)
		if err == nil {
			sequences := make([]uint64, len(msgs))
			for i := range sequences {
				sequences[i] = last - uint64(len(msgs)-1-i)
			}
			return sequences, nil
		}
		// A stream has room for only so many open batches.
		if code := serverCode(err); code != codeBatchIncomplete && code != codeTooManyBatches || time.Now().After(deadline) {
			return nil, err
		}
		select {
		case <-time.After(pause + rand.N(pause)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// commitBatch returns the sequence of the last message, which alone is answered.
func (b *Broker) commitBatch(ctx context.Context, msgs []nats.Msg) (uint64, error) {
	position := make([]string, 1)
	header := nats.Header{
		formatHeader:          {formatProto},
		"Nats-Batch-Id":       {strings.TrimPrefix(nats.NewInbox(), nats.InboxPrefix)},
		"Nats-Batch-Sequence": position,
	}
	last := len(msgs) - 1
	for i := range last {
		position[0], msgs[i].Header = strconv.Itoa(i+1), header
		if err := b.conn.PublishMsg(&msgs[i]); err != nil {
			return 0, err
		}
	}
	position[0], msgs[last].Header = strconv.Itoa(len(msgs)), header
	header.Set("Nats-Batch-Commit", "1")
	sequences, err := b.store(ctx, msgs[last:])
	if err != nil {
		return 0, err
	}
	return sequences[0], nil
}

func readConfirmation(answer *nats.Msg) (uint64, error) {
	if len(answer.Data) == 0 { // the server's "no responders"
		return 0, js.ErrNoStreamResponse
	}
	var confirmation struct {
		Error    *js.APIError `json:"error"`
		Sequence uint64       `json:"seq"`
	}
	if err := json.Unmarshal(answer.Data, &confirmation); err == nil && confirmation.Error != nil {
		return 0, confirmation.Error
	} else if err != nil || confirmation.Sequence == 0 {
		return 0, js.ErrInvalidJSAck
	}
	return confirmation.Sequence, nil
}

// replies hands the server's answers to the requests that wait for them. The
// client's own asynchronous publish needs a timer per message to forget one
// that is never answered.
type replies struct {
	prefix  string
	last    atomic.Uint64
	waiting sync.Map // inbox to chan *nats.Msg
}

func listenForReplies(conn *nats.Conn) (*replies, error) {
	r := &replies{prefix: conn.NewInbox() + "."}
	_, err := conn.Subscribe(r.prefix+"*.*", func(answer *nats.Msg) {
		if answers, ok := r.waiting.Load(answer.Subject[:strings.LastIndexByte(answer.Subject, '.')]); ok {
			select {
			case answers.(chan *nats.Msg) <- answer:
			default:
			}
		}
	})
	return r, err
}

// expect makes room for n answers, to subjects one token below inbox.
func (r *replies) expect(n int) (inbox string, answers chan *nats.Msg, forget func()) {
	inbox, answers = r.prefix+strconv.FormatUint(r.last.Add(1), 36), make(chan *nats.Msg, n)
	r.waiting.Store(inbox, answers)
	return inbox, answers, func() { r.waiting.Delete(inbox) }
}
