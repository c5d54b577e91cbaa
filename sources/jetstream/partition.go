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
	consumer   consumer
	revision   uint64    // of its key in the owners bucket
	renewed    time.Time // when the last successful renewal of that key was sent
	passedOver bool      // some of its keys have lost their place among the ready
	leaving    bool      // it is being handed over, and starts nothing new

	puller    *puller
	delivered uint64 // the consumer's count since the reset

	loaded    bool           // the last owner's progress has been read
	changed   bool           // acks or failures since progress was saved
	through   uint64         // the highest stream sequence seen
	inherited map[uint64]int // unacked by the last owner and not seen yet, with their failures
	entries   map[uint64]*entry
	keys      map[string]*keyQueue
	out       int // entries on lease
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
func (o *ordered) restart(ctx context.Context, p *partition) (err error) {
	if !p.loaded {
		if err := o.loadProgress(ctx, p); err != nil {
			return err
		}
	}
	o.unlocked(func() {
		var c js.Consumer
		if c, err = o.broker.js.Consumer(ctx, o.feed.stream, p.consumer.name); err == nil {
			// After a leader change, a consumer with no ack yet has a floor before its start.
			from := max(c.CachedInfo().AckFloor.Stream+1, p.consumer.start)
			_, err = o.broker.js.ResetConsumerToSequence(ctx, o.feed.stream, p.consumer.name, from)
		}
	})
	if err != nil {
		return fmt.Errorf("reset consumer %s: %w", p.consumer.name, err)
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
}

func (o *ordered) loadProgress(ctx context.Context, p *partition) (err error) {
	var stored js.KeyValueEntry
	o.unlocked(func() { stored, err = o.broker.progress.Get(ctx, p.consumer.name) })
	if errors.Is(err, js.ErrKeyNotFound) {
		p.loaded = true
		return nil
	} else if err != nil {
		return fmt.Errorf("read the progress of consumer %s: %w", p.consumer.name, err)
	}
	var saved progress
	unacked := roaring64.New()
	// Without a usable record, everything above the ack floor repeats.
	if json.Unmarshal(stored.Value(), &saved) == nil && unacked.UnmarshalBinary(saved.Unacked) == nil && saved.Consumer.Equal(p.consumer.created) {
		p.through = saved.Through
		for seq := range roaring64.Values(unacked) {
			p.inherited[seq] = saved.Failures[seq]
		}
	}
	p.loaded = true
	return nil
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
	value, err := json.Marshal(progress{p.consumer.created, p.through, unacked, failures})
	if err != nil {
		return err
	}
	p.changed = false
	o.unlocked(func() { _, err = o.broker.progress.Put(ctx, p.consumer.name, value) })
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
