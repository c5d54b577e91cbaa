package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
)

// A partition is one consumer of an ordered subscription, while this replica owns it.
//
// It takes messages only from an unbroken run of deliveries that began with a
// reset, so it meets them in stream order. A message up to through that it
// neither holds nor has inherited has therefore been acked.
type partition struct {
	consumer   string
	revision   uint64    // of its key in the owners bucket
	renewed    time.Time // when the last successful renewal of that key was sent
	passedOver bool      // some of its keys have lost their place among the ready
	leaving    bool      // it is being handed over, and starts nothing new

	puller     *puller
	reconnects uint64 // the connection's count at the last tick
	delivered  uint64 // the consumer's count since the reset

	created   time.Time      // when the consumer was; zero until the last owner's progress has been read
	changed   bool           // acks or failures since progress was saved
	through   uint64         // the highest stream sequence seen
	inherited map[uint64]int // unacked by the last owner and not seen yet, with their failures
	entries   map[uint64]*entry
	keys      map[string]*keyQueue
	out       int // entries on lease
	acked     int // since the last tick
	slow      bool
}

// ownerMargin is how long before its lease ends a replica stops using a
// partition. It leaves the proxy time to cancel what it is sending.
const ownerMargin = 4 * time.Second

func (p *partition) owned(now time.Time) bool   { return now.Sub(p.renewed) < ownerTTL-ownerMargin }
func (p *partition) sending(now time.Time) bool { return !p.leaving && p.owned(now) }

func (o *ordered) accept(p *partition, msg *nats.Msg, meta *nats.MsgMetadata) {
	p.delivered++
	if meta.Sequence.Consumer != p.delivered {
		p.puller.fail(errors.New("deliveries were lost on the way"))
		return
	}
	seq := meta.Sequence.Stream
	failures, inherited := p.inherited[seq]
	switch e := p.entries[seq]; {
	case e != nil:
		e.reply = msg.Reply
	case seq <= p.through && !inherited:
		_ = o.reply(msg.Reply, replyAck) // else it comes again
	default:
		delete(p.inherited, seq)
		if seq > p.through {
			p.through = seq
			clear(p.inherited) // the stream no longer has them
		}
		o.add(p, msg, meta, failures)
	}
}

// restart makes the consumer replay, in order, from its ack floor.
func (o *ordered) restart(ctx context.Context, number int, p *partition) (err error) {
	var at position
	var saved progress
	inherits := p.created.IsZero()
	o.unlocked(func() {
		if at, err = o.broker.position(ctx, o.feed, number); err == nil && inherits {
			saved, err = o.broker.readProgress(ctx, p.consumer, at.created)
		}
		if err == nil {
			_, err = o.broker.js.ResetConsumerToSequence(ctx, o.feed.Stream, p.consumer, at.floor)
		}
	})
	if err != nil {
		return fmt.Errorf("reset consumer %s: %w", p.consumer, err)
	}
	if inherits {
		p.created, p.through = at.created, saved.Through
		for seq := range roaring64.Values(saved.unacked) {
			p.inherited[seq] = saved.Failures[seq]
		}
	}
	p.delivered = 0
	p.puller, err = o.newPuller(p.consumer, func(msg *nats.Msg, meta *nats.MsgMetadata) { o.accept(p, msg, meta) })
	return err
}

// progress is what an owner leaves for the next. An ack is never undone, so an
// old record is still true: it only makes more messages repeat.
type progress struct {
	// Consumer tells this consumer from an earlier one of its name, whose numbers meant other messages.
	Consumer time.Time      `json:"consumerCreated"`
	Through  uint64         `json:"through"`
	Unacked  []byte         `json:"unacked"` // a portable 64-bit Roaring bitmap
	Failures map[uint64]int `json:"failures,omitempty"`

	unacked *roaring64.Bitmap
}

// readProgress returns none without a usable record. Then everything above the ack floor repeats.
func (b *Broker) readProgress(ctx context.Context, consumer string, created time.Time) (progress, error) {
	none, saved := progress{unacked: roaring64.New()}, progress{unacked: roaring64.New()}
	found, err := b.get(ctx, "KV_"+progressBucket, getRequest{Sequence: 1, Subject: keySubject(progressBucket, consumer)})
	if errors.Is(err, js.ErrMsgNotFound) {
		return none, nil
	} else if err != nil {
		return none, fmt.Errorf("read its progress: %w", err)
	}
	if json.Unmarshal(found.Data, &saved) != nil || saved.unacked.UnmarshalBinary(saved.Unacked) != nil || !saved.Consumer.Equal(created) {
		return none, nil
	}
	return saved, nil
}

func (o *ordered) saveProgress(ctx context.Context, p *partition) error {
	if !p.changed {
		return nil
	}
	failures := maps.Clone(p.inherited)
	for seq, e := range p.entries {
		failures[seq] = e.failures
	}
	unacked, err := roaring64.BitmapOf(slices.Sorted(maps.Keys(failures))...).ToBytes()
	if err != nil {
		return err
	}
	maps.DeleteFunc(failures, func(_ uint64, count int) bool { return count == 0 })
	value, err := json.Marshal(progress{Consumer: p.created, Through: p.through, Unacked: unacked, Failures: failures})
	if err != nil {
		return err
	}
	p.changed = false
	o.unlocked(func() { _, err = o.progress.Put(ctx, p.consumer, value) })
	p.changed = p.changed || err != nil
	return err
}

// forget drops a partition that is no longer ours, and voids its leases.
func (o *ordered) forget(number int, p *partition) {
	delete(o.partitions, number)
	p.leaving = true
	if p.puller != nil {
		p.puller.close()
	}
	for _, e := range p.entries {
		o.dropPayload(e)
		delete(o.out, e.index)
	}
}
