package e2e

import (
	"context"
	"slices"
	"testing"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/standin/natstest"
)

// The resources that the variables declare by default, and a dead-letter topic.
const (
	topic            = "projects/local/topics/events"
	subscription     = "projects/local/subscriptions/events-sub"
	deadTopic        = "projects/local/topics/dead"
	deadSubscription = "projects/local/subscriptions/dead"
)

// A client is Google's own, connected to one run of a process.
type client struct {
	*pubsub.Client
	conn *grpc.ClientConn
	t    *testing.T
	ctx  context.Context
}

func (p *process) client() *client {
	t := p.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	// Given a connection, the client looks for no credentials.
	conn, err := grpc.NewClient("passthrough:///"+p.API, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(t, err)
	c, err := pubsub.NewClient(ctx, "local", option.WithGRPCConn(conn))
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return &client{c, conn, t, ctx}
}

// create makes the default topic, and the default subscription with any push settings.
func (c *client) create(push *pubsubpb.PushConfig) *pubsubpb.Subscription {
	c.t.Helper()
	_, err := c.TopicAdminClient.CreateTopic(c.ctx, &pubsubpb.Topic{Name: topic})
	must(c.t, err)
	created, err := c.SubscriptionAdminClient.CreateSubscription(c.ctx, &pubsubpb.Subscription{Name: subscription, Topic: topic, PushConfig: push})
	must(c.t, err)
	return created
}

// publish sends texts to the default topic and returns their IDs.
func (c *client) publish(texts ...string) []string {
	c.t.Helper()
	messages := make([]*pubsub.Message, len(texts))
	for i, text := range texts {
		messages[i] = &pubsub.Message{Data: []byte(text)}
	}
	return c.publishMessages(messages...)
}

func (c *client) publishMessages(messages ...*pubsub.Message) []string {
	c.t.Helper()
	publisher := c.Publisher(topic)
	publisher.EnableMessageOrdering = true
	defer publisher.Stop()
	var results []*pubsub.PublishResult
	for _, m := range messages {
		results = append(results, publisher.Publish(c.ctx, m))
	}
	var ids []string
	for _, result := range results {
		id, err := result.Get(c.ctx)
		must(c.t, err)
		ids = append(ids, id)
	}
	return ids
}

func tagged(text, tag string) *pubsub.Message {
	return &pubsub.Message{Data: []byte(text), Attributes: map[string]string{"t": tag}}
}

func keyed(key string, texts ...string) []*pubsub.Message {
	messages := make([]*pubsub.Message, len(texts))
	for i, text := range texts {
		messages[i] = &pubsub.Message{Data: []byte(text), OrderingKey: key}
	}
	return messages
}

// tryPublish publishes through the bare client, which does not retry a refusal.
func (c *client) tryPublish(text string) error {
	_, err := pubsubpb.NewPublisherClient(c.conn).Publish(c.ctx, &pubsubpb.PublishRequest{Topic: topic, Messages: []*pubsubpb.PubsubMessage{{Data: []byte(text)}}})
	return err
}

// pull leases messages until it has at least n.
func (c *client) pull(subscription string, n int) []*pubsubpb.ReceivedMessage {
	c.t.Helper()
	var got []*pubsubpb.ReceivedMessage
	for len(got) < n {
		response, err := c.SubscriptionAdminClient.Pull(c.ctx, &pubsubpb.PullRequest{Subscription: subscription, MaxMessages: 1000})
		must(c.t, err)
		got = append(got, response.ReceivedMessages...)
	}
	return got
}

// pullTexts pulls exactly the given texts, and returns their ack IDs.
func (c *client) pullTexts(texts ...string) (ackIDs []string) {
	c.t.Helper()
	var got []string
	for _, m := range c.pull(subscription, len(texts)) {
		got, ackIDs = append(got, string(m.GetMessage().GetData())), append(ackIDs, m.GetAckId())
	}
	if !slices.Equal(got, texts) {
		c.t.Fatalf("pulled %q, want %q", got, texts)
	}
	return ackIDs
}

func (c *client) ack(subscription string, ackIDs ...string) {
	c.t.Helper()
	must(c.t, c.SubscriptionAdminClient.Acknowledge(c.ctx, &pubsubpb.AcknowledgeRequest{Subscription: subscription, AckIds: ackIDs}))
}

// describe returns the default subscription.
func (c *client) describe() *pubsubpb.Subscription {
	c.t.Helper()
	s, err := c.SubscriptionAdminClient.GetSubscription(c.ctx, &pubsubpb.GetSubscriptionRequest{Subscription: subscription})
	must(c.t, err)
	return s
}

// wantEmpty expects a subscription to have nothing ready.
func (c *client) wantEmpty(subscription string) {
	c.t.Helper()
	//nolint:staticcheck // Deprecated, but the one way to ask without waiting.
	response, err := c.SubscriptionAdminClient.Pull(c.ctx, &pubsubpb.PullRequest{Subscription: subscription, MaxMessages: 10, ReturnImmediately: true})
	must(c.t, err)
	if len(response.ReceivedMessages) > 0 {
		c.t.Errorf("%s holds %v, want nothing", subscription, response.ReceivedMessages)
	}
}

// A starter starts a sidecar that delivers the default subscription. The
// client is that of the broker behind it.
type starter func(env ...string) (*process, *client)

// onBothSources runs test on the embedded broker, and on source pubsub with
// another Sidepost standing for Google's.
func onBothSources(t *testing.T, test func(*testing.T, starter)) {
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, func(env ...string) (*process, *client) {
			p := start(t, env...)
			return p, p.client()
		})
	})
	t.Run("pubsub", func(t *testing.T) {
		t.Parallel()
		test(t, func(env ...string) (*process, *client) {
			upstream := startUpstream(t)
			return start(t, slices.Concat(pullingFrom(upstream), env)...), upstream.client()
		})
	})
}

// startUpstream stands for Google's Pub/Sub, with the default subscription and one for dead letters.
func startUpstream(t *testing.T) *process {
	t.Helper()
	return start(t, "SIDEPOST_CONFIG="+writeFile(t, "upstream.yaml", "subscriptions: [{name: events-sub, topic: events}, {name: dead, topic: dead}]"))
}

func pullingFrom(upstream *process) []string {
	return []string{"SIDEPOST_SOURCE=pubsub", "SIDEPOST_API_ADDRESS=", "SIDEPOST_SUBSCRIPTION=" + subscription, "PUBSUB_EMULATOR_HOST=" + upstream.API}
}

func wantStatus(t *testing.T, err error, code codes.Code, parts ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want %v", err, code)
	}
	wantText(t, err.Error(), parts...)
}

// onBothBrokers runs test on each source that serves the API. Start is that of this package, on that source.
func onBothBrokers(t *testing.T, test func(t *testing.T, start launcher)) {
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		test(t, start)
	})
	t.Run("jetstream", func(t *testing.T) {
		t.Parallel()
		test(t, startOnJetStream)
	})
}

type launcher func(t *testing.T, env ...string) *process

func startOnJetStream(t *testing.T, env ...string) *process {
	t.Helper()
	return start(t, append(env, sourceOf(natstest.Start(t, 1)))...)
}

// retaining declares the default topic with a retention, and its subscription with any more fields.
func retaining(t *testing.T, fields string) string {
	return "SIDEPOST_CONFIG=" + writeFile(t, "sidepost.yaml",
		"topics: [{name: events, messageRetentionDuration: 7200s}]\nsubscriptions: [{name: events-sub, topic: events, "+fields+"}]")
}
