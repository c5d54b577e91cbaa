package api

import (
	"context"
	"time"

	"cloud.google.com/go/iam/apiv1/iampb"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/schema"
)

// A Backend is the broker behind the API. A part is nil if Source lacks the
// feature that it serves. Every part is given validated arguments, is safe for
// concurrent use and returns gRPC statuses. Settings that it returns must not
// be modified, and its lists are sorted by name.
type Backend struct {
	Source    capability.Source
	Publisher *Publisher

	Topics        Topics
	Subscriptions Subscriptions
	Schemas       Schemas
	Queues        Queues
	Seeker        Seeker
	Snapshots     Snapshots
	Policies      Policies
}

// Topics manages topics.
type Topics interface {
	CreateTopic(*pubsubpb.Topic) error
	Topics() []*pubsubpb.Topic
	// UpdateTopic lets edit change a copy of the settings, and stores that.
	UpdateTopic(name string, edit func(*pubsubpb.Topic) error) (*pubsubpb.Topic, error)
	DeleteTopic(name string) error
}

// Subscriptions manages subscriptions.
type Subscriptions interface {
	CreateSubscription(*pubsubpb.Subscription) (Subscription, error)
	Subscription(name string) (Subscription, error)
	Subscriptions() []Subscription
	// UpdateSubscription lets edit change a copy of the settings, and stores that.
	UpdateSubscription(name string, edit func(*pubsubpb.Subscription) error) (Subscription, error)
	DeleteSubscription(name string) error
	DetachSubscription(name string) error
}

// A Subscription gives its own settings and its topic's.
type Subscription interface {
	Settings() *pubsubpb.Subscription
	Topic() *pubsubpb.Topic
}

// Schemas manages schemas and their revisions.
type Schemas interface {
	CreateSchema(*pubsubpb.Schema) (*pubsubpb.Schema, error)
	Schema(name string) (schema.History, error)
	// SchemaRevision returns the newest revision for an empty ID.
	SchemaRevision(name, revisionID string) (schema.Kept, error)
	Schemas() []*pubsubpb.Schema
	CommitSchema(*pubsubpb.Schema) (*pubsubpb.Schema, error)
	// DeleteSchemaRevision returns the newest revision that is left.
	DeleteSchemaRevision(name, revisionID string) (*pubsubpb.Schema, error)
	DeleteSchema(name string) error
}

// Queues serves pull clients.
type Queues interface {
	Queue(subscription string) (Queue, error)
}

// A Queue leases one subscription's messages to pull clients, and settles them by ack ID.
type Queue interface {
	Settings() *pubsubpb.Subscription
	// OpenStream starts to serve a client that may hold up to limit, on first leases of the given length.
	OpenStream(limit broker.Room, deadline time.Duration) (Stream, error)
	Acknowledge(ackIDs []string) (broker.Rejected, error)
	// ModifyDeadline makes leases end after d. Zero is a nack.
	ModifyDeadline(ackIDs []string, d time.Duration) (broker.Rejected, error)
}

// A Stream is one Pull or StreamingPull, as [broker.Stream] describes it.
type Stream interface {
	Next(ctx context.Context, most int) (receivedMessages []byte, err error)
	SetDeadline(time.Duration)
	Close()
}

// A Seeker purges and replays.
type Seeker interface {
	SeekToTime(subscription string, t time.Time) error
}

// Snapshots manages snapshots.
type Snapshots interface {
	CreateSnapshot(settings *pubsubpb.Snapshot, subscription string) (*pubsubpb.Snapshot, error)
	Snapshot(name string) (*pubsubpb.Snapshot, error)
	Snapshots() []*pubsubpb.Snapshot
	LabelSnapshot(name string, labels map[string]string) (*pubsubpb.Snapshot, error)
	DeleteSnapshot(name string) error
	SeekToSnapshot(subscription, snapshot string) error
}

// Policies stores IAM policies.
type Policies interface {
	Policy(resource string) (*iampb.Policy, error)
	// UpdatePolicy fails if an etag is given and is not the current one.
	UpdatePolicy(resource string, etag []byte, edit func(*iampb.Policy) error) (*iampb.Policy, error)
}
