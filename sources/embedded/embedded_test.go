package embedded_test

import (
	"errors"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sources/embedded"
	"github.com/sidepost/sidepost/sources/sourcetest"
)

func TestContract(t *testing.T) {
	for name, perKey := range map[string]int{"one of a key": 1, "batches of a key": 100} {
		open := func(t *testing.T, ordered bool) sourcetest.Fixture {
			intents := map[proxy.Source]proxy.IntentKeeper{}
			f := sourcetest.OnBroker(t, ordered, func(b *broker.Broker, s *broker.Subscription) proxy.Source {
				source := embedded.New(b, s, perKey)
				intents[source] = embedded.Intents{Subscription: s}
				return source
			})
			f.Intents = intents[f.Source]
			return f
		}
		t.Run(name, sourcetest.Suite{Open: open, FakeTime: true}.Run)
	}
}

func TestForwardNamesTheLettersThatWouldBeDiscarded(t *testing.T) {
	const dead = "projects/p/topics/dead"
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	b, err := broker.Open(t.TempDir(), broker.Options{})
	must(err)
	defer func() { must(b.Close()) }()
	must(b.CreateTopic(&pubsubpb.Topic{Name: dead}))
	s, err := b.CreateSubscription(&pubsubpb.Subscription{Name: "projects/p/subscriptions/dead", Topic: dead, Filter: "attributes:wanted", MessageRetentionDuration: durationpb.New(time.Hour)}, broker.FromAPI)
	must(err)

	wanted := message.Message{Attributes: message.Attributes{{Key: "wanted"}}}
	err = embedded.New(b, s, 1).Forward(t.Context(), dead, []message.Message{wanted, {Data: []byte("other")}, wanted})
	if refused, ok := errors.AsType[*proxy.Refused](err); !ok || len(refused.Guilty) != 1 || refused.Guilty[1] == "" {
		t.Errorf("got %#v, want a refusal of the second letter", err)
	}
	if n := s.Stats().Backlog; n != 2 {
		t.Errorf("%d letters were published, want the other 2", n)
	}
}
