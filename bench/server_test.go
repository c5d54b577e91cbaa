package main

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func serveBacklog(t *testing.T, count int) (*ledger, pubsubpb.SubscriberClient) {
	t.Helper()
	l := newLedger(must(newOrder(1024, paddings["plain"])), count)
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", anyPort))
	server := newServer(must(newBacklog(l, shape{})))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { _ = conn.Close() })
	return l, pubsubpb.NewSubscriberClient(conn)
}

// exchange sends a request and checks how many messages the next response holds.
func exchange(t *testing.T, s pubsubpb.Subscriber_StreamingPullClient, request *pubsubpb.StreamingPullRequest, want int) []*pubsubpb.ReceivedMessage {
	t.Helper()
	if err := s.Send(request); err != nil {
		t.Fatal(err)
	}
	got := must(s.Recv()).ReceivedMessages
	if len(got) != want {
		t.Fatalf("got %d messages, want %d", len(got), want)
	}
	return got
}

func TestEachStreamHasItsOwnFlowControl(t *testing.T) {
	l, client := serveBacklog(t, 10)
	byCount, byBytes := must(client.StreamingPull(t.Context())), must(client.StreamingPull(t.Context()))
	got := exchange(t, byCount, &pubsubpb.StreamingPullRequest{Subscription: subscription, MaxOutstandingMessages: 3, ProtocolVersion: 1}, 3)
	exchange(t, byBytes, &pubsubpb.StreamingPullRequest{Subscription: subscription, MaxOutstandingBytes: 1500}, 2)
	m := got[2]
	if n, ok := l.order.numberOf(m.Message.Data); !ok || n != 2 || len(m.Message.Data) != 1024 || !json.Valid(m.Message.Data) || len(m.AckId) != ackIDLength {
		t.Errorf("the third message is %v", m)
	}

	modack := &pubsubpb.ModifyAckDeadlineRequest{Subscription: subscription, AckIds: []string{m.AckId}, AckDeadlineSeconds: 10}
	must(client.ModifyAckDeadline(t.Context(), modack))
	exchange(t, byCount, &pubsubpb.StreamingPullRequest{}, 0) // still full, yet the keepalive is answered

	modack.AckDeadlineSeconds = 0
	must(client.ModifyAckDeadline(t.Context(), modack))
	if again := must(byCount.Recv()).ReceivedMessages; len(again) != 1 || again[0].Message.MessageId != m.Message.MessageId {
		t.Errorf("a nack brought %v", again)
	}
	exchange(t, byCount, &pubsubpb.StreamingPullRequest{AckIds: []string{got[0].AckId, got[1].AckId}}, 2)

	if err := byCount.CloseSend(); err != nil {
		t.Fatal(err)
	}
	if _, err := byCount.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("a half-closed stream gave %v", err)
	}
}

func TestAKeyStaysOnOneStream(t *testing.T) {
	b := must(newBacklog(newLedger(must(newOrder(1024, paddings["plain"])), 4), shape{keys: 1}))
	first, second := b.open(1, 0), b.open(1, 0)
	if b.lease(first) == nil || b.lease(second) != nil {
		t.Error("only the first stream should have the key")
	}
	if b.settle([][]byte{[]byte(firstNumber)}, true); b.lease(second) == nil {
		t.Error("the key stayed after its ack")
	}
}

func TestARunPassesOnlyIfWhatWasAckedArrived(t *testing.T) {
	for name, c := range map[string]struct {
		deliver func(l *ledger, payload []byte)
		want    string
	}{
		"delivered": {(*ledger).arrive, ""},
		"dropped":   {func(*ledger, []byte) {}, "acked before it reached"},
		"cut short": {func(l *ledger, payload []byte) { l.arrive(payload[:100]) }, "never published"},
	} {
		t.Run(name, func(t *testing.T) {
			l, client := serveBacklog(t, 1)
			m := exchange(t, must(client.StreamingPull(t.Context())), &pubsubpb.StreamingPullRequest{Subscription: subscription}, 1)[0]
			c.deliver(l, m.Message.Data)
			must(client.Acknowledge(t.Context(), &pubsubpb.AcknowledgeRequest{Subscription: subscription, AckIds: []string{m.AckId}}))
			if err := <-l.verdict; (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("the verdict is %v, want %q", err, c.want)
			}
		})
	}
}

func TestEveryPaddingGivesJSONOfTheSize(t *testing.T) {
	for name, p := range paddings {
		for _, size := range []int{100, 1024, 65536} {
			if o := must(newOrder(size, p)); len(o) != size || !json.Valid(o) || o.fields().ID != firstNumber {
				t.Errorf("%s padding of %d bytes gave %.200s", name, size, o)
			}
		}
	}
}
