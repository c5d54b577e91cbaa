package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	gauth "cloud.google.com/go/auth"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sidecar/report"
	"github.com/sidepost/sidepost/sinks/topicschema"
	"github.com/sidepost/sidepost/sources/pubsub"
)

// pubsubBackend is Google Pub/Sub, or an emulator.
type pubsubBackend struct {
	declared
	conn pubsub.Conn
}

// DialPubSub connects to the Pub/Sub that cfg names.
func DialPubSub(ctx context.Context, cfg *config.Config) (pubsub.Conn, error) {
	var creds *gauth.Credentials
	if cfg.PubSubEmulatorHost == "" {
		var err error
		if creds, err = auth.GoogleCredentials(""); err != nil {
			return nil, err
		}
	}
	return pubsub.Dial(ctx, pubsub.Target{EmulatorHost: cfg.PubSubEmulatorHost, Endpoint: cfg.PubSubEndpoint, Credentials: creds})
}

// CredentialsProject returns the project of the default Google credentials.
func CredentialsProject() (string, error) {
	creds, err := auth.GoogleCredentials("")
	if err != nil {
		return "", err
	}
	return creds.ProjectID(context.Background())
}

func openPubSub(ctx context.Context, cfg *config.Config, _ *slog.Logger) (Backend, error) {
	conn, err := DialPubSub(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("connect to Pub/Sub: %w", err)
	}
	p := &pubsubBackend{conn: conn}
	return p, p.Declare(ctx, cfg)
}

func (p *pubsubBackend) Declare(_ context.Context, cfg *config.Config) error {
	p.settings.Store(cfg)
	return nil
}

// DeadLetterReaders takes Google's own policy if Sidepost has none. Looking things up needs
// more permission than pulling does; without it, the answer is the reader that the manual advises.
func (p *pubsubBackend) DeadLetterReaders(ctx context.Context, sub Subscription) (topic string, readers []*pubsubpb.Subscription) {
	get := func(name string) *pubsubpb.Subscription {
		found, err := pubsubpb.NewSubscriberClient(p.conn).GetSubscription(ctx, &pubsubpb.GetSubscriptionRequest{Subscription: name})
		if err != nil {
			return &pubsubpb.Subscription{Name: name}
		}
		return found
	}
	topic = cmp.Or(sub.GetDeadLetterPolicy().GetDeadLetterTopic(), sub.Upstream.GetDeadLetterPolicy().GetDeadLetterTopic())
	if topic == "" {
		topic = get(sub.GetName()).GetDeadLetterPolicy().GetDeadLetterTopic()
	}
	if topic == "" {
		return "", nil
	}
	listed, err := pubsubpb.NewPublisherClient(p.conn).ListTopicSubscriptions(ctx, &pubsubpb.ListTopicSubscriptionsRequest{Topic: topic})
	if err != nil {
		return topic, []*pubsubpb.Subscription{{Name: config.DeadLetterSubscription(topic)}}
	}
	for _, name := range listed.GetSubscriptions() {
		readers = append(readers, get(name))
	}
	return topic, readers
}

func (p *pubsubBackend) API() api.Backend { return api.Backend{Source: capability.PubSub} }
func (p *pubsubBackend) Close() error     { return p.conn.Close() }

func (*pubsubBackend) Changes() <-chan struct{}                      { return nil }
func (*pubsubBackend) Disk() Disk                                    { return nil }
func (*pubsubBackend) Refresh(context.Context) error                 { return nil }
func (*pubsubBackend) Report(context.Context, *report.Process) error { return nil }

// Subscriptions returns those that are declared.
func (p *pubsubBackend) Subscriptions() (all []Subscription) {
	for _, sub := range p.Settings().Subscriptions {
		all = append(all, p.describe(sub))
	}
	return all
}

func (p *pubsubBackend) Topics() []string {
	names := namesOf(p.Settings().Topics)
	for _, sub := range p.Settings().Subscriptions {
		if topic := sub.GetTopic(); topic != "" && !slices.Contains(names, topic) {
			names = append(names, topic)
		}
	}
	return names
}

// Subscription takes any name on trust, since only pulling shows whether the upstream has it.
func (p *pubsubBackend) Subscription(name string) (Subscription, error) {
	sub, _ := p.Settings().Subscription(name)
	return p.describe(sub), nil
}

func (p *pubsubBackend) describe(sub config.Subscription) Subscription {
	topic := p.Settings().Topic(sub.GetTopic())
	return Subscription{
		Subscription: sub, Queue: pubsubQueue{p.conn, sub, p.Settings().MaxMemory}, CurrentTopic: sub.GetTopic(),
		Schemas: p.Schemas(topic), SchemasVersion: fmt.Sprint(topic, p.Settings().SchemaOf(topic)),
	}
}

func (p *pubsubBackend) Schemas(topic *pubsubpb.Topic) topicschema.Topic {
	client := pubsubpb.NewSchemaServiceClient(p.conn)
	return topicschema.New(topicschema.Options{
		Settings: topic.GetSchemaSettings,
		Local:    p.Settings().SchemaOf(topic),
		Fetch: func(ctx context.Context, name, revisionID string) (*pubsubpb.Schema, error) {
			if revisionID != "" {
				name += "@" + revisionID
			}
			return client.GetSchema(ctx, &pubsubpb.GetSchemaRequest{Name: name, View: pubsubpb.SchemaView_FULL})
		},
	})
}

// Publish uses the process's credentials, so only for a topic that the settings name.
func (p *pubsubBackend) Publish(ctx context.Context, topic string, messages []message.Message) ([]string, error) {
	if !slices.Contains(p.Topics(), topic) {
		return nil, errors.New("the settings do not name that topic; set SIDEPOST_TOPIC to publish from here")
	}
	request := &pubsubpb.PublishRequest{Topic: topic}
	for _, m := range messages {
		request.Messages = append(request.Messages, &pubsubpb.PubsubMessage{Data: m.Data, Attributes: m.Attributes.Map(), OrderingKey: m.OrderingKey})
	}
	response, err := pubsubpb.NewPublisherClient(p.conn).Publish(ctx, request)
	return response.GetMessageIds(), err
}

type pubsubQueue struct {
	conn      pubsub.Conn
	sub       config.Subscription
	maxMemory int64
}

func (pubsubQueue) Stats(context.Context) *broker.Stats { return nil }

func (q pubsubQueue) Read(ctx context.Context) browse.Reader { return readByLeasing(ctx, q) }

func (q pubsubQueue) Look(ctx context.Context, _ uint64, _ bool) (browse.Reader, error) {
	return q.Read(ctx), nil
}

func (q pubsubQueue) Open(proxy.Shape) Source {
	return pubsub.New(q.conn, pubsub.Options{
		Subscription: q.sub.GetName(),
		Ordered:      q.sub.GetEnableMessageOrdering(),
		MinExtension: q.sub.Delivery.MinDurationPerAckExtension,
		MaxExtension: q.sub.Delivery.MaxDurationPerAckExtension,
		MaxMemory:    q.maxMemory,
	})
}
