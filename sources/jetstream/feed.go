package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sidepost/sidepost/rules"
)

// orderedAckWait is long because a partition's next owner resets its consumer rather than wait.
const orderedAckWait = 5 * time.Minute

// The keys of a consumer's metadata.
const (
	metaSubscription = "sidepost.subscription"
	metaOrdered      = "sidepost.ordered"
	metaFilter       = "sidepost.filter"
	metaRetention    = "sidepost.retention"
)

// A feed is where a subscription's messages come from.
type feed struct {
	name, stream       string
	consumers          []consumer
	ordered            bool
	numbering          numbering
	ackWait, retention time.Duration
}

// A consumer is a durable JetStream consumer. Its name is also valid as a token of a key.
type consumer struct {
	name    string
	start   uint64 // its first stream sequence
	created time.Time
	// maxBatch is the most messages that one request may ask for, or zero for any number.
	maxBatch int
}

// checkUnchanged fails if s exists, and differs in what cannot change.
func (b *Broker) checkUnchanged(ctx context.Context, s Subscription) error {
	stream := s.stream()
	if entry, err := b.catalog.Get(ctx, subscriptionKey(s.GetName())); err == nil {
		stream = string(entry.Value())
	} else if !errors.Is(err, js.ErrKeyNotFound) {
		return err
	}
	first, err := b.js.Consumer(ctx, stream, consumerName(s.GetName(), 0))
	if errors.Is(err, js.ErrStreamNotFound) || errors.Is(err, js.ErrConsumerNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return checkImmutable(first.CachedInfo(), s)
}

// checkImmutable compares a subscription with what one of its consumers records
// of it. A stream stands for the topic.
func checkImmutable(have *js.ConsumerInfo, want Subscription) error {
	meta := have.Config.Metadata
	return rules.CheckImmutable(
		&pubsubpb.Subscription{Topic: "stream " + have.Stream, Filter: meta[metaFilter], EnableMessageOrdering: meta[metaOrdered] == "true"},
		&pubsubpb.Subscription{Name: want.GetName(), Topic: "stream " + want.stream(), Filter: want.GetFilter(), EnableMessageOrdering: want.GetEnableMessageOrdering()})
}

// declareFeed gives s its consumers: one for each partition if it is ordered
// and reads its topic's stream, and otherwise one.
func (b *Broker) declareFeed(ctx context.Context, s Subscription) error {
	f := &feed{
		name: s.GetName(), stream: s.stream(), ordered: s.GetEnableMessageOrdering(),
		consumers: make([]consumer, 1), ackWait: cmp.Or(s.AckWait, DefaultAckWait), retention: s.retention(),
	}
	var stream js.Stream
	err := b.retryAtStart(ctx, func(ctx context.Context) (err error) {
		stream, err = b.js.Stream(ctx, f.stream)
		switch {
		case errors.Is(err, js.ErrStreamNotFound) && s.Stream != "":
			return fmt.Errorf("stream %s does not exist; create it, or correct SIDEPOST_NATS_STREAM or delivery.natsStream", s.Stream)
		case err != nil:
			return racedIf(err, js.ErrStreamNotFound)
		}
		_, err = b.catalog.PutString(ctx, subscriptionKey(s.GetName()), f.stream)
		return err
	})
	if err != nil {
		return err
	}
	if f.numbering, err = b.declareNumbering(ctx, f.stream); err != nil {
		return err
	}
	config := js.ConsumerConfig{
		AckPolicy: js.AckExplicitPolicy, MaxDeliver: -1, MaxAckPending: -1,
		Metadata: map[string]string{
			metaSubscription: f.name, metaOrdered: strconv.FormatBool(f.ordered),
			metaFilter: s.GetFilter(), metaRetention: f.retention.String(),
		},
	}
	if f.ordered {
		f.ackWait = orderedAckWait
	}
	config.AckWait = f.ackWait
	if s.Stream == "" { // a foreign stream is read from its beginning
		config.DeliverPolicy, config.OptStartSeq = js.DeliverByStartSequencePolicy, stream.CachedInfo().State.LastSeq+1
		if f.ordered {
			f.consumers = make([]consumer, partitions)
		}
	}
	declare := func(i int) error {
		config := config
		config.Durable = consumerName(f.name, i)
		if len(f.consumers) > 1 {
			config.FilterSubject = partitionSubject(f.stream, i)
		}
		return b.retryAtStart(ctx, func(ctx context.Context) (err error) {
			f.consumers[i], err = b.declareConsumer(ctx, s, config)
			return err
		})
	}
	// The first consumer settles whether the subscription is ordered, and where it starts.
	if err := declare(0); err != nil {
		return err
	}
	var rest errgroup.Group
	rest.SetLimit(8)
	if len(f.consumers) > 1 {
		config.OptStartSeq = f.consumers[0].start
	}
	for i := 1; i < len(f.consumers); i++ {
		rest.Go(func() error { return declare(i) })
	}
	b.feeds[f.name] = f
	return rest.Wait()
}

func (b *Broker) declareConsumer(ctx context.Context, s Subscription, want js.ConsumerConfig) (consumer, error) {
	c, err := b.js.Consumer(ctx, s.stream(), want.Durable)
	if errors.Is(err, js.ErrConsumerNotFound) {
		c, err = b.js.CreateConsumer(ctx, s.stream(), want)
	}
	if err != nil {
		return consumer{}, racedIf(err, js.ErrConsumerExists, js.ErrConsumerNameAlreadyInUse, js.ErrStreamNotFound)
	}
	info := c.CachedInfo()
	if err := checkImmutable(info, s); err != nil {
		return consumer{}, err
	}
	if config := info.Config; config.AckWait != want.AckWait || config.Metadata[metaRetention] != want.Metadata[metaRetention] {
		config.AckWait, config.Metadata[metaRetention] = want.AckWait, want.Metadata[metaRetention]
		_, err = b.js.UpdateConsumer(ctx, s.stream(), config)
	}
	return consumer{name: info.Name, start: max(info.Config.OptStartSeq, 1), created: info.Created, maxBatch: info.Config.MaxRequestBatch}, err
}
