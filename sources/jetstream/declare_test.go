package jetstream

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/nats-io/nats.go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/natstest"
	"github.com/sidepost/sidepost/message"
)

const ordersTopic = "projects/shop/topics/orders.v1"

func ordersSub(id string, ordered bool, retention time.Duration) Subscription {
	return Subscription{Subscription: &pubsubpb.Subscription{
		Name: "projects/shop/subscriptions/" + id, Topic: ordersTopic,
		EnableMessageOrdering: ordered, MessageRetentionDuration: durationpb.New(retention),
	}}
}

func declareOrders(t *testing.T, c *natstest.Cluster, maxBytes int64, subs ...Subscription) (*Broker, error) {
	b, err := Connect(t.Context(), Options{URLs: []string{c.URL()}, MaxBytes: maxBytes})
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = b.Close() })
	return b, b.Declare(t.Context(), []*pubsubpb.Topic{{Name: ordersTopic}}, subs)
}

func mustDeclareOrders(t *testing.T, c *natstest.Cluster, maxBytes int64, subs ...Subscription) *Broker {
	t.Helper()
	b, err := declareOrders(t, c, maxBytes, subs...)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestReplicasThatStartTogetherAgree(t *testing.T) {
	c := natstest.Start(t, 3)
	sub := ordersSub("ship", true, time.Hour)
	var starting sync.WaitGroup
	for range 3 {
		starting.Go(func() {
			b, err := declareOrders(t, c, 0, sub)
			if err == nil {
				err = b.Revise(t.Context(), ordersTopic, func(old []byte) ([]byte, error) { return append(slices.Clip(old), 'x'), nil })
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	b := mustDeclareOrders(t, c, 0, sub)
	stream, err := b.js.Stream(t.Context(), natsName(ordersTopic))
	if err != nil {
		t.Fatal(err)
	}
	if info := stream.CachedInfo(); info.State.Consumers != partitions || info.Config.Replicas != 3 || info.Config.MaxAge != time.Hour {
		t.Errorf("%d consumers on %+v", info.State.Consumers, info.Config)
	}
	if record, err := b.Record(t.Context(), ordersTopic); string(record) != "xxx" {
		t.Errorf("the record is %q, %v", record, err)
	}
}

func TestRedeclaringKeepsWhatOthersNeed(t *testing.T) {
	c := natstest.Start(t, 1)
	mustDeclareOrders(t, c, 0, ordersSub("audit", false, 48*time.Hour))
	b := mustDeclareOrders(t, c, 0, ordersSub("ship", false, time.Hour))

	filtered, moved := ordersSub("ship", false, time.Hour), ordersSub("ship", false, time.Hour)
	filtered.Filter, moved.Stream = "attributes:a", "OTHER"
	for _, changed := range []Subscription{ordersSub("ship", true, time.Hour), filtered, moved} {
		if _, err := declareOrders(t, c, 0, changed); err == nil || !strings.Contains(err.Error(), "cannot change") {
			t.Errorf("declaring %v: %v", changed, err)
		}
	}
	stream, err := b.js.Stream(t.Context(), natsName(ordersTopic))
	if err != nil {
		t.Fatal(err)
	}
	if info := stream.CachedInfo(); info.State.Consumers != 2 || info.Config.MaxAge != 48*time.Hour {
		t.Errorf("%d consumers, and messages are kept for %v", info.State.Consumers, info.Config.MaxAge)
	}
}

func TestPublishedIDsNameTheStoredMessages(t *testing.T) {
	b := mustDeclareOrders(t, natstest.Start(t, 1), 0, ordersSub("ship", false, time.Hour))
	stream, err := b.js.Stream(t.Context(), natsName(ordersTopic))
	if err != nil {
		t.Fatal(err)
	}
	var publishers sync.WaitGroup
	for i := range 80 {
		publishers.Go(func() {
			key := strings.Repeat("k", i%4*i)
			msgs := make([]message.Message, 3)
			for n := range msgs {
				msgs[n] = message.Message{Data: []byte{byte(i), byte(n)}, OrderingKey: key, Attributes: message.Attributes{{Key: "a: é", Value: " x\r\ny "}}}
			}
			ids, err := b.Publish(t.Context(), ordersTopic, msgs)
			if err != nil {
				t.Error(err)
			}
			for n, id := range ids {
				raw, err := stream.GetMsg(t.Context(), id)
				if err != nil {
					t.Error(err)
					return
				}
				var got message.Message
				decode(new(message.Decoder), &nats.Msg{Header: raw.Header, Data: raw.Data}, &got)
				if !slices.Equal(got.AppendContent(nil), msgs[n].AppendContent(nil)) {
					t.Errorf("message %d is %+v, want %+v", id, got, msgs[n])
				}
			}
		})
	}
	publishers.Wait()
}

func TestPublishRefusals(t *testing.T) {
	c := natstest.Start(t, 1)
	b := mustDeclareOrders(t, c, 4000)
	m := message.Message{Data: make([]byte, 3000), OrderingKey: "k"}
	if _, err := b.Publish(t.Context(), ordersTopic, []message.Message{m}); err != nil {
		t.Errorf("without a subscription: %v", err)
	}
	if err := b.forward(t.Context(), ordersTopic, []message.Message{m}); err == nil || !strings.Contains(err.Error(), "discard") {
		t.Errorf("a dead letter without a subscription: %v", err)
	}
	b = mustDeclareOrders(t, c, 4000, ordersSub("ship", false, time.Hour))
	if err := b.forward(t.Context(), ordersTopic, []message.Message{m}); err != nil {
		t.Fatal(err)
	}
	for _, msgs := range [][]message.Message{{m}, {m, m}} {
		if _, err := b.Publish(t.Context(), ordersTopic, msgs); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("%d more on a full stream: %v", len(msgs), err)
		}
	}
	m.Data = make([]byte, b.conn.MaxPayload())
	if _, err := b.Publish(t.Context(), ordersTopic, []message.Message{m}); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "max_payload") {
		t.Errorf("a large message: %v", err)
	}
}

func TestPlainNATSMessagesDecode(t *testing.T) {
	var m message.Message
	decode(new(message.Decoder), &nats.Msg{Subject: "a.b", Data: []byte{0xff}, Header: nats.Header{formatHeader: {formatProto}}}, &m)
	if m.OrderingKey != "a.b" || len(m.Data) != 1 {
		t.Errorf("a corrupt body gives %+v", m)
	}
	decode(new(message.Decoder), &nats.Msg{Subject: "a.b", Header: nats.Header{keyHeader: {"k"}, "B": {"1", "2"}, "A": {"\xff"}}}, &m)
	if want := (message.Attributes{{Key: "A", Value: "\uFFFD"}, {Key: "B", Value: "1, 2"}}); m.OrderingKey != "k" || !slices.Equal(m.Attributes, want) {
		t.Errorf("headers give %+v", m)
	}
}

func TestOldServersAreRefused(t *testing.T) {
	for version, ok := range map[string]bool{"2.9.25": false, "2.12.4": false, "2.14.0-RC.1": true, "3.0.0": true} {
		if err := checkVersion(version); (err == nil) != ok {
			t.Errorf("%s: %v", version, err)
		}
	}
}
