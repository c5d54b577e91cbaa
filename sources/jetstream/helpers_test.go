package jetstream

import (
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	js "github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/standin/natstest"
)

const ordersTopic = "projects/shop/topics/orders.v1"

func ordersSub(id string, ordered bool, retention time.Duration) Declared {
	return Declared{Subscription: &pubsubpb.Subscription{
		Name: "projects/shop/subscriptions/" + id, Topic: ordersTopic,
		EnableMessageOrdering: ordered, MessageRetentionDuration: durationpb.New(retention),
	}}
}

func declareOrders(t *testing.T, c *natstest.Cluster, maxBytes int64, subs ...Declared) (*Broker, error) {
	b, err := Connect(t.Context(), Options{URLs: []string{c.URL()}, MaxBytes: maxBytes})
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = b.Close() })
	return b, b.Declare(t.Context(), nil, []*pubsubpb.Topic{{Name: ordersTopic}}, subs)
}

func mustDeclareOrders(t *testing.T, c *natstest.Cluster, maxBytes int64, subs ...Declared) *Broker {
	t.Helper()
	b, err := declareOrders(t, c, maxBytes, subs...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func ordersStream(t *testing.T, b *Broker) js.Stream {
	t.Helper()
	stream, err := b.js.Stream(t.Context(), natsName(ordersTopic))
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

// must returns a call's value once it is given the test, which it fails after an error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
