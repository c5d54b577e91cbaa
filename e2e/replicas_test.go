package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sidepost/sidepost/internal/standin/natstest"
)

// startReplicas starts n sidecars, each of which pushes to a path that is its index.
func startReplicas(app *endpoint, n int, env ...string) []*process {
	app.t.Helper()
	replicas := make([]*process, n)
	for i := range replicas {
		replicas[i] = start(app.t, append(env, fmt.Sprintf("SIDEPOST_PUSH_ENDPOINT=%s/%d", app.URL, i))...)
	}
	return replicas
}

func (p push) replica() int {
	index, _ := strconv.Atoi(strings.TrimPrefix(p.URL.Path, "/")) // startReplicas wrote it
	return index
}

// shares says how many pushes each replica has made.
func (e *endpoint) shares() map[int]int {
	shares := map[int]int{}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.pushes {
		shares[p.replica()]++
	}
	return shares
}

// awaitShares waits until each of the first replicas has made at least n pushes.
func (e *endpoint) awaitShares(replicas, n int) {
	e.t.Helper()
	for i := range replicas {
		eventually(e.t, fmt.Sprint(n, " pushes from replica ", i), func() bool { return e.shares()[i] >= n })
	}
}

// wantKeyOrder expects each key's texts to arrive, for the first time, in this order.
func (e *endpoint) wantKeyOrder(want map[string][]string) {
	e.t.Helper()
	for _, texts := range want {
		e.awaitTexts(texts...)
	}
	got := map[string][]string{}
	for _, p := range e.received() {
		if key := p.Message.OrderingKey; !slices.Contains(got[key], p.text()) {
			got[key] = append(got[key], p.text())
		}
	}
	for key, texts := range want {
		if !slices.Equal(got[key], texts) {
			e.t.Errorf("key %s arrived as %q, want %q", key, got[key], texts)
		}
	}
}

const loadKeys = 48

// A load publishes to many ordering keys until it is stopped.
type load struct {
	perRequest int // messages
	stopped    atomic.Bool
	rounds     atomic.Int64 // confirmed, over all keys
	publishers sync.WaitGroup
	mu         sync.Mutex
	confirmed  map[string][]string // by key
}

func startLoad(t *testing.T, perRequest int, through ...*client) *load {
	l := &load{perRequest: perRequest, confirmed: map[string][]string{}}
	for i, key := range numbered("key", loadKeys) {
		l.publishers.Go(func() { l.publish(through[i%len(through)], key) })
	}
	t.Cleanup(func() { l.stop() })
	return l
}

func (l *load) publish(c *client, key string) {
	publisher := c.Publisher(topic)
	publisher.EnableMessageOrdering = true
	defer publisher.Stop()
	// The round after the stop shows that the key still works.
	for round, last := 0, false; !last; round++ {
		last = l.stopped.Load()
		texts := numbered(fmt.Sprint(key, "/", round), l.perRequest)
		var results []*pubsub.PublishResult
		for _, m := range keyed(key, texts...) {
			results = append(results, publisher.Publish(c.ctx, m))
		}
		for _, result := range results {
			if _, err := result.Get(c.ctx); err != nil {
				c.t.Errorf("publish to %s: %v", key, err)
				return
			}
		}
		l.mu.Lock()
		l.confirmed[key] = append(l.confirmed[key], texts...)
		l.mu.Unlock()
		l.rounds.Add(1)
		time.Sleep(200 * time.Millisecond)
	}
}

// stop returns what was confirmed.
func (l *load) stop() map[string][]string {
	l.stopped.Store(true)
	l.publishers.Wait()
	return l.confirmed
}

func TestJetStreamLosesItsLeaderAndAReplicaUnderLoad(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 3)
	app := serve(t, taking(20*time.Millisecond))
	replicas := startReplicas(app, 3, sourceOf(cluster), inKeyOrder, "SIDEPOST_NATS_REPLICAS=3")
	var stream string
	for name := range cluster.Connect().StreamNames(t.Context()).Name() {
		if !strings.HasPrefix(name, "KV_") {
			stream = name
		}
	}
	l := startLoad(t, 3, replicas[0].client(), replicas[1].client())
	app.awaitShares(len(replicas), 50)

	replicas[2].kill()
	cluster.ShutdownStreamLeader(stream)
	cluster.StreamLeader(stream)
	enough := l.rounds.Load() + 4*loadKeys
	eventually(t, "load on the new leader", func() bool { return l.rounds.Load() >= enough })
	app.wantKeyOrder(l.stop())
}

func TestJetStreamHandsOverCleanlyUnderLoad(t *testing.T) {
	t.Parallel()
	app := serve(t, taking(20*time.Millisecond))
	replicas := startReplicas(app, 2, sourceOf(natstest.Start(t, 1)), inKeyOrder, withDeadLetters)
	l := startLoad(t, 1, replicas[1].client()) // one server would sync each batch to disk
	app.awaitShares(len(replicas), 50)

	replicas[0].stop()
	app.wantKeyOrder(l.stop())
	seen := map[string]bool{} // by ID, since a publisher's retry makes a new message
	for _, got := range app.received() {
		if got.wantAttempt(t, 1); seen[got.Message.ID] {
			t.Fatalf("%s arrived twice", got.text())
		}
		seen[got.Message.ID] = true
	}
}

func TestNothingOvertakesTheMessageOfAKilledReplica(t *testing.T) {
	t.Parallel()
	killed := make(chan struct{})
	app := serve(t, heldUntil(killed, accept))
	replicas := startReplicas(app, 2, sourceOf(natstest.Start(t, 1)), inKeyOrder, "SIDEPOST_PUSH_TIMEOUT=10m")
	replicas[0].client().publishMessages(keyed("k", "first", "second")...)
	holder := app.await(1)[0].replica()
	replicas[holder].kill()
	close(killed)
	replicas[1-holder].client().publishMessages(keyed("k", "third")...)

	app.awaitTexts("third")
	var got []string
	for _, p := range app.received()[1:] {
		got = append(got, p.text())
	}
	if want := []string{"first", "second", "third"}; !slices.Equal(got, want) {
		t.Errorf("after the kill came %q, want %q", got, want)
	}
}

func TestExistingStreamHasOneReplicaAndAStandby(t *testing.T) {
	t.Parallel()
	cluster := natstest.Start(t, 1)
	js := cluster.Connect()
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	must(t, err)
	app := serve(t, accept)
	replicas := startReplicas(app, 2, sourceOf(cluster), inKeyOrder, "SIDEPOST_NATS_STREAM=ORDERS")
	publish := func(header nats.Header, texts []string) {
		for _, text := range texts {
			_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "orders.eu", Header: header, Data: []byte(text)})
			must(t, err)
		}
	}

	before, after := numbered("before", 20), numbered("after", 20)
	publish(nats.Header{"Region": {"eu"}}, before)
	app.awaitTexts(before...)
	first := app.received()[0]
	if shares := app.shares(); len(shares) != 1 || first.Message.Attributes["Region"] != "eu" {
		t.Errorf("the replicas pushed %v, beginning with %s", shares, first.body)
	}
	replicas[first.replica()].stop()
	publish(nats.Header{"Sidepost-Ordering-Key": {"ada"}}, after)
	app.wantKeyOrder(map[string][]string{"orders.eu": before, "ada": after})
	app.wantExactly(slices.Concat(before, after)...)
}

// startSlowReplicas gives n replicas an endpoint that answers nothing until each
// has pushed, so that the first to start cannot take the whole backlog.
func startSlowReplicas(t *testing.T, n int, env ...string) (*endpoint, []*process) {
	t.Helper()
	allAtWork := make(chan struct{})
	app := serve(t, heldUntil(allAtWork, taking(50*time.Millisecond)))
	replicas := startReplicas(app, n, append(env, "SIDEPOST_PUSH_MAX_CONCURRENCY=2")...)
	app.awaitShares(n, 1)
	close(allAtWork)
	return app, replicas
}

func TestReplicasShareASlowPubSubBacklog(t *testing.T) {
	t.Parallel()
	upstream := start(t, "SIDEPOST_TOPIC=events")
	texts := numbered("m", 400)
	upstream.client().publish(texts...)
	app, _ := startSlowReplicas(t, 3, pullingFrom(upstream)...)
	app.wantExactly(texts...)
	if shares := app.shares(); min(shares[0], shares[1], shares[2]) < len(texts)/10 {
		t.Errorf("the replicas pushed %v", shares)
	}
}

func TestRollingRestartOnPubSubNacksOnlyUnstartedMessages(t *testing.T) {
	t.Parallel()
	// The upstream counts each nack as an attempt, and would take ten minutes to notice a missing one.
	upstream := start(t, withDeadLetters, "SIDEPOST_ACK_DEADLINE=10m")
	texts := numbered("m", 300)
	upstream.client().publish(texts...)
	app, replicas := startSlowReplicas(t, 2, append(pullingFrom(upstream), "SIDEPOST_MIN_DURATION_PER_ACK_EXTENSION=10m")...)
	app.awaitShares(len(replicas), 5)
	for _, p := range replicas {
		p.stop()
		p.restart()
	}

	app.wantExactly(texts...)
	attempts := map[int]int{}
	for _, got := range app.received() {
		if got.DeliveryAttempt == nil || *got.DeliveryAttempt > 1+len(replicas) {
			t.Fatalf("want at most one nack for each restart, got %s", got.body)
		}
		attempts[*got.DeliveryAttempt]++
	}
	if attempts[2] == 0 {
		t.Errorf("nothing was handed back: the attempts were %v", attempts)
	}
}
