package sidecar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/sinks/topicschema"
	"github.com/sidepost/sidepost/sources/jetstream"
)

// jetStreamBackend is NATS JetStream, shared with other replicas.
type jetStreamBackend struct {
	*jetstream.Broker
	external
	histories map[string]schema.History // of the declared schemas, as they were at the start
}

func openJetStream(ctx context.Context, cfg *config.Config, log *slog.Logger) (backend, error) {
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
	j := &jetStreamBackend{Broker: b, external: external{cfg}, histories: map[string]schema.History{}}
	if err := j.declare(ctx); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return j, nil
}

func (j *jetStreamBackend) declare(ctx context.Context) (err error) {
	var subs []jetstream.Subscription
	for _, sub := range j.cfg.Subscriptions {
		d := sub.Delivery
		ackWait := max(jetstream.DefaultAckWait, d.MinDurationPerAckExtension)
		ackWait = min(ackWait, cmp.Or(d.MaxDurationPerAckExtension, ackWait))
		subs = append(subs, jetstream.Subscription{Subscription: sub.Subscription, Stream: d.NATSStream, AckWait: ackWait})
	}
	if err := j.Declare(ctx, j.cfg.Topics, subs); err != nil {
		return err
	}
	for _, s := range j.cfg.Schemas {
		if j.histories[s.GetName()], err = shareSchema(ctx, j.Broker, s); err != nil {
			return err
		}
	}
	return nil
}

func (j *jetStreamBackend) expose(opts *api.Options) { opts.Topics = j }
func (j *jetStreamBackend) close() error             { return j.Close() }

// Topic implements [api.Topics].
func (j *jetStreamBackend) Topic(name string) (*pubsubpb.Topic, error) {
	if topic := declaredTopic(j.cfg, name); topic != nil {
		return topic, nil
	}
	return nil, status.Errorf(codes.NotFound, "topic %s is not declared; on NATS, declare it with SIDEPOST_TOPIC or in the file", name)
}

// Schema implements [api.Topics].
func (j *jetStreamBackend) Schema(name string) (schema.History, error) {
	if history, ok := j.histories[name]; ok {
		return history, nil
	}
	return nil, status.Errorf(codes.NotFound, "schema %s is not declared", name)
}

func (j *jetStreamBackend) schemas(topic *pubsubpb.Topic) topicschema.Topic {
	return topicschema.New(topicschema.Options{Settings: topic.GetSchemaSettings, Fetch: j.fetchSchema})
}

// fetchSchema also finds a revision that another replica has declared since the start.
func (j *jetStreamBackend) fetchSchema(ctx context.Context, name, revisionID string) (*pubsubpb.Schema, error) {
	if kept, ok := j.histories[name].Find(revisionID); ok {
		return kept.Schema, nil
	}
	var history schema.History
	record, err := j.Record(ctx, name)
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

func (j *jetStreamBackend) open(subscription string, shape proxy.Shape) (proxy.Source, func() error, error) {
	if !slices.ContainsFunc(j.cfg.Subscriptions, func(sub config.Subscription) bool { return sub.GetName() == subscription }) {
		return nil, nil, status.Errorf(codes.NotFound, "subscription %s is not declared", subscription)
	}
	source := j.Open(subscription, perKey(shape))
	return source, source.Close, nil
}

func (j *jetStreamBackend) inventory(ctx context.Context) inventory {
	inv := declaredInventory(j.cfg)
	for i, h := range inv.subscriptions {
		if count, oldest, err := j.Backlog(ctx, h.settings.GetName()); err == nil { // the state tells of an outage
			inv.subscriptions[i].stats = &broker.Stats{Backlog: count, Oldest: oldest}
		}
	}
	return inv
}

func (j *jetStreamBackend) publish(ctx context.Context, req *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error) {
	return api.Publish(ctx, api.Options{Topics: j}, req)
}

func (j *jetStreamBackend) targets() []target {
	return declaredTargets(j.cfg, j, func(sub config.Subscription, shape proxy.Shape) (proxy.Source, func() error) {
		source := j.Open(sub.GetName(), perKey(shape))
		return source, source.Close
	})
}
