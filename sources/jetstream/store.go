package jetstream

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/sidepost/sidepost/internal/backoff"
)

// confirmTimeout is how long the server may be silent about a publish.
const confirmTimeout = 5 * time.Second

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
	return awaitConfirmations(ctx, inbox, answers, len(msgs))
}

func awaitConfirmations(ctx context.Context, inbox string, answers <-chan *nats.Msg, n int) ([]uint64, error) {
	sequences := make([]uint64, n)
	silence := time.NewTicker(confirmTimeout)
	defer silence.Stop()
	for left, leftAtTick := n, n; left > 0; {
		select {
		case answer := <-answers:
			i, err := strconv.Atoi(strings.TrimPrefix(answer.Subject, inbox+"."))
			if err != nil || i < 0 || i >= n || sequences[i] != 0 {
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

var batchBackoff = backoff.Policy{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}

// maxUnconfirmedBatches does for batches what maxUnconfirmedBytes does for bytes. A stream
// of one copy syncs each batch to disk several times, so a few small ones can take seconds.
const maxUnconfirmedBatches = 8

// storeBatch stores all of msgs or none, so that a lost leader leaves no gap in a key.
func (b *Broker) storeBatch(ctx context.Context, msgs []nats.Msg) ([]uint64, error) {
	if err := b.batches.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer b.batches.Release(1)
	patience, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	// A stream has room for only so many open batches.
	noRoom := func(err error) bool {
		return serverCode(err) == codeBatchIncomplete || serverCode(err) == codeTooManyBatches
	}
	var last uint64
	err := batchBackoff.Retry(patience, noRoom, func() (err error) {
		last, err = b.commitBatch(ctx, msgs)
		return err
	})
	if err != nil {
		return nil, err
	}
	sequences := make([]uint64, len(msgs))
	for i := range sequences {
		sequences[i] = last - uint64(len(msgs)-1-i)
	}
	return sequences, nil
}

// commitBatch returns the sequence of the last message, which alone is answered.
func (b *Broker) commitBatch(ctx context.Context, msgs []nats.Msg) (uint64, error) {
	inbox, answers, forget := b.replies.expect(1)
	defer forget()
	if err := b.sendBatch(msgs, inbox+".0"); err != nil {
		return 0, err
	}
	sequences, err := awaitConfirmations(ctx, inbox, answers, 1)
	if err != nil {
		return 0, err
	}
	return sequences[0], nil
}

// sendBatch sends one batch at a time, so that a replica takes only one of the stream's places.
func (b *Broker) sendBatch(msgs []nats.Msg, reply string) error {
	b.batching.Lock()
	defer b.batching.Unlock()
	position := make([]string, 1)
	header := nats.Header{
		formatHeader:          {formatProto},
		"Nats-Batch-Id":       {strings.TrimPrefix(nats.NewInbox(), nats.InboxPrefix)},
		"Nats-Batch-Sequence": position,
	}
	for i := range msgs {
		position[0], msgs[i].Header = strconv.Itoa(i+1), header
		if i == len(msgs)-1 {
			msgs[i].Reply, header["Nats-Batch-Commit"] = reply, []string{"1"}
		}
		if err := b.conn.PublishMsg(&msgs[i]); err != nil {
			return err
		}
	}
	return nil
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
