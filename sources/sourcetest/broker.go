package sourcetest

import (
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// OnBroker sets up a fixture on a new embedded broker. Connect returns a source
// for one of its subscriptions.
func OnBroker(t *testing.T, ordered bool, connect func(*broker.Broker, *broker.Subscription) proxy.Source) Fixture {
	const events, dead, discarding = "projects/p/topics/events", "projects/p/topics/dead", "projects/p/topics/discarding"
	r := rig{T: t}
	b, err := broker.Open(t.TempDir(), broker.Options{})
	r.must(err)
	t.Cleanup(func() { r.must(b.Close()) })
	for _, name := range []string{events, dead, discarding} {
		r.must(b.CreateTopic(&pubsubpb.Topic{Name: name}))
	}
	subscribe := func(id, topic string) proxy.Source {
		s, err := b.CreateSubscription(&pubsubpb.Subscription{
			Name: "projects/p/subscriptions/" + id, Topic: topic, EnableMessageOrdering: ordered,
			AckDeadlineSeconds: 10, MessageRetentionDuration: durationpb.New(time.Hour),
		}, broker.FromAPI)
		r.must(err)
		return connect(b, s)
	}
	return Fixture{
		Source: subscribe("events", events), DeadLetters: subscribe("dead", dead),
		DeadLetterTopic: dead, DiscardingTopic: discarding,
		Publish: func(messages []message.Message) error {
			_, err := b.Publish(events, messages)
			return err
		},
	}
}
