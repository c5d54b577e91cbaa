// Package backend puts the three kinds of broker behind one interface, and
// makes each match the declared topics and subscriptions.
package backend

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sidecar/report"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// A Backend is the broker that SIDEPOST_SOURCE names. It is safe for concurrent use.
type Backend interface {
	// Settings returns what was last declared.
	Settings() *config.Config
	// Declare makes the broker match other settings of the same process, or else changes
	// nothing. Calls do not overlap.
	Declare(context.Context, *config.Config) error
	// Refresh makes the other methods see every change that another replica has confirmed.
	Refresh(context.Context) error
	// Topics returns the names of the topics.
	Topics() []string
	Subscriptions() []Subscription
	// Subscription finds one by its full name, even one that is not listed.
	Subscription(name string) (Subscription, error)
	// DeadLetterReaders returns a subscription's dead-letter topic, if it has one, and the subscriptions to that.
	DeadLetterReaders(context.Context, Subscription) (topic string, readers []*pubsubpb.Subscription)
	// Changes signals when Subscriptions may have changed. It is nil if they never do.
	Changes() <-chan struct{}
	// Schemas returns the schemas of a topic that a subscription is about to join.
	Schemas(topic *pubsubpb.Topic) topicschema.Topic

	// Publish returns the messages' IDs once all are stored.
	Publish(ctx context.Context, topic string, messages []message.Message) ([]string, error)
	// API returns what the Pub/Sub API serves from.
	API() api.Backend
	// Report adds how full the broker is, and returns any problem that concerns no single subscription.
	Report(context.Context, *report.Process) error
	// Disk returns nil unless this process keeps the messages.
	Disk() Disk
	Close() error
}

// A Disk is the data folder of the embedded broker.
type Disk interface {
	Backup(w io.Writer, otherFiles ...string) error
}

// Open connects to the broker that cfg names, and declares cfg's resources.
func Open(ctx context.Context, cfg *config.Config, log *slog.Logger) (Backend, error) {
	return openers[cfg.Source.Kind](ctx, cfg, log)
}

var openers = map[capability.Source]func(context.Context, *config.Config, *slog.Logger) (Backend, error){
	capability.Embedded:  openEmbedded,
	capability.JetStream: openJetStream,
	capability.PubSub:    openPubSub,
}

// A Subscription is one subscription's settings at one moment, with its messages.
type Subscription struct {
	config.Subscription
	Queue
	// CurrentTopic differs from the settings' topic once that is deleted.
	CurrentTopic string
	// Generation changes when the name comes to mean another backlog.
	Generation broker.Generation
	// Withdrawn says that it was declared once or by another replica, and is not here. It keeps its backlog.
	Withdrawn bool
	Paused    bool
	// Outage is why its broker cannot be used now, if that is known without delivering.
	Outage error
	// TopicRetains says that the topic keeps acked messages.
	TopicRetains bool
	Schemas      topicschema.Topic
	// SchemasVersion changes when Schemas has to be asked for again.
	SchemasVersion string
	// Controls is nil on a source that has none of them.
	Controls Controls
	// Intents is nil on a source that lacks [capability.ExactlyOnceExport].
	Intents Intents
}

// Intents are those of a subscription's messages.
type Intents interface {
	// Keeper stores them for a destination. With redrive, it takes the leases of [Queue.Read].
	Keeper(destination []byte, redrive bool) proxy.IntentKeeper
	Doubts() []*broker.Intent
}

// Delivers reports whether a delivery loop should be running for s.
func (s Subscription) Delivers() bool {
	return rules.HasDestination(s.Subscription.Subscription) && !s.GetDetached() && !s.Withdrawn
}

// A Queue is the messages of one subscription.
type Queue interface {
	// Open returns a source for a sink of the given shape.
	Open(proxy.Shape) Source
	// Stats returns nil if the broker does not tell them now.
	Stats(context.Context) *broker.Stats
	// Read is for messages that may be removed.
	Read(context.Context) browse.Reader
	// Look is for messages that stay. It starts after a position, unless it has to
	// lease them: where the source lacks [capability.Peek], or mayLease is set and it shows more.
	Look(ctx context.Context, after uint64, mayLease bool) (browse.Reader, error)
}

// Controls are the methods of [broker.Subscription] that an operator uses.
type Controls interface {
	Pause(on bool) error
	Purge(before time.Time, dryRun bool) (uint64, error)
	Replay(since time.Time, dryRun bool) (uint64, error)
}

// readByLeasing is [Queue.Read] for a source that can remove only what it has leased.
func readByLeasing(ctx context.Context, q Queue) browse.Reader {
	return browse.Leasing(ctx, q.Open(proxy.Shape{}), func(ctx context.Context) (uint64, bool) {
		stats := q.Stats(ctx)
		if stats == nil {
			return 0, false
		}
		return stats.Backlog, true
	})
}

// ByTopic groups the settings of subscriptions by the topic that they read now.
func ByTopic(subs []Subscription) map[string][]*pubsubpb.Subscription {
	readers := map[string][]*pubsubpb.Subscription{}
	for _, sub := range subs {
		readers[sub.CurrentTopic] = append(readers[sub.CurrentTopic], sub.Subscription.Subscription)
	}
	return readers
}

// listedReaders is [Backend.DeadLetterReaders] for a backend that lists every subscription.
func listedReaders(b Backend, sub Subscription) (string, []*pubsubpb.Subscription) {
	topic := sub.GetDeadLetterPolicy().GetDeadLetterTopic()
	return topic, ByTopic(b.Subscriptions())[topic]
}

// declared holds the settings that were last declared.
type declared struct{ settings atomic.Pointer[config.Config] }

func (d *declared) Settings() *config.Config { return d.settings.Load() }

// A Source is closed once its proxy has drained.
type Source interface {
	proxy.Source
	Close() error
}

// perKey is how many messages of one ordering key are worth leasing for a sink.
func perKey(shape proxy.Shape) int { return cmp.Or(shape.Batch.Messages, math.MaxInt) }

// publish is [Backend.Publish] for a backend that serves the API.
func publish(ctx context.Context, publisher *api.Publisher, topic string, messages []message.Message) ([]string, error) {
	numbers, err := publisher.Publish(ctx, topic, messages)
	var ids []string
	for _, n := range numbers {
		ids = append(ids, strconv.FormatUint(n, 10))
	}
	return ids, err
}

func namesOf(topics []*pubsubpb.Topic) (names []string) {
	for _, t := range topics {
		names = append(names, t.GetName())
	}
	return names
}

// storedSchemas is [Backend.Schemas] for a broker that stores them.
func storedSchemas(store api.Schemas, settings func() *pubsubpb.SchemaSettings) topicschema.Topic {
	return topicschema.New(topicschema.Options{
		Settings: settings,
		Fetch: func(_ context.Context, name, revisionID string) (*pubsubpb.Schema, error) {
			revision, err := store.SchemaRevision(name, revisionID)
			return revision.Schema, err
		},
	})
}

func warnOfWithdrawn(b Backend, log *slog.Logger) {
	for _, s := range b.Subscriptions() {
		if s.Withdrawn && rules.HasDestination(s.Subscription.Subscription) {
			log.Warn("subscription is not declared here; it keeps its backlog, and this process delivers none of it", "subscription", s.GetName())
		}
	}
}

// explained puts what follows from a status, which may be nil, before its message.
func explained(consequence string, err error) error {
	if err == nil {
		return nil
	}
	return errors.New(consequence + ": " + status.Convert(err).Message())
}
