package jetstream

import (
	"context"
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/sidepost/sidepost/internal/standin/natstest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// The first layout's names for ordersTopic and its subscriptions.
const firstStream = "sidepost_orders-v1_2224082b79024c6b"

var firstFeeds = map[string]string{"ship": "sidepost_ship_cd7ab7b3ea022fc3", "audit": "sidepost_audit_621bc36416422388"}

// buildFirstLayout stores m1 to m4, of one key. The ordered subscription ship
// has acked m1 and m2 and failed twice on m3. The unordered audit has acked m2.
func buildFirstLayout(t *testing.T, server js.JetStream) {
	ctx, buckets := t.Context(), map[string]js.KeyValue{}
	for name, ttl := range map[string]time.Duration{"sidepost_catalog": 0, "sidepost_progress": 0, "sidepost_owners": 10 * time.Second} {
		buckets[name] = must(server.CreateKeyValue(ctx, js.KeyValueConfig{Bucket: name, TTL: ttl}))(t)
	}
	stream := must(server.CreateStream(ctx, js.StreamConfig{
		Name: firstStream, Description: ordersTopic, Subjects: []string{firstStream + ".*"},
		Retention: js.InterestPolicy, Discard: js.DiscardNew, AllowAtomicPublish: true, MaxAge: time.Hour,
	}))(t)
	for id, consumers := range map[string]int{"ship": 32, "audit": 1} {
		must(buckets["sidepost_catalog"].PutString(ctx, "subscription."+firstFeeds[id], firstStream))(t)
		for i := range consumers {
			config := js.ConsumerConfig{
				Durable: fmt.Sprint(firstFeeds[id], "_", i), DeliverPolicy: js.DeliverByStartSequencePolicy, OptStartSeq: 1,
				AckPolicy: js.AckExplicitPolicy, AckWait: 30 * time.Second, MaxDeliver: -1, MaxAckPending: -1,
				Metadata: map[string]string{
					"sidepost.subscription": "projects/shop/subscriptions/" + id, "sidepost.ordered": strconv.FormatBool(consumers > 1),
					"sidepost.filter": "", "sidepost.retention": "1h0m0s",
				},
			}
			if consumers > 1 {
				config.AckWait, config.FilterSubject = 5*time.Minute, fmt.Sprint(firstStream, ".", i)
			}
			must(stream.CreateConsumer(ctx, config))(t)
		}
	}
	for n := range 4 {
		m := message.Message{Data: fmt.Append(nil, "m", n+1), OrderingKey: "k"}
		must(server.PublishMsg(ctx, &nats.Msg{Subject: firstStream + ".29", Header: nats.Header{"Sidepost-Format": {"pubsub"}}, Data: m.AppendContent(nil)}))(t)
	}
	for msg := range must(must(stream.Consumer(ctx, firstFeeds["audit"]+"_0"))(t).Fetch(2))(t).Messages() {
		if must(msg.Metadata())(t).Sequence.Stream == 2 {
			must(0, msg.DoubleAck(ctx))(t)
		} else {
			must(0, msg.Nak())(t)
		}
	}
	partition := must(stream.Consumer(ctx, firstFeeds["ship"]+"_29"))(t).CachedInfo()
	must(buckets["sidepost_progress"].PutString(ctx, partition.Name, fmt.Sprintf(`{"consumerCreated":%q,"through":3,"unacked":%q,"failures":{"3":2}}`,
		partition.Created.Format(time.RFC3339Nano), base64.StdEncoding.EncodeToString(must(roaring64.BitmapOf(3).ToBytes())(t)))))(t)
}

// receive returns each of the next n messages as its text, ID and attempt, sorted.
func receive(t *testing.T, s *Subscription, n int) (got []string) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	source := s.Open(math.MaxInt)
	defer source.Close()
	source.Allow(proxy.Limits{Messages: 100, Bytes: 1 << 20})
	for len(got) < n {
		for _, d := range must(source.Receive(ctx))(t) {
			got = append(got, fmt.Sprintf("%s %s %d", d.Data, d.ID, d.Attempt))
		}
	}
	return slices.Sorted(slices.Values(got))
}

func TestFirstLayoutOpensWithItsBacklogAndProgress(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1)
	buildFirstLayout(t, c.Connect())
	ship := ordersSub("ship", true, time.Hour)
	if _, err := declareOrders(t, c, 0, ordersSub("ship", false, time.Hour)); err == nil {
		t.Error("its ordering could be changed")
	}
	b := mustDeclareOrders(t, c, 0, ship)
	must(b.sweep(t.Context(), must(b.sweep(t.Context(), nil))(t)))(t)
	if got := receive(t, b.Known(ship.GetName()), 2); !slices.Equal(got, []string{"m3 3 3", "m4 4 1"}) {
		t.Errorf("ship has %q", got)
	}
	audit := b.Known("projects/shop/subscriptions/audit")
	if got := receive(t, audit, 3); !slices.Equal(got, []string{"m1 1 2", "m3 3 1", "m4 4 1"}) || !audit.Withdrawn() || audit.Topic().GetName() != ordersTopic {
		t.Errorf("the undeclared audit has %q, and is %v", got, audit.Settings())
	}
}
