package backend

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/schema"
)

// checkDeclared finds whatever would stop Declare halfway, such as a change that would take deleting a resource.
func (e *embeddedBackend) checkDeclared(cfg *config.Config) error {
	var faults []error
	for _, want := range cfg.Subscriptions {
		if s, err := e.broker.Subscription(want.GetName()); err == nil {
			have := proto.CloneOf(s.Settings())
			have.Topic = s.Topic().GetName() // which shows that it was deleted
			faults = append(faults, rules.CheckImmutable(have, want.Subscription))
		}
	}
	return errors.Join(append(faults, schema.CheckDeclared(cfg.Schemas, cfg.Topics, e.historyWith))...)
}

// historyWith returns the revisions that a schema will have once it is declared.
func (e *embeddedBackend) historyWith(want *pubsubpb.Schema) (schema.History, error) {
	history, _ := e.broker.Schema(want.GetName()) // none if it is new
	if len(history) > 0 && sameDefinition(history[0].Schema, want) {
		return history, nil
	}
	if len(history) >= rules.MaxRevisions {
		return nil, fmt.Errorf("it has %d revisions, which is the limit; delete one that no message needs", rules.MaxRevisions)
	}
	history, err := history.With(want)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, schema.IncompatibleRemedy)
	}
	return history, nil
}

func sameDefinition(a, b *pubsubpb.Schema) bool {
	return a.GetDefinition() == b.GetDefinition() && proto.Equal(a.GetCompiledProtoSchema(), b.GetCompiledProtoSchema())
}

func (e *embeddedBackend) Declare(_ context.Context, cfg *config.Config) error {
	if err := e.checkDeclared(cfg); err != nil {
		return err
	}
	e.settings.Store(cfg)
	for _, want := range cfg.Schemas {
		if err := e.declareSchema(want); err != nil {
			return err
		}
	}
	for _, want := range cfg.Topics {
		_, err := e.broker.UpdateTopic(want.GetName(), replaceWith(want))
		if status.Code(err) == codes.NotFound {
			err = e.broker.CreateTopic(want)
		}
		if err != nil {
			return err
		}
	}
	for _, want := range cfg.Subscriptions {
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
	case !sameDefinition(have.Schema, want):
		_, err = e.broker.CommitSchema(want)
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
