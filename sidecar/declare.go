package sidecar

import (
	"errors"
	"fmt"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker"
)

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
