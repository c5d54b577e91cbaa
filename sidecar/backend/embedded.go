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
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sidecar/report"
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
	warnOfWithdrawn(e, log)
	return e, nil
}

func (e *embeddedBackend) Changes() <-chan struct{} { return e.broker.Changes() }
func (e *embeddedBackend) API() api.Backend         { return e.api }
func (e *embeddedBackend) Disk() Disk               { return e.broker }
func (e *embeddedBackend) Close() error             { return e.broker.Close() }

func (e *embeddedBackend) Publish(ctx context.Context, topic string, messages []message.Message) ([]string, error) {
	return publish(ctx, e.api.Publisher, topic, messages)
}

func (e *embeddedBackend) Topics() []string              { return namesOf(e.broker.Topics()) }
func (e *embeddedBackend) Refresh(context.Context) error { return nil }

func (e *embeddedBackend) Report(_ context.Context, r *report.Process) error {
	r.DiskBytes, r.MaxDiskBytes, r.TopicBytes = e.broker.Bytes(), e.Settings().MaxDiskBytes, e.broker.TopicBytes()
	return explained("publishes are refused", e.broker.Refusing())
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
		Schemas:      storedSchemas(e.broker, func() *pubsubpb.SchemaSettings { return s.Topic().GetSchemaSettings() }),
	}
}

func (e *embeddedBackend) Schemas(topic *pubsubpb.Topic) topicschema.Topic {
	return storedSchemas(e.broker, topic.GetSchemaSettings)
}

type embeddedQueue struct {
	*broker.Subscription
	broker *broker.Broker
}

func (q embeddedQueue) Open(shape proxy.Shape) Source {
	return embedded.New(q.broker, q.Subscription, perKey(shape))
}

func (q embeddedQueue) Stats(context.Context) *broker.Stats { return new(q.Subscription.Stats()) }

func (q embeddedQueue) Read(context.Context) browse.Reader { return browse.Browsing(q.Browse(0)) }

func (q embeddedQueue) Look(_ context.Context, after uint64, _ bool) (browse.Reader, error) {
	return browse.Browsing(q.Browse(after + 1)), nil
}

func (q embeddedQueue) Keeper(destination []byte, redrive bool) proxy.IntentKeeper {
	return embedded.Intents{Subscription: q.Subscription, Destination: destination, Redrive: redrive}
}
