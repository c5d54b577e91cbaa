package jetstream

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sidepost/sidepost/internal/standin/natstest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

func TestRequestsKeepWithinTheServersBatchLimit(t *testing.T) {
	t.Parallel()
	const published = 20
	c := natstest.Start(t, 1, func(o *server.Options) { o.JetStreamLimits.MaxRequestBatch = 3 })
	subs := []Declared{ordersSub("shared", false, time.Hour), ordersSub("ordered", true, time.Hour)}
	b := mustDeclareOrders(t, c, 0, subs...)
	if _, err := b.Publish(t.Context(), ordersTopic, slices.Repeat([]message.Message{{Data: []byte("x"), OrderingKey: "k"}}, published)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, sub := range subs {
		s := b.Known(sub.GetName()).Open(math.MaxInt)
		t.Cleanup(func() { _ = s.Close() })
		s.Allow(proxy.Limits{Messages: 100, Bytes: 1 << 20})
		for received := 0; received < published; {
			deliveries, err := s.Receive(ctx)
			if err != nil {
				t.Fatalf("%s after %d messages: %v", sub.GetName(), received, err)
			}
			received += len(deliveries)
		}
	}
}
