package backend

import (
	"context"
	"errors"
	"log/slog"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sinks/topicschema"
	"github.com/sidepost/sidepost/sources/embedded"
)

// embeddedBackend is Sidepost's own broker.
type embeddedBackend struct {
	declared
	broker *broker.Broker
	api    api.Backend
}

func openEmbedded(ctx context.Context, cfg *config.Config, log *slog.Logger) (Backend, error) {
	b, err := broker.Open(cfg.DataDir, broker.Options{MaxBytes: cfg.MaxDiskBytes, Log: log})
	if err != nil {
		return nil, err
	}
	e := &embeddedBackend{broker: b, api: api.Embedded(b)}
	if err := e.Declare(ctx, cfg); err != nil {
		return nil, errors.Join(errors.New(status.Convert(err).Message()), b.Close())
	}
	for _, s := range e.Subscriptions() {
		if s.Withdrawn && rules.HasDestination(s.Subscription.Subscription) {
			log.Warn("subscription is no longer declared; it keeps its backlog and delivers nothing", "subscription", s.GetName())
		}
	}
	return e, nil
}

func (e *embeddedBackend) Changes() <-chan struct{} { return e.broker.Changes() }
func (e *embeddedBackend) API() api.Backend         { return e.api }
func (e *embeddedBackend) Disk() Disk               { return e.broker }
func (e *embeddedBackend) Close() error             { return e.broker.Close() }

func (e *embeddedBackend) Publish(ctx context.Context, topic string, messages []message.Message) ([]string, error) {
	return publish(ctx, e.api.Publisher, topic, messages)
}

func (e *embeddedBackend) Topics() (names []string) {
	for _, t := range e.broker.Topics() {
		names = append(names, t.GetName())
	}
	return names
}

func (e *embeddedBackend) Subscriptions() (all []Subscription) {
	for _, s := range e.broker.Subscriptions() {
		all = append(all, e.describe(s))
	}
	return all
}

func (e *embeddedBackend) Subscription(name string) (Subscription, error) {
	s, err := e.broker.Subscription(name)
	if err != nil {
		return Subscription{}, err
	}
	return e.describe(s), nil
}

func (e *embeddedBackend) DeadLetterReaders(_ context.Context, sub Subscription) (string, []*pubsubpb.Subscription) {
	return listedReaders(e, sub)
}

func (e *embeddedBackend) describe(s *broker.Subscription) Subscription {
	sub, declared := e.Settings().Subscription(s.Settings().GetName())
	sub.Subscription = s.Settings()
	return Subscription{
		Subscription: sub,
		Queue:        embeddedQueue{s, e.broker},
		CurrentTopic: s.Topic().GetName(),
		Generation:   s.Generation(),
		Paused:       s.Paused(),
		TopicRetains: s.Topic().GetMessageRetentionDuration() != nil,
		Controls:     s,
		Intents:      embeddedQueue{s, e.broker},
		Withdrawn:    s.Origin() == broker.Declared && !declared,
		Schemas:      e.schemasOf(func() *pubsubpb.SchemaSettings { return s.Topic().GetSchemaSettings() }),
	}
}

func (e *embeddedBackend) Schemas(topic *pubsubpb.Topic) topicschema.Topic {
	return e.schemasOf(topic.GetSchemaSettings)
}

func (e *embeddedBackend) schemasOf(settings func() *pubsubpb.SchemaSettings) topicschema.Topic {
	return topicschema.New(topicschema.Options{
		Settings: settings,
		Fetch: func(_ context.Context, name, revisionID string) (*pubsubpb.Schema, error) {
			revision, err := e.broker.SchemaRevision(name, revisionID)
			return revision.Schema, err
		},
	})
}

type embeddedQueue struct {
	*broker.Subscription
	broker *broker.Broker
}

func (q embeddedQueue) Open(shape proxy.Shape) Source {
	return embedded.New(q.broker, q.Subscription, perKey(shape))
}

func (q embeddedQueue) Stats(context.Context) *broker.Stats { return new(q.Subscription.Stats()) }

func (q embeddedQueue) Read(_ context.Context, after uint64) browse.Reader {
	return browse.Browsing(q.Browse(after + 1))
}

func (q embeddedQueue) Keeper(destination []byte, redrive bool) proxy.IntentKeeper {
	return embedded.Intents{Subscription: q.Subscription, Destination: destination, Redrive: redrive}
}
