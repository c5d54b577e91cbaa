package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
)

const (
	// DefaultAckWait is the length of a lease unless a declaration gives another.
	DefaultAckWait = 30 * time.Second
	// orderedAckWait is long because a partition's next owner resets its consumer rather than wait.
	orderedAckWait = 5 * time.Minute
	// metaSubscription is the key of a consumer's metadata that names its subscription.
	metaSubscription = "sidepost.subscription"
)

// A feed is the durable consumers of one subscription: one for each partition if
// that is ordered and reads its topic's stream, and otherwise one. A seek replaces it.
type feed struct {
	// Name begins the names of its consumers. No other feed ever has it.
	Name    string `json:"name"`
	Stream  string `json:"stream"`
	Foreign bool   `json:"foreign,omitzero"` // the stream is not ours, and its settings are never changed
	// Starts has each consumer's first stream sequence.
	Starts     []uint64  `json:"starts"`
	Numbering  numbering `json:"numbering"`
	AckSeconds int       `json:"ackSeconds"`
	// MaxBatch is the most messages that one request may ask for, or zero for any number.
	MaxBatch int `json:"maxBatch,omitzero"`
}

// consumer returns a consumer's name, which is also valid as a token of a key.
func (f *feed) consumer(i int) string { return f.Name + "_" + strconv.Itoa(i) }

// feedOf returns the name of a consumer's feed, or false if it is someone else's.
func feedOf(consumer string) (string, bool) {
	name, _, _ := strings.CutLast(consumer, "_")
	return name, strings.HasPrefix(name, namePrefix)
}

// subject returns what a consumer reads of the stream.
func (f *feed) subject(i int) string {
	if len(f.Starts) == 1 {
		return ">"
	}
	return partitionSubject(f.Stream, i)
}

func (f *feed) ackWait() time.Duration { return time.Duration(f.AckSeconds) * time.Second }

// each calls do for every consumer, several at a time.
func (f *feed) each(do func(i int) error) error {
	var all errgroup.Group
	all.SetLimit(8)
	for i := range f.Starts {
		all.Go(func() error { return do(i) })
	}
	return all.Wait()
}

func (want Declared) ackSeconds() int {
	if want.GetEnableMessageOrdering() {
		return int(orderedAckWait.Seconds())
	}
	return int(cmp.Or(want.AckWait, DefaultAckWait).Seconds())
}

// newFeed plans one that begins at the end of a topic's stream, or at the beginning of a foreign one.
func (c *change) newFeed(want Declared, t *topic) (f feed, err error) {
	f = feed{Stream: cmp.Or(want.Stream, t.stream), Foreign: want.Stream != "", Starts: []uint64{1}, AckSeconds: want.ackSeconds()}
	stream, err := c.broker.js.Stream(c.ctx, f.Stream)
	if errors.Is(err, js.ErrStreamNotFound) && f.Foreign {
		return f, fmt.Errorf("stream %s does not exist; create it, or correct SIDEPOST_NATS_STREAM or delivery.natsStream", f.Stream)
	} else if err != nil {
		return f, racedIf(err, js.ErrStreamNotFound)
	}
	if !f.Foreign {
		f.Starts[0] = stream.CachedInfo().State.LastSeq + 1
		if want.GetEnableMessageOrdering() {
			f.Starts = slices.Repeat(f.Starts, partitions)
		}
	}
	f.Numbering, err = c.numberingOf(stream)
	return f, err
}

// createConsumers makes those of f that are missing, gives all its lease length, and sets f.MaxBatch.
func (b *Broker) createConsumers(ctx context.Context, f *feed, subscription string) error {
	batches := make([]int, len(f.Starts))
	err := f.each(func(i int) error {
		c, err := b.js.Consumer(ctx, f.Stream, f.consumer(i))
		if errors.Is(err, js.ErrConsumerNotFound) {
			config := js.ConsumerConfig{
				Durable: f.consumer(i), DeliverPolicy: js.DeliverByStartSequencePolicy, OptStartSeq: f.Starts[i],
				AckPolicy: js.AckExplicitPolicy, AckWait: f.ackWait(), MaxDeliver: -1, MaxAckPending: -1,
				Metadata: map[string]string{metaSubscription: subscription},
			}
			if f.Starts[i] == 1 { // a work queue takes no other kind
				config.DeliverPolicy, config.OptStartSeq = js.DeliverAllPolicy, 0
			}
			if len(f.Starts) > 1 {
				config.FilterSubject = f.subject(i)
			}
			c, err = b.js.CreateConsumer(ctx, f.Stream, config)
		}
		if err != nil {
			return racedIf(err, js.ErrConsumerExists, js.ErrConsumerNameAlreadyInUse, js.ErrStreamNotFound)
		}
		config := c.CachedInfo().Config
		batches[i] = config.MaxRequestBatch
		if config.AckWait != f.ackWait() {
			config.AckWait = f.ackWait()
			_, err = b.js.UpdateConsumer(ctx, f.Stream, config)
		}
		return err
	})
	f.MaxBatch = batches[0]
	return err
}

// dropFeed deletes consumers that no record names. What it cannot delete is left to sweep.
func (b *Broker) dropFeed(f feed) {
	_ = f.each(func(i int) error {
		ctx, cancel := context.WithTimeout(b.open, callTimeout)
		defer cancel()
		return b.js.DeleteConsumer(ctx, f.Stream, f.consumer(i))
	})
}

// A draft is a feed that no record names yet. It outlasts the attempts of one
// change, so that a race does not mean making its consumers again.
type draft struct {
	feed
	change *change
	sweeps string // the catalog's count when it was begun
}

// commit stores r with a feed like planned.
func (d *draft) commit(c *change, r subscriptionRecord, planned feed) error {
	name := r.Settings.message.GetName()
	// A sweep may have taken its consumers for strays.
	if sweeps := string(c.records[sweepsKey].value); d.Name == "" || d.Stream != planned.Stream || d.sweeps != sweeps {
		d.discardIfUnused()
		*d = draft{planned, c, sweeps}
		d.Name = natsName(name) + "-" + strings.ToLower(rand.Text()[:10])
	}
	if r.Settings.message.GetEnableMessageOrdering() {
		if _, err := c.broker.orderBuckets(c.ctx); err != nil {
			return err
		}
	}
	if err := c.broker.createConsumers(c.ctx, &d.feed, name); err != nil {
		return err
	}
	r.Feed = d.feed
	return c.putSubscription(r)
}

// discardIfUnused drops the consumers if it is certain that no record names them.
func (d *draft) discardIfUnused() {
	if c := d.change; c != nil && !c.doubtful && !c.broker.view.Load().feeds()[d.Name] {
		c.broker.dropFeed(d.feed)
	}
}

// feeds returns the names of those in use.
func (c *catalog) feeds() map[string]bool {
	names := map[string]bool{}
	for _, s := range c.subscriptions {
		names[s.Generation()] = true
	}
	return names
}
