package sidecar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"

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

// A backend is the broker that SIDEPOST_SOURCE names.
type backend interface {
	// targets returns the subscriptions that should be delivered now.
	targets() []target
	// changes signals when targets may have changed. It is nil if they never do.
	changes() <-chan struct{}
	// schemas returns the schemas of a topic that a subscription is about to join.
	schemas(topic *pubsubpb.Topic) topicschema.Topic
	// open returns a source for any subscription, for a sink of the given shape, and what closes it.
	open(subscription string, shape proxy.Shape) (proxy.Source, func() error, error)

	subscriptions() []*pubsubpb.Subscription
	inventory(context.Context) inventory
	// peek is [broker.Subscription.Peek].
	peek(subscription string, visit func(*message.Message) bool) error
	publish(context.Context, *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error)

	// expose fills in what the API serves from.
	expose(*api.Options)
	close() error
}

// A target is a subscription with a destination.
type target struct {
	config.Subscription
	schemas    topicschema.Topic
	generation broker.Generation
	// filtered says that the broker applies the subscription's filter.
	filtered bool
	// open returns its source, for a sink of the given shape, and what closes that.
	open func(proxy.Shape) (proxy.Source, func() error)
}

// external is what is the same for all brokers but the embedded one: they
// serve only what is declared, which never changes.
type external struct{ cfg *config.Config }

func (external) changes() <-chan struct{} { return nil }

func (e external) subscriptions() (all []*pubsubpb.Subscription) {
	for _, sub := range e.cfg.Subscriptions {
		all = append(all, sub.Subscription)
	}
	return all
}

func (external) peek(string, func(*message.Message) bool) error {
	return errors.New("only the embedded broker can show messages without consuming them")
}

// perKey is how many messages of one ordering key are worth leasing for a sink.
func perKey(shape proxy.Shape) int { return cmp.Or(shape.Batch.Messages, math.MaxInt) }

func openBackend(ctx context.Context, cfg *config.Config, log *slog.Logger) (backend, error) {
	switch cfg.Source.Kind {
	case capability.JetStream:
		return openJetStream(ctx, cfg, log)
	case capability.PubSub:
		return openPubSub(ctx, cfg)
	default:
		return openEmbedded(cfg, log)
	}
}

// declaredTargets returns a target for each declared subscription that has a destination.
func declaredTargets(cfg *config.Config, b backend, open func(config.Subscription, proxy.Shape) (proxy.Source, func() error)) []target {
	var targets []target
	for _, sub := range cfg.Subscriptions {
		if rules.HasDestination(sub.Subscription) {
			targets = append(targets, target{
				Subscription: sub,
				schemas:      b.schemas(declaredTopic(cfg, sub.GetTopic())),
				open:         func(shape proxy.Shape) (proxy.Source, func() error) { return open(sub, shape) },
			})
		}
	}
	return targets
}

func declaredTopic(cfg *config.Config, name string) *pubsubpb.Topic {
	for _, t := range cfg.Topics {
		if t.GetName() == name {
			return t
		}
	}
	return nil
}

// declaredSchema returns the schema that the settings give for a topic, or nil.
func declaredSchema(cfg *config.Config, topic *pubsubpb.Topic) *pubsubpb.Schema {
	for _, s := range cfg.Schemas {
		if s.GetName() == topic.GetSchemaSettings().GetSchema() {
			return s
		}
	}
	return nil
}

// withDelivery pairs settings with the delivery settings declared for their
// name, or else the defaults. It reports whether the name is declared.
func withDelivery(cfg *config.Config, settings *pubsubpb.Subscription) (config.Subscription, bool) {
	for _, sub := range cfg.Subscriptions {
		if sub.GetName() == settings.GetName() {
			return config.Subscription{Subscription: settings, Delivery: sub.Delivery}, true
		}
	}
	return config.Subscription{Subscription: settings, Delivery: cfg.Delivery}, false
}
