package backend

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sidecar/report"
	"github.com/sidepost/sidepost/sinks/topicschema"
	"github.com/sidepost/sidepost/sources/jetstream"
	"github.com/sidepost/sidepost/sources/jetstream/pull"
)

// jetStreamBackend is NATS JetStream, shared with other replicas.
type jetStreamBackend struct {
	declared
	broker *jetstream.Broker
	pulls  *pull.Server
	api    api.Backend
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
	j := &jetStreamBackend{broker: b}
	if j.pulls, err = pull.NewServer(b, log); err == nil {
		err = j.Declare(ctx, cfg)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	a := jetStreamAPI{b, j.pulls}
	j.api = api.Backend{Source: capability.JetStream, Publisher: api.NewPublisher(b), Topics: b, Subscriptions: a, Schemas: b, Queues: a, Seeker: a}
	warnOfWithdrawn(j, log)
	return j, nil
}

func (j *jetStreamBackend) Declare(ctx context.Context, cfg *config.Config) error {
	var subs []jetstream.Declared
	for _, sub := range cfg.Subscriptions {
		d := sub.Delivery
		ackWait := max(jetstream.DefaultAckWait, d.MinDurationPerAckExtension)
		ackWait = min(ackWait, cmp.Or(d.MaxDurationPerAckExtension, ackWait))
		subs = append(subs, jetstream.Declared{Subscription: sub.Subscription, Stream: d.NATSStream, AckWait: ackWait})
	}
	if err := j.broker.Declare(ctx, cfg.Schemas, cfg.Topics, subs); err != nil {
		return err
	}
	j.settings.Store(cfg)
	return nil
}

func (j *jetStreamBackend) Changes() <-chan struct{}          { return j.broker.Changes() }
func (j *jetStreamBackend) Refresh(ctx context.Context) error { return j.broker.Refresh(ctx) }
func (j *jetStreamBackend) API() api.Backend                  { return j.api }
func (j *jetStreamBackend) Disk() Disk                        { return nil }
func (j *jetStreamBackend) Topics() []string                  { return namesOf(j.broker.Topics()) }

func (j *jetStreamBackend) Close() error {
	j.pulls.Close(j.Settings().DrainTimeout)
	return j.broker.Close()
}

func (j *jetStreamBackend) Report(ctx context.Context, r *report.Process) error {
	r.TopicBytes, r.TopicMaxBytes = map[string]int64{}, map[string]int64{}
	for topic, usage := range j.broker.Usage(ctx) {
		if r.TopicBytes[topic] = usage.Bytes; usage.MaxBytes > 0 {
			r.TopicMaxBytes[topic] = usage.MaxBytes
		}
	}
	return explained("the broker cannot be used", j.broker.Problem())
}

func (j *jetStreamBackend) Publish(ctx context.Context, topic string, messages []message.Message) ([]string, error) {
	return publish(ctx, j.api.Publisher, topic, messages)
}

func (j *jetStreamBackend) Subscriptions() (all []Subscription) {
	for _, s := range j.broker.Subscriptions() {
		all = append(all, j.describe(s))
	}
	return all
}

func (j *jetStreamBackend) Subscription(name string) (Subscription, error) {
	s, err := j.broker.Subscription(name)
	if err != nil {
		return Subscription{}, err
	}
	return j.describe(s), nil
}

func (j *jetStreamBackend) DeadLetterReaders(_ context.Context, sub Subscription) (string, []*pubsubpb.Subscription) {
	return listedReaders(j, sub)
}

func (j *jetStreamBackend) describe(s *jetstream.Subscription) Subscription {
	name := s.Settings().GetName()
	sub, _ := j.Settings().Subscription(name)
	sub.Subscription = s.Settings()
	return Subscription{
		Subscription: sub,
		Queue:        jetStreamQueue{s, j.pulls},
		CurrentTopic: s.Topic().GetName(),
		Generation:   broker.Generation(s.Generation()),
		Paused:       s.Paused(),
		TopicRetains: s.Topic().GetMessageRetentionDuration() != nil,
		Controls:     s,
		Outage:       j.broker.Problem(),
		Withdrawn:    s.Withdrawn(),
		Schemas: storedSchemas(j.broker, func() *pubsubpb.SchemaSettings {
			return cmp.Or(j.broker.Known(name), s).Topic().GetSchemaSettings()
		}),
	}
}

func (j *jetStreamBackend) Schemas(topic *pubsubpb.Topic) topicschema.Topic {
	return storedSchemas(j.broker, topic.GetSchemaSettings)
}

type jetStreamQueue struct {
	*jetstream.Subscription
	pulls *pull.Server
}

func (q jetStreamQueue) Open(shape proxy.Shape) Source { return q.Subscription.Open(perKey(shape)) }

func (q jetStreamQueue) Read(ctx context.Context) browse.Reader { return readByLeasing(ctx, q) }

func (q jetStreamQueue) Look(ctx context.Context, after uint64, mayLease bool) (browse.Reader, error) {
	browser, err := q.Browse(ctx, after+1)
	if err != nil {
		return nil, err
	}
	if mayLease && !browser.Whole() {
		_ = browser.Close() // it says only that
		return q.Read(ctx), nil
	}
	return browse.Looking(browser), nil
}

func (q jetStreamQueue) Stats(ctx context.Context) *broker.Stats {
	stats := q.pulls.Stats(q.Settings().GetName())
	var err error
	if stats.Backlog, stats.Oldest, err = q.Backlog(ctx); err != nil { // the subscription's state tells of an outage
		return nil
	}
	return &stats
}

// jetStreamAPI adapts the methods of the broker that deal in its own types.
type jetStreamAPI struct {
	*jetstream.Broker
	pulls *pull.Server
}

func (a jetStreamAPI) CreateSubscription(settings *pubsubpb.Subscription) (api.Subscription, error) {
	return a.Broker.CreateSubscription(settings)
}

func (a jetStreamAPI) Subscription(name string) (api.Subscription, error) {
	return a.Broker.Subscription(name)
}

func (a jetStreamAPI) Subscriptions() (all []api.Subscription) {
	for _, s := range a.Broker.Subscriptions() {
		all = append(all, s)
	}
	return all
}

func (a jetStreamAPI) UpdateSubscription(name string, edit func(*pubsubpb.Subscription) error) (api.Subscription, error) {
	return a.Broker.UpdateSubscription(name, edit)
}

func (a jetStreamAPI) SeekToTime(subscription string, t time.Time) error {
	s, err := a.Broker.Subscription(subscription)
	if err != nil {
		return err
	}
	return s.SeekToTime(t)
}

func (a jetStreamAPI) Queue(subscription string) (api.Queue, error) {
	q, err := a.pulls.Queue(subscription)
	return pullQueue{q}, err
}

type pullQueue struct{ pull.Queue }

func (q pullQueue) OpenStream(limit broker.Room, deadline time.Duration) (api.Stream, error) {
	return q.Queue.OpenStream(limit, deadline)
}
