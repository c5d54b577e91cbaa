package e2e

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/grpc/codes"

	"github.com/sidepost/sidepost/internal/standin/natstest"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/sidecar/report"
)

func sourceOf(cluster *natstest.Cluster) string { return "SIDEPOST_SOURCE=" + cluster.URL() }

// onBothOrderings runs test on a server of its own, once for the shared
// consumer and once for leased partitions.
func onBothOrderings(t *testing.T, test func(t *testing.T, env ...string)) {
	for name, env := range map[string][]string{"unordered": nil, "ordered": {inKeyOrder}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, slices.Concat(env, []string{sourceOf(natstest.Start(t, 1))})...)
		})
	}
}

// watchDeadLetters pushes the dead-letter topic to a new endpoint, from a replica with other settings.
func watchDeadLetters(t *testing.T, env []string) *endpoint {
	t.Helper()
	dead := serve(t, accept)
	start(t, append(env, dead.variable(), "SIDEPOST_TOPIC="+deadTopic, "SIDEPOST_SUBSCRIPTION=watcher")...)
	return dead
}

func TestJetStreamSpacesAttemptsAndThenDeadLetters(t *testing.T) {
	t.Parallel()
	onBothOrderings(t, func(t *testing.T, env ...string) {
		const delay = 2 * time.Second
		app := serve(t, answering(http.StatusInternalServerError))
		dead := watchDeadLetters(t, env)
		p := start(t, append(env, app.variable(), withDeadLetters, "SIDEPOST_MIN_RETRY_DELAY=2s", "SIDEPOST_MAX_RETRY_DELAY=2s")...)
		p.client().publishMessages(keyed("k", "bad")...)
		dead.await(1)
		p.stop()
		dead.wantExactly("bad")
		attempts := app.received()
		if len(attempts) != 5 {
			t.Errorf("%d attempts, want 5", len(attempts))
		}
		for i, got := range attempts {
			got.wantAttempt(t, i+1)
			if i > 0 && got.at.Sub(attempts[i-1].at) < delay*9/10 {
				t.Errorf("attempt %d came after %v", i+1, got.at.Sub(attempts[i-1].at))
			}
		}
	})
}

func TestJetStreamHandlerOutlivesTheAckWait(t *testing.T) {
	t.Parallel()
	onBothOrderings(t, func(t *testing.T, env ...string) {
		var finished atomic.Bool
		app := serve(t, finishing(pastAckDeadline, &finished))
		if !slices.Contains(env, inKeyOrder) { // whose leases are always that short
			env = append(env, "SIDEPOST_MAX_DURATION_PER_ACK_EXTENSION=10s")
		}
		p := start(t, append(env, app.variable(), "SIDEPOST_PUSH_TIMEOUT=60s")...)
		p.client().publishMessages(keyed("k", "slow")...)
		eventually(t, "the handler to finish", finished.Load)
		p.stop()
		app.wantExactly("slow")
	})
}

func TestJetStreamFiltersAndTransforms(t *testing.T) {
	t.Parallel()
	onBothOrderings(t, func(t *testing.T, env ...string) {
		app, dead := serve(t, accept), watchDeadLetters(t, env)
		p := start(t, append(env, app.variable(), onlyTagA, transformsFile(t), withDeadLetters, "SIDEPOST_MIN_RETRY_DELAY=0s", "SIDEPOST_MAX_RETRY_DELAY=1s")...)
		p.client().publishMessages(tagged("drop", "a"), tagged("throw", "a"), tagged("other", "b"), tagged("hi", "a"))
		dead.wantExactly("throw")
		wantText(t, dead.received()[0].Message.Attributes[deadletter.TransformError], "no good")
		app.wantExactly("HI")
	})
}

func TestJetStreamKeepsAllOfAMessage(t *testing.T) {
	t.Parallel()
	app := serve(t, accept)
	c := start(t, sourceOf(natstest.Start(t, 1)), app.variable(), inKeyOrder).client()
	sent := &pubsub.Message{
		Data:        bytes.Repeat([]byte("\x00\xff\r\n"), 1<<19),
		OrderingKey: "a key.with > and *",
		Attributes:  map[string]string{"Nats-Expected-Stream": "other", "a key: é/ü": " two\r\nlines ", "empty": ""},
	}
	began := time.Now()
	id := c.publishMessages(sent)[0]
	got := app.await(1)[0].Message
	if got.ID != id || got.OrderingKey != sent.OrderingKey || !maps.Equal(got.Attributes, sent.Attributes) || !bytes.Equal(got.Data, sent.Data) {
		t.Errorf("message %s arrived as %s with key %q, attributes %q and %d bytes", id, got.ID, got.OrderingKey, got.Attributes, len(got.Data))
	}
	if got.PublishTime.Before(began.Add(-time.Second)) || got.PublishTime.After(time.Now()) {
		t.Errorf("published at %v, but stamped %v", began, got.PublishTime)
	}
}

func TestJetStreamRefusesTheRestByName(t *testing.T) {
	t.Parallel()
	p := startOnJetStream(t, "SIDEPOST_TOPIC=events")
	for field, value := range map[string]string{"enable_exactly_once_delivery": "true", "retain_acked_messages": "true", "expiration_policy": `{"ttl":"864000s"}`} {
		p.rest("PUT subscriptions/work", fmt.Sprintf(`{"topic":%q,%q:%s}`, topic, field, value), 501, field, "NATS")
	}
	p.rest("PUT subscriptions/work", `{"topic":"`+topic+`"}`, 200, `"expirationPolicy":{}`)
	p.rest("PATCH subscriptions/work", `{"subscription":{"retainAckedMessages":true},"updateMask":"retainAckedMessages"}`, 501, "retain_acked_messages")
	p.rest("PUT snapshots/before", `{"subscription":"projects/local/subscriptions/work"}`, 501, "CreateSnapshot", "seek to a time")
	p.rest("GET topics/events:getIamPolicy", "", 501, "GetIamPolicy")
}

func TestFullJetStreamRefusesAndDropsNothing(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	app := serve(t, heldUntil(release, accept))
	p := startOnJetStream(t, app.variable(), "SIDEPOST_MAX_DISK_BYTES=1MiB")
	c := p.client()
	texts := numbered(strings.Repeat("x", 300<<10), 4)
	for _, text := range texts[:3] {
		must(t, c.tryPublish(text))
	}
	wantStatus(t, c.tryPublish(texts[3]), codes.ResourceExhausted)
	wantText(t, p.operate("status").success(t), "events 0.9 MB (88% full)", "this replica's")
	close(release)
	eventually(t, "acks to make room", func() bool { return c.tryPublish(texts[3]) == nil })
	app.awaitTexts(texts...)
}

func TestJetStreamRetriesAreNotReadFromAMirror(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 1)
	js := cluster.Connect()
	for _, config := range []jetstream.StreamConfig{
		{Name: "ORDERS", Subjects: []string{"orders.*"}, AllowDirect: true},
		{Name: "RECENT", Mirror: &jetstream.StreamSource{Name: "ORDERS"}, MirrorDirect: true, AllowDirect: true, MaxMsgs: 1},
	} {
		_, err := js.CreateStream(t.Context(), config)
		must(t, err)
	}
	texts := numbered("m", 40)
	for i, text := range texts {
		_, err := js.Publish(t.Context(), fmt.Sprint("orders.", i%10), []byte(text))
		must(t, err)
	}
	var app *endpoint
	app = newEndpoint(t, func(p push) int {
		if len(p.Message.Attributes) > 0 {
			t.Errorf("it gained attributes: %s", p.body)
		}
		if app.counts()[p.text()] == 1 {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	app.Start()
	start(t, sourceOf(cluster), app.variable(), inKeyOrder, "SIDEPOST_NATS_STREAM=ORDERS").awaitStatus(subscription, ackedAtLeast(len(texts)))
	app.await(2 * len(texts))
}

// It runs alone, since its server shares this process with every other test.
func TestLargeOrderedBacklogDoesNotOverrunTheConnection(t *testing.T) {
	skipUnderRace(t)
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	t.Cleanup(app.Close)
	cluster := natstest.Start(t, 1)
	p := start(t, sourceOf(cluster), inKeyOrder)
	var messages []*pubsub.Message
	data := make([]byte, 100_000)
	for i := range 1500 {
		messages = append(messages, &pubsub.Message{Data: data, OrderingKey: fmt.Sprint(i % 300)})
	}
	p.client().publishMessages(messages...)
	p.stop()
	p.restart("SIDEPOST_PUSH_ENDPOINT=" + app.URL)
	p.awaitStatus(subscription, ackedAtLeast(len(messages)))
	if strings.Contains(p.log.String(), "lost the connection") {
		t.Error("the server dropped it as a slow consumer")
	}
}

func TestStoppedNATSServerIsNamedAsTheCause(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 1)
	p := start(t, sourceOf(cluster), serve(t, accept).variable(), withDeadLetters)
	cluster.Shutdown()
	p.awaitStatus(deadSubscription, inState("UNAVAILABLE"))
	wantText(t, p.awaitStatus(subscription, func(s report.Subscription) bool { return s.State == "UNAVAILABLE" }).Problem, "no connection to NATS")
}

func TestSlowKeyWithALongBacklogHoldsUpNoOtherKey(t *testing.T) {
	app := serve(t, func(p push) int {
		if p.Message.OrderingKey == "slow" {
			time.Sleep(100 * time.Millisecond)
		}
		return http.StatusOK
	})
	c := startOnJetStream(t, app.variable(), inKeyOrder).client()
	c.publishMessages(keyed("slow", numbered("m", 20_000)...)...)
	others := numbered("other", 300) // so some share its partition
	var messages []*pubsub.Message
	for _, key := range others {
		messages = append(messages, keyed(key, key)...)
	}
	c.publishMessages(messages...)
	app.awaitTexts(others...)
}
