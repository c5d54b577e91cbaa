package sidecar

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
	"github.com/sidepost/sidepost/sinks/topicschema"
	"github.com/sidepost/sidepost/sources/embedded"
)

// embeddedBackend is Sidepost's own broker.
type embeddedBackend struct {
	cfg    *config.Config
	broker *broker.Broker
}

func openEmbedded(cfg *config.Config, log *slog.Logger) (backend, error) {
	b, err := broker.Open(cfg.DataDir, broker.Options{MaxBytes: cfg.MaxDiskBytes, Log: log})
	if err != nil {
		return nil, err
	}
	e := &embeddedBackend{cfg: cfg, broker: b}
	if err := e.declare(); err != nil {
		return nil, errors.Join(errors.New(status.Convert(err).Message()), b.Close())
	}
	for _, s := range b.Subscriptions() {
		if _, declared := withDelivery(cfg, s.Settings()); !declared && s.Origin() == broker.Declared && rules.HasDestination(s.Settings()) {
			log.Warn("subscription is no longer declared; it keeps its backlog and delivers nothing", "subscription", s.Settings().GetName())
		}
	}
	return e, nil
}

func (e *embeddedBackend) changes() <-chan struct{} { return e.broker.Changes() }
func (e *embeddedBackend) expose(opts *api.Options) { opts.Broker = e.broker }
func (e *embeddedBackend) close() error             { return e.broker.Close() }

func (e *embeddedBackend) schemas(topic *pubsubpb.Topic) topicschema.Topic {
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

func (e *embeddedBackend) targets() []target {
	var targets []target
	for _, s := range e.broker.Subscriptions() {
		sub, declared := withDelivery(e.cfg, s.Settings())
		if !rules.HasDestination(sub.Subscription) || sub.GetDetached() || (s.Origin() == broker.Declared && !declared) {
			continue
		}
		targets = append(targets, target{
			Subscription: sub, generation: s.Generation(), filtered: true,
			schemas: e.schemasOf(func() *pubsubpb.SchemaSettings { return s.Topic().GetSchemaSettings() }),
			open: func(shape proxy.Shape) (proxy.Source, func() error) {
				return embedded.New(e.broker, s, perKey(shape)), nothingToClose
			},
		})
	}
	return targets
}

func nothingToClose() error { return nil }

func (e *embeddedBackend) open(subscription string, shape proxy.Shape) (proxy.Source, func() error, error) {
	s, err := e.broker.Subscription(subscription)
	if err != nil {
		return nil, nil, err
	}
	return embedded.New(e.broker, s, perKey(shape)), nothingToClose, nil
}

func (e *embeddedBackend) subscriptions() (all []*pubsubpb.Subscription) {
	for _, s := range e.broker.Subscriptions() {
		all = append(all, s.Settings())
	}
	return all
}

func (e *embeddedBackend) inventory(context.Context) inventory {
	inv := inventory{diskBytes: e.broker.Bytes()}
	for _, t := range e.broker.Topics() {
		inv.topics = append(inv.topics, t.GetName())
	}
	for _, s := range e.broker.Subscriptions() {
		inv.subscriptions = append(inv.subscriptions, holding{s.Settings(), s.Topic().GetName(), new(s.Stats())})
	}
	return inv
}

func (e *embeddedBackend) peek(subscription string, visit func(*message.Message) bool) error {
	s, err := e.broker.Subscription(subscription)
	if err != nil {
		return err
	}
	return s.Peek(visit)
}

func (e *embeddedBackend) publish(ctx context.Context, req *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error) {
	return api.Publish(ctx, api.Options{Broker: e.broker}, req)
}
