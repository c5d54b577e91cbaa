package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/schema"
	"github.com/sidepost/sidepost/proxy"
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
		if _, declared := withDelivery(cfg, s.Settings()); !declared && s.Origin() == broker.Declared && config.HasDestination(s.Settings()) {
			log.Warn("subscription is no longer declared; it keeps its backlog and delivers nothing", "subscription", s.Settings().GetName())
		}
	}
	return e, nil
}

func (e *embeddedBackend) changes() <-chan struct{} { return e.broker.Changes() }
func (e *embeddedBackend) expose(opts *api.Options) { opts.Broker = e.broker }
func (e *embeddedBackend) close() error             { return e.broker.Close() }

func (e *embeddedBackend) schemas(topic *pubsubpb.Topic) schema.Topic {
	return e.schemasOf(topic.GetSchemaSettings)
}

func (e *embeddedBackend) schemasOf(settings func() *pubsubpb.SchemaSettings) schema.Topic {
	return schema.NewTopic(schema.Options{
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
		if !config.HasDestination(sub.Subscription) || sub.GetDetached() || (s.Origin() == broker.Declared && !declared) {
			continue
		}
		targets = append(targets, target{
			Subscription: sub, generation: s.Generation(), filtered: true,
			schemas: e.schemasOf(func() *pubsubpb.SchemaSettings { return s.Topic().GetSchemaSettings() }),
			open: func(shape proxy.Shape) (proxy.Source, func() error) {
				perKey := cmp.Or(shape.Batch.Messages, math.MaxInt)
				return embedded.New(e.broker, s, perKey), func() error { return nil }
			},
		})
	}
	return targets
}

// declare makes the broker's resources match the settings. If that would take
// deleting one, it changes nothing.
func (e *embeddedBackend) declare() error {
	var faults []error
	for _, want := range e.cfg.Subscriptions {
		if s, err := e.broker.Subscription(want.GetName()); err == nil {
			faults = append(faults, checkImmutable(s, want.Subscription))
		}
	}
	if err := errors.Join(faults...); err != nil {
		return err
	}
	for _, want := range e.cfg.Schemas {
		if err := e.declareSchema(want); err != nil {
			return err
		}
	}
	for _, want := range e.cfg.Topics {
		_, err := e.broker.UpdateTopic(want.GetName(), replaceWith(want))
		if status.Code(err) == codes.NotFound {
			err = e.broker.CreateTopic(want)
		}
		if err != nil {
			return err
		}
	}
	for _, want := range e.cfg.Subscriptions {
		_, err := e.broker.UpdateSubscription(want.GetName(), broker.Declared, replaceWith(want.Subscription))
		if status.Code(err) == codes.NotFound {
			_, err = e.broker.CreateSubscription(want.Subscription, broker.Declared)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// declareSchema commits a new revision if the definition has changed.
func (e *embeddedBackend) declareSchema(want *pubsubpb.Schema) error {
	have, err := e.broker.SchemaRevision(want.GetName(), "")
	switch {
	case err != nil:
		_, err = e.broker.CreateSchema(want)
	case have.GetDefinition() != want.GetDefinition() || !proto.Equal(have.GetCompiledProtoSchema(), want.GetCompiledProtoSchema()):
		if _, err = e.broker.CommitSchema(want); status.Code(err) == codes.InvalidArgument {
			err = fmt.Errorf("%s; keep the change compatible, or declare a schema with another name", status.Convert(err).Message())
		}
	}
	return err
}

func replaceWith[M proto.Message](want M) func(M) error {
	return func(current M) error {
		proto.Reset(current)
		proto.Merge(current, want)
		return nil
	}
}

func checkImmutable(s *broker.Subscription, want *pubsubpb.Subscription) error {
	var was string
	switch have := s.Settings(); {
	case have.GetDetached():
		was = "was detached"
	case s.Topic().GetName() != want.GetTopic():
		was = "has the topic " + s.Topic().GetName()
	case have.GetFilter() != want.GetFilter():
		was = fmt.Sprintf("has the filter %q", have.GetFilter())
	case have.GetEnableMessageOrdering() != want.GetEnableMessageOrdering():
		was = fmt.Sprintf("has message ordering set to %t", have.GetEnableMessageOrdering())
	default:
		return nil
	}
	return fmt.Errorf("subscription %s %s, which cannot change; restore that setting, or declare a subscription with another name", want.GetName(), was)
}
