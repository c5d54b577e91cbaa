package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sinks/topicschema"
	"github.com/sidepost/sidepost/sources/jetstream"
)

// jetStreamBackend is NATS JetStream, shared with other replicas.
type jetStreamBackend struct {
	broker *jetstream.Broker
	declaredOnly
	publisher *api.Publisher
	histories map[string]schema.History // of the declared schemas, as they were at the start
}

func openJetStream(ctx context.Context, cfg *config.Config, log *slog.Logger) (Backend, error) {
	b, err := jetstream.Connect(ctx, jetstream.Options{
		URLs:            cfg.Source.NATSURLs,
		CredentialsFile: cfg.NATSCredentialsFile,
		CAFile:          cfg.NATSCAFile,
		CertFile:        cfg.NATSCertFile,
		KeyFile:         cfg.NATSKeyFile,
		Replicas:        cfg.NATSReplicas,
		MaxBytes:        cfg.MaxDiskBytes,
		Log:             log,
	})
	if err != nil {
		return nil, err
	}
	j := &jetStreamBackend{broker: b, histories: map[string]schema.History{}}
	j.declaredOnly.describe, j.publisher = j.describe, api.NewPublisher(jetStreamLog{b, j})
	if err := j.Declare(ctx, cfg); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return j, nil
}

// Declare finds every fault of the settings before it changes anything.
func (j *jetStreamBackend) Declare(ctx context.Context, cfg *config.Config) (err error) {
	j.settings.Store(cfg)
	if err := j.broker.OpenCatalog(ctx); err != nil {
		return err
	}
	for _, s := range j.Settings().Schemas {
		record, err := j.broker.Record(ctx, s.GetName())
		if err == nil {
			_, _, err = withRevision(record, s)
		}
		if err != nil {
			return fmt.Errorf("declare schema %s: %w", s.GetName(), err)
		}
	}
	var subs []jetstream.Subscription
	for _, sub := range j.Settings().Subscriptions {
		d := sub.Delivery
		ackWait := max(jetstream.DefaultAckWait, d.MinDurationPerAckExtension)
		ackWait = min(ackWait, cmp.Or(d.MaxDurationPerAckExtension, ackWait))
		subs = append(subs, jetstream.Subscription{Subscription: sub.Subscription, Stream: d.NATSStream, AckWait: ackWait})
	}
	if err := j.broker.Declare(ctx, j.Settings().Topics, subs); err != nil {
		return err
	}
	for _, s := range j.Settings().Schemas {
		if j.histories[s.GetName()], err = shareSchema(ctx, j.broker, s); err != nil {
			return err
		}
	}
	return nil
}

func (j *jetStreamBackend) Close() error { return j.broker.Close() }

func (j *jetStreamBackend) API() api.Backend {
	return api.Backend{Source: capability.JetStream, Publisher: j.publisher}
}

func (j *jetStreamBackend) Publish(ctx context.Context, topic string, messages []message.Message) ([]string, error) {
	return publish(ctx, j.publisher, topic, messages)
}

func (j *jetStreamBackend) Subscription(name string) (Subscription, error) {
	sub, declared := j.Settings().Subscription(name)
	if !declared {
		return Subscription{}, status.Errorf(codes.NotFound, "subscription %s is not declared", name)
	}
	return j.describe(sub), nil
}

func (j *jetStreamBackend) DeadLetterReaders(_ context.Context, sub Subscription) (string, []*pubsubpb.Subscription) {
	return listedReaders(j, sub)
}

func (j *jetStreamBackend) describe(sub config.Subscription) Subscription {
	return Subscription{
		Subscription: sub, Queue: jetStreamQueue{j.broker, sub.GetName()},
		CurrentTopic: sub.GetTopic(), Schemas: j.Schemas(j.Settings().Topic(sub.GetTopic())),
	}
}

func (j *jetStreamBackend) Schemas(topic *pubsubpb.Topic) topicschema.Topic {
	return topicschema.New(topicschema.Options{Settings: topic.GetSchemaSettings, Fetch: j.fetchSchema})
}

// fetchSchema also finds a revision that another replica has declared since the start.
func (j *jetStreamBackend) fetchSchema(ctx context.Context, name, revisionID string) (*pubsubpb.Schema, error) {
	if kept, ok := j.histories[name].Find(revisionID); ok {
		return kept.Schema, nil
	}
	var history schema.History
	record, err := j.broker.Record(ctx, name)
	if err == nil {
		history, err = readHistory(record)
	}
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "read schema %s from JetStream: %v", name, err)
	}
	if kept, ok := history.Find(revisionID); ok {
		return kept.Schema, nil
	}
	return nil, status.Errorf(codes.NotFound, "no replica has declared revision %q of schema %s", revisionID, name)
}

// jetStreamLog implements [api.Log].
type jetStreamLog struct {
	*jetstream.Broker
	backend *jetStreamBackend
}

func (l jetStreamLog) Topic(name string) (*pubsubpb.Topic, error) {
	if topic := l.backend.Settings().Topic(name); topic != nil {
		return topic, nil
	}
	return nil, status.Errorf(codes.NotFound, "topic %s is not declared; on NATS, declare it with SIDEPOST_TOPIC or in the file", name)
}

func (l jetStreamLog) Schema(name string) (schema.History, error) {
	if history, ok := l.backend.histories[name]; ok {
		return history, nil
	}
	return nil, status.Errorf(codes.NotFound, "schema %s is not declared", name)
}

type jetStreamQueue struct {
	broker *jetstream.Broker
	name   string
}

func (q jetStreamQueue) Open(shape proxy.Shape) Source { return q.broker.Open(q.name, perKey(shape)) }

func (q jetStreamQueue) Read(ctx context.Context, _ uint64) browse.Reader {
	return readByLeasing(ctx, q)
}

func (q jetStreamQueue) Stats(ctx context.Context) *broker.Stats {
	count, oldest, err := q.broker.Backlog(ctx, q.name)
	if err != nil { // the subscription's state tells of an outage
		return nil
	}
	return &broker.Stats{Backlog: count, Oldest: oldest}
}
