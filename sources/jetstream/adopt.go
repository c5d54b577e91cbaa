package jetstream

import (
	"errors"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	js "github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/resource"
)

// In the first layout, such a key gave only a subscription's stream. Its
// settings were in the metadata of its consumers.
const firstLayoutPrefix = "subscription."

// adopt gives records to the subscriptions of the first layout. Their streams, consumers and progress stay as they are.
func (c *change) adopt() error {
	for key, r := range c.records {
		name, isFirstLayout := strings.CutPrefix(key, firstLayoutPrefix)
		if _, adopted := c.records[subscriptionPrefix+name]; !isFirstLayout || adopted || len(r.value) == 0 {
			continue
		}
		err := c.adoptFeed(feed{Name: name, Stream: string(r.value)})
		if err != nil && !errors.Is(err, js.ErrStreamNotFound) && !errors.Is(err, js.ErrConsumerNotFound) { // else it was deleted by hand
			return err
		}
	}
	return nil
}

func (c *change) adoptFeed(f feed) error {
	stream, err := c.broker.js.Stream(c.ctx, f.Stream)
	if err != nil {
		return err
	}
	first, err := stream.Consumer(c.ctx, f.consumer(0))
	if err != nil {
		return err
	}
	config := first.CachedInfo().Config
	retention, err := time.ParseDuration(config.Metadata["sidepost.retention"])
	if err != nil {
		return err
	}
	settings := &pubsubpb.Subscription{
		Name: config.Metadata[metaSubscription], Topic: resource.DeletedTopic,
		Filter: config.Metadata["sidepost.filter"], EnableMessageOrdering: config.Metadata["sidepost.ordered"] == "true",
		MessageRetentionDuration: durationpb.New(retention), AckDeadlineSeconds: int32(rules.MinAckDeadline.Seconds()),
		ExpirationPolicy: &pubsubpb.ExpirationPolicy{}, State: pubsubpb.Subscription_ACTIVE,
	}
	f.Foreign, f.Starts = config.DeliverPolicy == js.DeliverAllPolicy, []uint64{max(config.OptStartSeq, 1)}
	f.AckSeconds, f.MaxBatch = int(config.AckWait.Seconds()), config.MaxRequestBatch
	if config.FilterSubject != "" {
		f.Starts = slices.Repeat(f.Starts, partitions)
	}
	if f.Numbering, err = c.numberingOf(stream); err != nil {
		return err
	}
	r := subscriptionRecord{Settings: encoded[*pubsubpb.Subscription]{settings}, Declared: true, Feed: f}
	if !f.Foreign {
		settings.Topic, r.TopicStream = stream.CachedInfo().Config.Description, f.Stream
		if _, known := c.records[topicPrefix+f.Stream]; !known {
			err = c.putTopic(f.Stream, topicRecord{Settings: encoded[*pubsubpb.Topic]{&pubsubpb.Topic{Name: settings.Topic}}, Declared: true, Numbering: f.Numbering})
		}
	}
	if err != nil {
		return err
	}
	return c.putSubscription(r)
}
