package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/internal/standin/storagetest"
	"github.com/sidepost/sidepost/rules/deadletter"
)

// newSoakApp starts an application that refuses poison, and returns its address.
func newSoakApp(t *testing.T, book *ledger, subscription string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var pushed envelope
		if json.NewDecoder(r.Body).Decode(&pushed) != nil {
			panic(http.ErrAbortHandler) // the request was cut short
		}
		e := book.read(pushed.Message.Data)
		book.identify(pushed.Message.ID, e)
		if e.poison() {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		book.deliver(subscription, e)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// A ledgerTable refuses poison, and moves its rows to the ledger in each outage.
type ledgerTable struct {
	table
	book *ledger
}

const soakColumns = "n INT64"

func newSoakTable(t *testing.T, book *ledger) ledgerTable {
	tb := ledgerTable{newTable(t, soakColumns), book}
	tb.RefuseRows(func(row bigquerytest.Row) string {
		if eventOf(row).poison() {
			return "poison"
		}
		return ""
	})
	return tb
}

func eventOf(row bigquerytest.Row) event {
	n, _ := row["n"].(int64)
	return event(n)
}

func (tb ledgerTable) outage() (end func()) {
	tb.Deny(true)
	tb.collect()
	return func() { tb.Deny(false) }
}

// lostReplies also takes the second try of an append.
func (tb ledgerTable) lostReplies() (end func()) {
	tb.Inject(bigquerytest.Fault{LosesReply: true}, bigquerytest.Fault{LosesReply: true})
	return func() {}
}

func (tb ledgerTable) collect() {
	for _, row := range tb.TakeRows(tableName) {
		tb.book.deliver(soakTable, eventOf(row))
	}
}

// A ledgerBucket moves each file to the ledger as soon as it is finalized.
type ledgerBucket struct {
	bucket
	book  *ledger
	mu    sync.Mutex      // keeps files in the order of their arrival
	taken map[string]bool // the names of those files, which count as still there
}

func newSoakBucket(t *testing.T, book *ledger) *ledgerBucket {
	b := &ledgerBucket{bucket: newBucket(t), book: book, taken: map[string]bool{}}
	b.heal()
	return b
}

func (b *ledgerBucket) serve(w http.ResponseWriter, r *http.Request, service http.Handler) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.taken[r.URL.Query().Get("name")] {
		storagetest.Status(http.StatusPreconditionFailed, "At least one of the pre-conditions you specified did not hold.")(w, r, service)
		return
	}
	service.ServeHTTP(w, r)
	for _, object := range b.Objects(bucketName) {
		if b.taken[object.Name] {
			b.t.Errorf("the stand-in let %s be written twice", object.Name)
		}
		b.taken[object.Name] = true
		for line := range bytes.Lines(object.Content) {
			b.book.deliver(soakFiles, b.book.read(bytes.TrimSuffix(line, []byte("\n"))))
		}
		path := "/storage/v1/b/" + bucketName + "/o/" + url.PathEscape(object.Name)
		service.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodDelete, path, nil))
	}
}

func (b *ledgerBucket) heal() { b.FailAll(b.serve) }

func (b *ledgerBucket) outage() (end func()) {
	b.FailAll(storagetest.Unavailable)
	return b.heal
}

func (b *ledgerBucket) lostReplies() (end func()) {
	b.FailAll(func(_ http.ResponseWriter, r *http.Request, service http.Handler) {
		b.serve(httptest.NewRecorder(), r, service)
		panic(http.ErrAbortHandler)
	})
	return b.heal
}

// A soakClient outlives restarts. It never retries a publish, so that each
// event has one place in the topic.
type soakClient struct {
	publisher  pubsubpb.PublisherClient
	subscriber pubsubpb.SubscriberClient
	book       *ledger
}

const soakTick, soakCallTimeout = 40 * time.Millisecond, time.Second

func dialSoak(t *testing.T, address string, book *ledger) soakClient {
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: soakTick, MaxDelay: soakTick}, MinConnectTimeout: patience}))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return soakClient{pubsubpb.NewPublisherClient(conn), pubsubpb.NewSubscriberClient(conn), book}
}

// publishThrough returns a job that publishes through each client in turn.
func publishThrough(clients ...soakClient) func(context.Context) {
	return func(ctx context.Context) {
		for turn := 0; pause(ctx, soakTick); turn++ {
			clients[turn%len(clients)].publish(ctx, event(turn*soakBatch))
		}
	}
}

func (c soakClient) publish(ctx context.Context, first event) {
	request := &pubsubpb.PublishRequest{Topic: topic}
	for e := first; e < first+soakBatch; e++ {
		request.Messages = append(request.Messages, &pubsubpb.PubsubMessage{Data: e.data(), OrderingKey: e.key()})
	}
	call, cancel := context.WithTimeout(ctx, soakCallTimeout)
	defer cancel()
	response, err := c.publisher.Publish(call, request)
	if !slices.Contains([]codes.Code{codes.OK, codes.Unavailable, codes.Canceled, codes.DeadlineExceeded}, status.Code(err)) {
		c.book.t.Errorf("publish: %v", err)
		pause(ctx, time.Second)
	}
	for i, id := range response.GetMessageIds() {
		c.book.confirm(id, first+event(i))
	}
}

// worker returns a pull client that nacks poison.
func (c soakClient) worker(subscription string) func(context.Context) {
	return func(ctx context.Context) {
		c.receive(ctx, "projects/local/subscriptions/"+subscription, func(m *pubsubpb.PubsubMessage) bool {
			e := c.book.read(m.GetData())
			c.book.identify(m.GetMessageId(), e)
			if !e.poison() {
				c.book.deliver(subscription, e)
			}
			return !e.poison()
		})
	}
}

func (c soakClient) collectDeadLetters(ctx context.Context) {
	c.receive(ctx, deadSubscription, func(m *pubsubpb.PubsubMessage) bool {
		c.book.deadLetter(m.GetAttributes()[deadletter.Subscription], c.book.read(m.GetData()))
		return true
	})
}

// receive acks what handle accepts and nacks the rest, on one stream after another.
func (c soakClient) receive(ctx context.Context, subscription string, handle func(*pubsubpb.PubsubMessage) bool) {
	for pause(ctx, soakTick) {
		stream, err := c.subscriber.StreamingPull(ctx)
		request := &pubsubpb.StreamingPullRequest{Subscription: subscription, StreamAckDeadlineSeconds: 10}
		for err == nil {
			_ = stream.Send(request) // Recv reports the failure
			var response *pubsubpb.StreamingPullResponse
			response, err = stream.Recv()
			request = new(pubsubpb.StreamingPullRequest)
			for _, m := range response.GetReceivedMessages() {
				if handle(m.GetMessage()) {
					request.AckIds = append(request.AckIds, m.GetAckId())
				} else {
					request.ModifyDeadlineAckIds = append(request.ModifyDeadlineAckIds, m.GetAckId())
					request.ModifyDeadlineSeconds = append(request.ModifyDeadlineSeconds, 0)
				}
			}
		}
	}
}
