package pubsub

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/proxy"
)

const subscription = "projects/p/subscriptions/s"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A broker is one subscription with Google's flow control. Its leases never expire.
type broker struct {
	pubsubpb.UnimplementedSubscriberServer
	pubsubpb.UnimplementedPublisherServer

	mu sync.Mutex
	// The script.
	properties  *pubsubpb.StreamingPullResponse_SubscriptionProperties
	emulator    bool  // it ignores grants, keepalives and half-closes
	throttled   bool  // a stream carries streamRate
	streamError error // refuses new streams
	settleError func(ids []string) error
	publisher

	backlog []*pubsubpb.PubsubMessage
	leases  map[string]lease
	peak    int // the most leases at once
	serial  int
	streams []*brokerStream // open
	opened  []*pubsubpb.StreamingPullRequest
	acks    []*pubsubpb.AcknowledgeRequest
	modacks []*pubsubpb.ModifyAckDeadlineRequest
}

type lease struct {
	message *pubsubpb.PubsubMessage
	stream  *brokerStream
}

type brokerStream struct {
	room proxy.Limits
	mute bool
	out  chan *pubsubpb.StreamingPullResponse
	end  chan error
}

// with runs f under the lock, and then sends what it made possible.
func (b *broker) with(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	for _, st := range b.streams {
		hasRoom := func() bool {
			return len(b.backlog) > 0 && !st.mute && (b.emulator || st.room.Messages > 0 && st.room.Bytes > 0)
		}
		for hasRoom() {
			response := &pubsubpb.StreamingPullResponse{SubscriptionProperties: b.properties}
			for hasRoom() && len(response.ReceivedMessages) < 100 {
				response.ReceivedMessages = append(response.ReceivedMessages, b.lease(st))
			}
			st.out <- response
		}
	}
}

func (b *broker) lease(st *brokerStream) *pubsubpb.ReceivedMessage {
	m := b.backlog[0]
	b.backlog, b.serial = b.backlog[1:], b.serial+1
	id := fmt.Sprintf("%0200d", b.serial)
	b.leases[id], st.room = lease{m, st}, st.room.Minus(proxy.Limits{Messages: 1, Bytes: len(m.Data)})
	b.peak = max(b.peak, len(b.leases))
	return &pubsubpb.ReceivedMessage{AckId: id, Message: m, DeliveryAttempt: 3}
}

// add queues messages whose IDs count from first.
func (b *broker) add(first, count, size int, key string) {
	b.with(func() {
		for i := range count {
			b.backlog = append(b.backlog, &pubsubpb.PubsubMessage{MessageId: strconv.Itoa(first + i), Data: make([]byte, size), OrderingKey: key})
		}
	})
}

func (b *broker) dropStreams(err error) {
	b.with(func() {
		for _, st := range b.streams {
			st.end <- err
		}
		b.streams = nil
	})
}

func (b *broker) StreamingPull(call pubsubpb.Subscriber_StreamingPullServer) error {
	first, err := call.Recv()
	if err != nil {
		return err
	}
	st := &brokerStream{
		room: proxy.Limits{Messages: int(first.MaxOutstandingMessages), Bytes: int(first.MaxOutstandingBytes)},
		out:  make(chan *pubsubpb.StreamingPullResponse, 1000),
		end:  make(chan error, 2),
	}
	b.with(func() {
		if b.opened, err = append(b.opened, first), b.streamError; err == nil {
			b.streams = append(b.streams, st)
		}
	})
	if err != nil {
		return err
	}
	go b.listen(call, st)
	for {
		select {
		case response := <-st.out:
			_ = call.Send(response)
			if b.throttled {
				time.Sleep(time.Duration(proto.Size(response)) * time.Second / streamRate)
			}
		case err := <-st.end:
			for len(st.out) > 0 {
				_ = call.Send(<-st.out)
			}
			return err
		}
	}
}

func (b *broker) listen(call pubsubpb.Subscriber_StreamingPullServer, st *brokerStream) {
	var emulator bool
	b.with(func() { emulator = b.emulator })
	for _, err := call.Recv(); err == nil; _, err = call.Recv() {
		b.with(func() {
			if !emulator && !st.mute {
				st.out <- &pubsubpb.StreamingPullResponse{SubscriptionProperties: b.properties}
			}
		})
	}
	if emulator {
		<-call.Context().Done()
	}
	b.with(func() { b.streams = slices.DeleteFunc(b.streams, func(o *brokerStream) bool { return o == st }) })
	st.end <- nil
}

func (b *broker) free(id string) *pubsubpb.PubsubMessage {
	l, ok := b.leases[id]
	if ok {
		l.stream.room = l.stream.room.Plus(proxy.Limits{Messages: 1, Bytes: len(l.message.Data)})
		delete(b.leases, id)
	}
	return l.message
}

func (b *broker) Acknowledge(_ context.Context, r *pubsubpb.AcknowledgeRequest) (_ *emptypb.Empty, err error) {
	b.with(func() {
		if b.acks = append(b.acks, r); b.settleError != nil {
			err = b.settleError(r.AckIds)
		}
		for i := 0; err == nil && i < len(r.AckIds); i++ {
			b.free(r.AckIds[i])
		}
	})
	return &emptypb.Empty{}, err
}

// ModifyAckDeadline brings back, with a nacked message, the later ones of its key.
func (b *broker) ModifyAckDeadline(_ context.Context, r *pubsubpb.ModifyAckDeadlineRequest) (*emptypb.Empty, error) {
	b.with(func() {
		if b.modacks = append(b.modacks, r); r.AckDeadlineSeconds > 0 {
			return
		}
		for _, id := range r.AckIds {
			m := b.free(id)
			if m == nil {
				continue
			}
			b.backlog = append(b.backlog, m)
			for other, l := range b.leases {
				if m.OrderingKey != "" && l.message.OrderingKey == m.OrderingKey && other > id {
					b.backlog = append(b.backlog, b.free(other))
				}
			}
		}
		slices.SortFunc(b.backlog, func(a, b *pubsubpb.PubsubMessage) int { return number(a.MessageId) - number(b.MessageId) })
	})
	return &emptypb.Empty{}, nil
}

func number(id string) int {
	n, _ := strconv.Atoi(id)
	return n
}

// A rig is a source on a broker, in a synctest bubble.
type rig struct {
	*testing.T
	*Source
	b *broker
}

func scenario(t *testing.T, opts Options, run func(r rig)) {
	synctest.Test(t, func(t *testing.T) {
		b, listener := &broker{leases: map[string]lease{}}, bufconn.Listen(64<<10)
		server := grpc.NewServer(grpc.MaxRecvMsgSize(10_000_000), grpc.WaitForHandlers(true))
		pubsubpb.RegisterSubscriberServer(server, b)
		pubsubpb.RegisterPublisherServer(server, b)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()

		dial := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) })
		conn, err := grpc.NewClient("passthrough:///broker", append(emulatorOptions(), dial)...)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		opts.Subscription = subscription
		source := New(conn, opts)
		defer source.Close()
		run(rig{t, source, b})
	})
}

func (r rig) allow(messages int) { r.Allow(proxy.Limits{Messages: messages, Bytes: 1 << 30}) }

// receive returns exactly n messages.
func (r rig) receive(n int) (all []proxy.Delivery) {
	r.Helper()
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
	defer cancel()
	for len(all) < n {
		got, err := r.Receive(ctx)
		if all = append(all, got...); err != nil || len(all) > n {
			r.Fatalf("received %d of %d messages: %v", len(all), n, err)
		}
	}
	return all
}

// pump receives in the background. Each call of the result lets d pass, and
// returns what has arrived since the last.
func (r rig) pump() func(d time.Duration) []proxy.Delivery {
	batches := make(chan []proxy.Delivery, 1000)
	go func() {
		for {
			got, err := r.Receive(r.Context())
			if err != nil {
				if !errors.Is(err, ErrClosed) && r.Context().Err() == nil {
					r.Errorf("Receive: %v", err)
				}
				return
			}
			batches <- got
		}
	}()
	return func(d time.Duration) (all []proxy.Delivery) {
		pass(d)
		for len(batches) > 0 {
			all = append(all, <-batches...)
		}
		return all
	}
}

func pass(d time.Duration) {
	synctest.Sleep(d)
}

func leasesOf(deliveries []proxy.Delivery) (leases []proxy.Lease) {
	for _, d := range deliveries {
		leases = append(leases, d.Lease)
	}
	return leases
}

func (r rig) settle(op proxy.Op, deliveries []proxy.Delivery) {
	r.Helper()
	if lost, err := r.Settle(r.Context(), op, 20*time.Second, leasesOf(deliveries)); err != nil || len(lost) > 0 {
		r.Fatalf("Settle lost %d: %v", len(lost), err)
	}
}

// want compares a count, taken under the broker's lock.
func (r rig) want(what string, want int, count func() int) {
	r.Helper()
	var got int
	if r.b.with(func() { got = count() }); got != want {
		r.Errorf("%s: %d, want %d", what, got, want)
	}
}

func (b *broker) openedCount() int { return len(b.opened) }
func (b *broker) openCount() int   { return len(b.streams) }
func (b *broker) leaseCount() int  { return len(b.leases) }

func (r rig) wantOutage(err error, state proxy.State, remedy string) {
	r.Helper()
	if outage, ok := errors.AsType[*proxy.Outage](err); !ok || outage.State != state || !strings.Contains(err.Error(), remedy) {
		r.Errorf("got %v, want %s with %q", err, state, remedy)
	}
}

func wantEqual(t *testing.T, got, want proto.Message) {
	t.Helper()
	if !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
