package backend

import (
	"errors"
	"fmt"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/rules"
)

// declare makes the broker's resources match the settings. If that would take
// deleting one, it changes nothing.
func (e *embeddedBackend) declare() error {
	var faults []error
	for _, want := range e.cfg.Subscriptions {
		if s, err := e.broker.Subscription(want.GetName()); err == nil {
			have := proto.CloneOf(s.Settings())
			have.Topic = s.Topic().GetName() // which shows that it was deleted
			faults = append(faults, rules.CheckImmutable(have, want.Subscription))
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
		_, err = e.broker.CommitSchema(want)
		if status.Code(err) == codes.InvalidArgument {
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
