package jetstream

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/standin/natstest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

func TestPublishedIDsNameTheStoredMessages(t *testing.T) {
	b := mustDeclareOrders(t, natstest.Start(t, 1), 0, ordersSub("ship", false, time.Hour))
	stream := ordersStream(t, b)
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
				raw, err := stream.GetMsg(t.Context(), id%idsPerStream)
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

func TestBatchBeyondTheServersLimitNamesTheSetting(t *testing.T) {
	const limit = 5
	c := natstest.Start(t, 1, func(o *server.Options) { o.JetStreamLimits.MaxBatchSize = limit })
	b := mustDeclareOrders(t, c, 0, ordersSub("ship", true, time.Hour))
	publish := func(n int) error {
		_, err := b.Publish(t.Context(), ordersTopic, slices.Repeat([]message.Message{{Data: []byte("x"), OrderingKey: "k"}}, n))
		return err
	}
	for _, n := range []int{limit + 1, 3 * limit} {
		if err := publish(n); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "batch.max_msgs") {
			t.Errorf("%d messages: %v", n, err)
		}
	}
	if err := publish(limit); err != nil {
		t.Fatal(err)
	}
	if stored := ordersStream(t, b).CachedInfo().State.Msgs; stored != limit {
		t.Errorf("the stream has %d messages, want %d", stored, limit)
	}
}

func TestBatchesWaitHereForASlowServer(t *testing.T) {
	const total = 10 * maxUnconfirmedBatches
	b := mustDeclareOrders(t, natstest.Start(t, 1), 0)
	server := must(b.conn.SubscribeSync("slow"))(t)
	var publishers sync.WaitGroup
	defer publishers.Wait()
	for range total {
		publishers.Go(func() {
			if _, err := b.storeBatch(t.Context(), []nats.Msg{{Subject: "slow"}}); err != nil {
				t.Error(err)
			}
		})
	}
	for range total {
		commit := must(server.NextMsgWithContext(t.Context()))(t)
		if waiting, _, _ := server.Pending(); waiting >= maxUnconfirmedBatches {
			t.Errorf("%d more batches wait in the server", waiting)
		}
		if err := commit.Respond([]byte(`{"seq":1}`)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEachLetterIsForwardedOrRefusedAlone(t *testing.T) {
	keeper := ordersSub("keeper", false, time.Hour)
	keeper.Filter = "attributes:kept"
	b := mustDeclareOrders(t, natstest.Start(t, 1), 0, keeper)
	kept := message.Attributes{{Key: "kept"}}
	err := b.forward(t.Context(), ordersTopic, []message.Message{
		{Data: []byte("filtered out")}, {Data: []byte("good"), Attributes: kept}, {Data: make([]byte, b.conn.MaxPayload()), Attributes: kept},
	})
	refused, _ := errors.AsType[*proxy.Refused](err)
	if refused == nil || len(refused.Guilty) != 2 || !strings.Contains(refused.Guilty[0], "discard") || !strings.Contains(refused.Guilty[2], "max_payload") {
		t.Errorf("got %#v", err)
	}
	if stored := ordersStream(t, b).CachedInfo().State.Msgs; stored != 1 {
		t.Errorf("the stream has %d letters, want 1", stored)
	}
}

func TestTopicsShareNoID(t *testing.T) {
	b, err := Connect(t.Context(), Options{URLs: []string{natstest.Start(t, 1).URL()}})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	topics := []*pubsubpb.Topic{{Name: ordersTopic}, {Name: ordersTopic + "-dead"}}
	if err := b.Declare(t.Context(), nil, topics, nil); err != nil {
		t.Fatal(err)
	}
	seen := map[uint64]bool{}
	for _, topic := range topics {
		ids, err := b.Publish(t.Context(), topic.Name, []message.Message{{Data: []byte("x")}})
		if err != nil || seen[ids[0]] {
			t.Fatalf("got IDs %v, %v", ids, err)
		}
		seen[ids[0]] = true
	}
}
