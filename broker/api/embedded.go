package api

import (
	"context"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/capability"
)

// Embedded returns the embedded broker as a backend.
func Embedded(b *broker.Broker) Backend {
	e := embedded{b}
	return Backend{
		Source: capability.Embedded, Publisher: NewPublisher(e),
		Topics: b, Subscriptions: e, Schemas: b, Queues: e, Seeker: e, Snapshots: e, Policies: b,
	}
}

// embedded adapts the methods of the broker that deal in its own types.
type embedded struct{ *broker.Broker }

func (embedded) Refresh(context.Context) error { return nil }

func (e embedded) Publish(_ context.Context, topic string, messages []message.Message) ([]uint64, error) {
	return e.Broker.Publish(topic, messages)
}

func (e embedded) CreateSubscription(settings *pubsubpb.Subscription) (Subscription, error) {
	return e.Broker.CreateSubscription(settings, broker.FromAPI)
}

func (e embedded) Subscription(name string) (Subscription, error) { return e.Broker.Subscription(name) }

func (e embedded) Subscriptions() (all []Subscription) {
	for _, s := range e.Broker.Subscriptions() {
		all = append(all, s)
	}
	return all
}

func (e embedded) UpdateSubscription(name string, edit func(*pubsubpb.Subscription) error) (Subscription, error) {
	return e.Broker.UpdateSubscription(name, broker.FromAPI, edit)
}

// with calls use on the named subscription.
func (e embedded) with(name string, use func(*broker.Subscription) error) error {
	s, err := e.Broker.Subscription(name)
	if err != nil {
		return err
	}
	return use(s)
}

func (e embedded) DetachSubscription(name string) error {
	return e.with(name, (*broker.Subscription).Detach)
}

func (e embedded) SeekToTime(subscription string, t time.Time) error {
	return e.with(subscription, func(s *broker.Subscription) error { return s.SeekToTime(t) })
}

func (e embedded) SeekToSnapshot(subscription, snapshot string) error {
	return e.with(subscription, func(s *broker.Subscription) error { return s.SeekToSnapshot(snapshot) })
}

func (e embedded) CreateSnapshot(settings *pubsubpb.Snapshot, subscription string) (*pubsubpb.Snapshot, error) {
	s, err := e.Broker.Subscription(subscription)
	if err != nil {
		return nil, err
	}
	return e.Broker.CreateSnapshot(settings, s)
}

func (e embedded) Queue(subscription string) (Queue, error) {
	s, err := e.Broker.Subscription(subscription)
	return embeddedQueue{s}, err
}

type embeddedQueue struct{ *broker.Subscription }

func (q embeddedQueue) OpenStream(limit broker.Room, deadline time.Duration) (Stream, error) {
	return q.Subscription.OpenStream(limit, deadline)
}
