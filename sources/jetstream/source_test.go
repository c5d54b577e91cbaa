package jetstream

import (
	"math"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/standin/natstest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sources/sourcetest"
)

func openFixture(t *testing.T, ordered bool) sourcetest.Fixture {
	const events, dead, discarding = "projects/p/topics/events", "projects/p/topics/dead", "projects/p/topics/discarding"
	t.Parallel()
	b, err := Connect(t.Context(), Options{URLs: []string{natstest.Start(t, 1).URL()}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	subscribe := func(id, topic string) Declared {
		return Declared{AckWait: 10 * time.Second, Subscription: &pubsubpb.Subscription{
			Name: "projects/p/subscriptions/" + id, Topic: topic, EnableMessageOrdering: ordered, MessageRetentionDuration: durationpb.New(time.Hour),
		}}
	}
	subs := []Declared{subscribe("events", events), subscribe("dead", dead)}
	if err := b.Declare(t.Context(), nil, []*pubsubpb.Topic{{Name: events}, {Name: dead}, {Name: discarding}}, subs); err != nil {
		t.Fatal(err)
	}
	open := func(sub Declared) proxy.Source {
		s := b.Known(sub.GetName()).Open(math.MaxInt)
		t.Cleanup(func() {
			if err := s.Close(); err != nil {
				t.Error(err)
			}
		})
		return s
	}
	return sourcetest.Fixture{
		Source: open(subs[0]), DeadLetters: open(subs[1]), DeadLetterTopic: dead, DiscardingTopic: discarding,
		Publish: func(messages []message.Message) error {
			for i := range messages { // a request has one ordering key
				if _, err := b.Publish(t.Context(), events, messages[i:i+1]); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func TestContract(t *testing.T) { sourcetest.Suite{Open: openFixture}.Run(t) }
