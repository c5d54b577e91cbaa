package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sources/embedded"
)

const (
	topic        = "projects/p/topics/events"
	subscription = "projects/p/subscriptions/events-sub"
	deadTopic    = "projects/p/topics/dead"
	deadSub      = "projects/p/subscriptions/dead"
)

var (
	push    = proxy.Shape{Batch: proxy.Limits{Messages: 1}, Concurrency: 3000, Adaptive: true}
	appends = proxy.Shape{Batch: proxy.Limits{Messages: 16}, Linger: 50 * time.Millisecond, Concurrency: 4}
	files   = proxy.Shape{Linger: 5 * time.Minute, Concurrency: 2, Streams: true}
)

// A rig runs a proxy between a broker and a scripted sink, and checks the
// guarantees that hold whatever the script.
type rig struct {
	*testing.T
	*proxy.Proxy
	source   proxy.Source
	broker   *broker.Broker // or else
	upstream *upstream
	began    time.Time
	limit    proxy.Limits
	stopped  bool

	receiveTime time.Duration // that leased messages are on their way

	// The sink's script. A nil step succeeds at once.
	shape    proxy.Shape
	onOpen   func() error
	onAdd    func(m *message.Message, added int) error
	byteTime time.Duration // that Add waits for each byte, once it is worth a request
	onCommit func(ctx context.Context, names []string) error

	mu         sync.Mutex
	published  []string
	earlier    map[string]string // the message before each in its key
	tries      map[string][]time.Duration
	commits    map[string]int
	forwarded  map[string]int
	batches    [][]string
	leased     map[leaseID]string
	held, peak int
	acked      int
	extensions []time.Duration
	open, most int // batches
}

type leaseID struct {
	id, key string
	index   uint64
}

func onEmbedded(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(newEmbeddedRig(t)) })
}

func newEmbeddedRig(t *testing.T) *rig {
	r := newRig(t)
	var err error
	r.broker, err = broker.Open(t.TempDir(), broker.Options{})
	r.must(err)
	t.Cleanup(func() {
		r.stop(time.Second)
		r.must(r.broker.Close())
	})
	week := durationpb.New(7 * 24 * time.Hour)
	for _, names := range [][2]string{{topic, subscription}, {deadTopic, deadSub}} {
		r.must(r.broker.CreateTopic(&pubsubpb.Topic{Name: names[0]}))
		_, err := r.broker.CreateSubscription(&pubsubpb.Subscription{Topic: names[0], Name: names[1], EnableMessageOrdering: true, MessageRetentionDuration: week}, broker.FromAPI)
		r.must(err)
	}
	return r
}

func onUpstream(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.upstream = newUpstream()
		defer r.stop(time.Second)
		test(r)
		r.upstream.edit(func() { equal(r, "leases that ran out", r.upstream.expired, 0) })
	})
}

func onBoth(t *testing.T, test func(*rig)) {
	t.Run("embedded", func(t *testing.T) { onEmbedded(t, test) })
	t.Run("upstream", func(t *testing.T) { onUpstream(t, test) })
}

func newRig(t *testing.T) *rig {
	return &rig{
		T: t, earlier: map[string]string{}, tries: map[string][]time.Duration{},
		commits: map[string]int{}, forwarded: map[string]int{}, leased: map[leaseID]string{},
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func between[T int | time.Duration](r *rig, what string, got, least, most T) {
	r.Helper()
	if got < least || got > most {
		r.Errorf("%s: got %v, want %v to %v", what, got, least, most)
	}
}

func (r *rig) sub(name string) *broker.Subscription {
	s, err := r.broker.Subscription(name)
	r.must(err)
	return s
}

func (r *rig) start(shape proxy.Shape, opts proxy.Options) {
	r.shape, r.limit, r.began, r.stopped, r.source = shape, opts.Outstanding, time.Now(), false, r.upstream
	if r.broker != nil {
		perKey := shape.Batch.Messages
		if perKey == 0 {
			perKey = 1 << 30
		}
		r.source = embedded.New(r.broker, r.sub(subscription), perKey)
	}
	opts.Subscription = subscription
	var source proxy.Source = watched{r.source, r}
	if keeper, ok := r.source.(proxy.TroubleKeeper); ok {
		source = struct {
			proxy.Source
			proxy.TroubleKeeper
		}{source, keeper}
	}
	r.Proxy = proxy.Start(source, r, opts)
}

// stop drains, and checks that nothing is left behind.
func (r *rig) stop(timeout time.Duration) {
	if r.Proxy == nil || r.stopped {
		return
	}
	r.stopped = true
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	r.Drain(ctx)
	equal(r, "unsettled after the drain", r.held, 0)
	equal(r, "left in the proxy", r.Leftovers(), "")
}

// publish sends messages named by their data. The part before a slash is the ordering key.
func (r *rig) publish(names ...string) {
	var messages []message.Message
	r.mu.Lock()
	for _, name := range names {
		m := message.Message{Data: []byte(name), Attributes: message.Attributes{{Key: "from", Value: "test"}}}
		if strings.Contains(name, "unwanted") {
			m.Attributes = m.Attributes.With("unwanted", "")
		}
		if key, _, ordered := strings.Cut(name, "/"); ordered {
			m.OrderingKey = key
			r.earlier[name], r.earlier[key+"/"] = r.earlier[key+"/"], name
		}
		messages = append(messages, m)
	}
	r.published = append(r.published, names...)
	r.mu.Unlock()
	if r.upstream != nil {
		r.upstream.publish(messages)
		return
	}
	_, err := r.broker.Publish(topic, messages)
	r.must(err)
}

func series(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}

func nameOf(m *message.Message) string { return string(m.Data) }

// pass lets time go by, and returns when everything is at rest.
func (r *rig) pass(d time.Duration) {
	r.mu.Lock() // orders the test's earlier reads before the writes to come
	wake := time.After(d)
	r.mu.Unlock()
	<-wake
	synctest.Wait()
}

func (r *rig) backlog() int {
	if r.upstream != nil {
		return r.upstream.backlog()
	}
	return int(r.sub(subscription).Stats().Backlog)
}

// finish waits for an empty backlog.
func (r *rig) finish(within time.Duration) {
	r.Helper()
	for deadline := time.Now().Add(within); r.backlog() > 0; r.pass(within / 200) {
		if time.Now().After(deadline) {
			r.Fatalf("%d messages are left after %v; the proxy holds %s: %+v", r.backlog(), within, r.Leftovers(), r.Status())
		}
	}
	synctest.Wait()
}

// finishOnce also checks that each message reached the sink or the dead-letter topic once.
func (r *rig) finishOnce(within time.Duration) {
	r.Helper()
	r.finish(within)
	for _, name := range r.published {
		if n := r.commits[name] + r.forwarded[name]; n != 1 {
			r.Fatalf("%s arrived %d times", name, n)
		}
	}
}

func (r *rig) sizes() string {
	var sizes []int
	for _, b := range r.batches {
		sizes = append(sizes, len(b))
	}
	return fmt.Sprint(sizes)
}

func (r *rig) safe(name string) bool { return r.commits[name]+r.forwarded[name] > 0 }

func (r *rig) arrive(name string, at map[string]int) {
	if earlier := r.earlier[name]; earlier != "" && !r.safe(earlier) {
		r.Errorf("%s overtook %s", name, earlier)
	}
	at[name]++
}

// watched checks what the proxy tells its source.
type watched struct {
	proxy.Source
	r *rig
}

func (w watched) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	deliveries, err := w.Source.Receive(ctx)
	r := w.r
	defer time.Sleep(r.receiveTime)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range deliveries {
		r.leased[leaseID{d.Lease.ID, d.Lease.Key, d.Lease.Index}] = nameOf(&d.Message)
	}
	r.held += len(deliveries)
	r.peak = max(r.peak, r.held)
	if r.limit.Messages > 0 && r.held > r.limit.Messages {
		r.Errorf("%d messages are leased; the limit is %d", r.held, r.limit.Messages)
	}
	return deliveries, err
}

func (w watched) Settle(ctx context.Context, op proxy.Op, d time.Duration, leases []proxy.Lease) ([]proxy.Lease, error) {
	r := w.r
	r.mu.Lock()
	if op == proxy.Extend {
		r.extensions = append(r.extensions, d)
	}
	for _, l := range leases {
		if op != proxy.Extend {
			r.held -= l.Messages
		}
		for i := 0; op == proxy.Ack && i < l.Messages; i++ {
			r.acked++
			if name := r.leased[leaseID{l.ID, l.Key, l.Index + uint64(i)}]; !r.safe(name) {
				r.Errorf("%q was acked before it was safe", name)
			}
		}
	}
	r.mu.Unlock()
	return w.Source.Settle(ctx, op, d, leases)
}

func (w watched) Forward(ctx context.Context, topic string, letters []message.Message) error {
	err := w.Source.Forward(ctx, topic, letters)
	refused, partly := errors.AsType[*proxy.Refused](err)
	if err != nil && !partly {
		return err
	}
	w.r.mu.Lock()
	defer w.r.mu.Unlock()
	for i := range letters {
		if !partly || refused.Guilty[i] == "" {
			w.r.arrive(nameOf(&letters[i]), w.r.forwarded)
		}
	}
	return err
}

func (r *rig) Shape() proxy.Shape { return r.shape }

func (r *rig) Open(ctx context.Context) (proxy.Batch, error) {
	if r.onOpen != nil {
		if err := r.onOpen(); err != nil {
			return nil, err
		}
	}
	return &scripted{r: r, ctx: ctx}, nil
}

type scripted struct {
	r     *rig
	ctx   context.Context
	names []string

	unsent, waited time.Duration
}

func (b *scripted) Waited() (d time.Duration) {
	d, b.waited = b.waited, 0
	return d
}

func (b *scripted) Add(m *message.Message) error {
	r, name := b.r, nameOf(m)
	if b.unsent += r.byteTime * time.Duration(len(name)); b.unsent >= 50*time.Millisecond {
		time.Sleep(b.unsent)
		b.unsent, b.waited = 0, b.waited+b.unsent
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tries[name] = append(r.tries[name], time.Since(r.began))
	if r.onAdd != nil {
		if err := r.onAdd(m, len(b.names)); err != nil {
			return err
		}
	}
	b.names = append(b.names, name)
	return nil
}

func (b *scripted) Commit() error {
	r := b.r
	if most := r.shape.Batch.Messages; len(b.names) == 0 || (most > 0 && len(b.names) > most) {
		r.Errorf("a batch has %d messages", len(b.names))
	}
	r.mu.Lock()
	r.open++
	r.most = max(r.most, r.open)
	r.mu.Unlock()
	err := b.ctx.Err()
	if err == nil && r.onCommit != nil {
		err = r.onCommit(b.ctx, b.names)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open--; r.byteTime == 0 && r.most > r.shape.Concurrency+r.shape.SpareConcurrency+max(r.shape.Routes-1, 0) {
		r.Errorf("%d batches were uncommitted at once", r.most)
	}
	if err != nil {
		return err
	}
	r.batches = append(r.batches, b.names)
	for _, name := range b.names {
		r.arrive(name, r.commits)
	}
	return nil
}

// takes is a commit that succeeds after d.
func takes(d time.Duration) func(context.Context, []string) error {
	return func(ctx context.Context, _ []string) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func isBad(name string) bool { return strings.Contains(name, "bad") }

// The three ways to refuse a message with "bad" in its name.

func refuseUnnamed(_ context.Context, names []string) error {
	if slices.ContainsFunc(names, isBad) {
		return &proxy.Refused{Reason: "no good"}
	}
	return nil
}

func refuseNamed(_ context.Context, names []string) error {
	guilty := map[int]string{}
	for i, name := range names {
		if isBad(name) {
			guilty[i] = "no good"
		}
	}
	if len(guilty) > 0 {
		return &proxy.Refused{Reason: "some rows failed", Guilty: guilty}
	}
	return nil
}

func refuseOnAdd(m *message.Message, _ int) error {
	if isBad(nameOf(m)) {
		return &proxy.Refused{Reason: "no good"}
	}
	return nil
}
