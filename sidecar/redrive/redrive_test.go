package redrive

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
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sidecar/report"
	"github.com/sidepost/sidepost/sources/embedded"
)

const (
	deadTopic = "projects/shop/topics/dead"
	own       = "projects/shop/subscriptions/orders"
	other     = "projects/shop/subscriptions/other"
)

// A rig is a dead-letter subscription on a real broker, and a sink that keeps what it commits.
type rig struct {
	*testing.T
	broker *broker.Broker
	holder *broker.Subscription
	job    Job

	shape  proxy.Shape
	perAdd time.Duration
	commit func(texts []string) error

	mu        sync.Mutex
	delivered []string
}

func scenario(t *testing.T, run func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, shape: proxy.Shape{Batch: proxy.Limits{Messages: 1}, Concurrency: 8}, commit: func([]string) error { return nil }}
		var err error
		r.broker, err = broker.Open(t.TempDir(), broker.Options{})
		r.must(err)
		defer func() { r.must(r.broker.Close()) }()
		r.must(r.broker.CreateTopic(&pubsubpb.Topic{Name: deadTopic}))
		r.holder, err = r.broker.CreateSubscription(&pubsubpb.Subscription{
			Name: "projects/shop/subscriptions/dead", Topic: deadTopic, MessageRetentionDuration: durationpb.New(24 * time.Hour),
		}, broker.FromAPI)
		r.must(err)
		r.job = Job{Sink: r, Options: proxy.Options{Subscription: own}, Select: browse.Selector{Owner: own}, Open: func(context.Context) browse.Reader { return browse.Browsing(r.holder.Browse(0)) }}
		r.job.Settle = func(context.Context) (uint64, error) { return 0, nil }
		run(r)
	})
}

// onBothReaders also runs a scenario as on a broker that only leases.
func onBothReaders(t *testing.T, run func(*rig)) {
	t.Run("browsing", func(t *testing.T) { scenario(t, run) })
	t.Run("leasing", func(t *testing.T) { scenario(t, func(r *rig) { r.leaseLetters(); run(r) }) })
}

func (r *rig) leaseLetters() {
	r.job.Open = func(ctx context.Context) browse.Reader {
		return browse.Leasing(ctx, embedded.New(r.broker, r.holder, 1000), func(context.Context) (uint64, bool) { return r.holder.Stats().Backlog, true })
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// bury stores a letter for each word. What comes before a colon is its ordering key.
func (r *rig) bury(subscription, words string) {
	var letters []message.Message
	for word := range strings.FieldsSeq(words) {
		m := message.Message{ID: "id-" + word, Data: []byte(word)}
		if key, _, keyed := strings.Cut(word, ":"); keyed {
			m.OrderingKey = key
		}
		letters = append(letters, deadletter.Letter(&m, subscription, 5, deadletter.Cause{Reason: "no good"}))
	}
	r.must(r.broker.Forward(deadTopic, letters))
}

func (r *rig) run() (report.Redrive, error) { return r.job.Run(r.Context(), func(report.Redrive) {}) }

// counts are those of a [report.Redrive].
type counts struct{ Delivered, Failed, Others, Anonymous uint64 }

func (r *rig) want(want counts, left uint64) {
	r.Helper()
	got, err := r.run()
	got.LastFailure = ""
	if backlog := r.holder.Stats().Backlog; (counts{got.Delivered, got.Failed, got.Others, got.Anonymous}) != want || err != nil || backlog != left {
		r.Errorf("got %+v, %v, with %d left; want %+v with %d", got, err, backlog, want, left)
	}
}

func (r *rig) Shape() proxy.Shape { return r.shape }

func (r *rig) Open(ctx context.Context) (proxy.Batch, error) { return &batch{rig: r, ctx: ctx}, nil }

type batch struct {
	*rig
	ctx   context.Context
	texts []string
}

func (b *batch) Add(m *message.Message) error {
	if m.ID != "id-"+string(m.Data) {
		b.Errorf("%s came with the ID %s", m.Data, m.ID)
	}
	b.texts = append(b.texts, string(m.Data))
	select {
	case <-time.After(b.perAdd):
		return nil
	case <-b.ctx.Done():
		return b.ctx.Err()
	}
}

func (b *batch) Commit() error {
	if err := b.commit(b.texts); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.delivered = append(b.delivered, b.texts...)
	return nil
}

func TestKeysStayInOrderAndAFailureHoldsTheRestOfItsKey(t *testing.T) {
	onBothReaders(t, func(r *rig) {
		r.job.Ordered = true
		r.bury(other, "a:0 b:0")
		r.bury(own, "a:1 b:1 a:2 b:2 a:3 b:3 a:4")
		r.commit = func(texts []string) error {
			time.Sleep(time.Duration('9'-texts[0][2]) * time.Second) // later ones would overtake
			if texts[0] == "b:2" {
				return &proxy.Refused{Reason: "still no good"}
			}
			return nil
		}
		r.want(counts{Delivered: 5, Failed: 2, Others: 2}, 4)
		if got := slices.DeleteFunc(r.delivered, func(text string) bool { return text == "b:1" }); !slices.Equal(got, []string{"a:1", "a:2", "a:3", "a:4"}) {
			r.Errorf("delivered %v", got)
		}
	})
}

func TestSlowFileTakesEveryLetterWithoutLingering(t *testing.T) {
	onBothReaders(t, func(r *rig) {
		r.shape, r.perAdd = proxy.Shape{Streams: true, Linger: time.Hour, Concurrency: 2}, 350*time.Millisecond
		for i := range 3 {
			r.bury(own, strings.Repeat(fmt.Sprint(i, " "), 900))
		}
		began := time.Now()
		r.want(counts{Delivered: 2700}, 0)
		if took := time.Since(began); took > 2700*r.perAdd+time.Minute {
			r.Errorf("it took %v", took)
		}
	})
}

func TestFileThatFailsIsWrittenByTheNextPass(t *testing.T) {
	onBothReaders(t, func(r *rig) {
		r.shape = proxy.Shape{Streams: true, Linger: time.Hour, Concurrency: 1, Batch: proxy.Limits{Messages: 2}}
		r.bury(own, "1 2 3 4")
		files := 0
		r.commit = func([]string) error {
			if files++; files == 2 {
				return errors.New("connection reset")
			}
			return nil
		}
		r.want(counts{Delivered: 4}, 0)
	})
}

func (r *rig) leaseAllToAClient() {
	stream, err := r.holder.OpenStream(broker.Unlimited, time.Hour)
	r.must(err)
	_, err = stream.Next(r.Context(), 1000)
	r.must(err)
}

func TestLettersOnLeaseAreDeliveredOrReported(t *testing.T) {
	scenario(t, func(r *rig) {
		r.bury(own, "1 2")
		r.leaseAllToAClient()
		r.want(counts{Delivered: 2}, 0)

		r.bury(own, "3 4")
		r.leaseAllToAClient()
		r.leaseLetters()
		if _, err := r.run(); err == nil || !strings.Contains(err.Error(), "2 letters are on lease") {
			r.Errorf("got %v", err)
		}
	})
}

func TestLetterWithoutRoomForItsSource(t *testing.T) {
	scenario(t, func(r *rig) {
		full := message.Message{Data: []byte("x"), Attributes: message.Attributes{{Key: deadletter.MessageID, Value: "id-x"}}}
		for i := range message.MaxAttributes - 1 {
			full.Attributes = full.Attributes.With(fmt.Sprint(i), "v")
		}
		r.must(r.broker.Forward(deadTopic, []message.Message{full}))
		r.job.Select.SharesTopic = true
		r.want(counts{Anonymous: 1}, 1)
		r.job.Select.SharesTopic = false
		r.want(counts{Delivered: 1}, 0)
	})
}

func TestInterruptedRedriveDrainsForTheDrainTimeout(t *testing.T) {
	for drain, delivered := range map[time.Duration]uint64{time.Second: 0, 2 * time.Minute: 1} {
		scenario(t, func(r *rig) {
			r.bury(own, "order")
			r.perAdd, r.job.DrainTimeout = time.Minute, drain
			ctx, cancel := context.WithTimeout(r.Context(), time.Second)
			defer cancel()
			if got, err := r.job.Run(ctx, func(report.Redrive) {}); err == nil || got.Delivered != delivered {
				t.Errorf("with a drain of %v: got %+v, %v; want %d delivered", drain, got, err, delivered)
			}
		})
	}
}

func TestLimitAndSelectorsPickLetters(t *testing.T) {
	onBothReaders(t, func(r *rig) {
		var letters []message.Message
		for i := range 2500 {
			m := message.Message{ID: fmt.Sprint("id-", i), Data: fmt.Append(nil, i)}
			letters = append(letters, deadletter.Letter(&m, own, 5, deadletter.Cause{Reason: fmt.Sprint("Fault ", i%2)}))
		}
		r.must(r.broker.Forward(deadTopic, letters))
		r.job.Select.Reason, r.job.Select.Limit = "fault 1", 1100
		r.want(counts{Delivered: 1100}, 1400)
		r.job.Select = browse.Selector{Owner: own, IDs: map[string]bool{"id-1": true, "id-2": true, "id-2499": true}}
		r.want(counts{Delivered: 2}, 1398)
	})
}
