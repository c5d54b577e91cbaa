// Package backend puts the three kinds of broker behind one interface, and
// makes each match the declared topics and subscriptions.
package backend

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
	"strconv"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// A Backend is the broker that SIDEPOST_SOURCE names. It is safe for concurrent use.
type Backend interface {
	// Topics returns the names of the topics.
	Topics() []string
	Subscriptions() []Subscription
	// Subscription finds one by its full name, even one that is not listed.
	Subscription(name string) (Subscription, error)
	// Changes signals when Subscriptions may have changed. It is nil if they never do.
	Changes() <-chan struct{}
	// Schemas returns the schemas of a topic that a subscription is about to join.
	Schemas(topic *pubsubpb.Topic) topicschema.Topic

	// Publish returns the messages' IDs once all are stored.
	Publish(ctx context.Context, topic string, messages []message.Message) ([]string, error)
	// API returns what the Pub/Sub API serves from.
	API() api.Backend
	// DiskBytes is what this process keeps on disk.
	DiskBytes() int64
	Close() error
}

// Open connects to the broker that cfg names, and declares cfg's resources.
func Open(ctx context.Context, cfg *config.Config, log *slog.Logger) (Backend, error) {
	return openers[cfg.Source.Kind](ctx, cfg, log)
}

var openers = map[capability.Source]func(context.Context, *config.Config, *slog.Logger) (Backend, error){
	capability.Embedded:  openEmbedded,
	capability.JetStream: openJetStream,
	capability.PubSub:    openPubSub,
}

// A Subscription is one subscription's settings at one moment, with its messages.
type Subscription struct {
	config.Subscription
	Queue
	// CurrentTopic differs from the settings' topic once that is deleted.
	CurrentTopic string
	// Generation changes when the name comes to mean another backlog.
	Generation broker.Generation
	// Withdrawn says that it was declared once, and no longer is. It keeps its backlog.
	Withdrawn bool
	Schemas   topicschema.Topic
}

// Delivers reports whether a delivery loop should be running for s.
func (s Subscription) Delivers() bool {
	return rules.HasDestination(s.Subscription.Subscription) && !s.GetDetached() && !s.Withdrawn
}

// A Queue is the messages of one subscription.
type Queue interface {
	// Open returns a source for a sink of the given shape.
	Open(proxy.Shape) Source
	// Stats returns nil if the broker does not tell them now.
	Stats(context.Context) *broker.Stats
	// Browse returns nil on a source that lacks [capability.Peek].
	Browse(from uint64) *broker.Browser
}

// A Source is closed once its proxy has drained.
type Source interface {
	proxy.Source
	Close() error
}

// perKey is how many messages of one ordering key are worth leasing for a sink.
func perKey(shape proxy.Shape) int { return cmp.Or(shape.Batch.Messages, math.MaxInt) }

// publish is [Backend.Publish] for a backend that serves the API.
func publish(ctx context.Context, publisher *api.Publisher, topic string, messages []message.Message) ([]string, error) {
	numbers, err := publisher.Publish(ctx, topic, messages)
	var ids []string
	for _, n := range numbers {
		ids = append(ids, strconv.FormatUint(n, 10))
	}
	return ids, err
}

// declaredOnly is what the external brokers share: they serve only what is
// declared, which never changes.
type declaredOnly struct {
	cfg *config.Config
	// describe completes a subscription from its settings.
	describe func(config.Subscription) Subscription
}

func (declaredOnly) Changes() <-chan struct{} { return nil }
func (declaredOnly) DiskBytes() int64         { return 0 }

func (d declaredOnly) Subscriptions() (all []Subscription) {
	for _, sub := range d.cfg.Subscriptions {
		all = append(all, d.describe(sub))
	}
	return all
}

func (d declaredOnly) Topics() (names []string) {
	for _, t := range d.cfg.Topics {
		names = append(names, t.GetName())
	}
	for _, sub := range d.cfg.Subscriptions {
		if topic := sub.GetTopic(); topic != "" && !slices.Contains(names, topic) {
			names = append(names, topic)
		}
	}
	return names
}
