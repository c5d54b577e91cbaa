package jetstream

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	js "github.com/nats-io/nats.go/jetstream"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/standin/natstest"
	"github.com/sidepost/sidepost/message"
)

// wantOnlyWhatIsNamed expects the server to have exactly the streams and consumers of b's catalog.
func wantOnlyWhatIsNamed(t *testing.T, b *Broker) {
	t.Helper()
	c := must(b.readCatalog(t.Context()))(t)
	var got, want []string
	for name := range b.js.StreamNames(t.Context()).Name() {
		if strings.HasPrefix(name, namePrefix) {
			got = append(append(got, name), must(consumerNames(t.Context(), must(b.js.Stream(t.Context(), name))(t)))(t)...)
		}
	}
	for name := range c.streams {
		want = append(want, name)
	}
	for _, s := range c.subscriptions {
		for i := range s.record.Feed.Starts {
			want = append(want, s.record.Feed.consumer(i))
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		lacking := func(all, others []string) []string {
			return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(others, name) })
		}
		t.Errorf("only the server has %q, and only the catalog %q", lacking(got, want), lacking(want, got))
	}
}

func TestReplicasThatRaceLeaveAConsistentResult(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1)
	var racing sync.WaitGroup
	var mu sync.Mutex
	made := map[string]int{ordersTopic: 1} // creations less deletions
	for seed, b := range []*Broker{mustDeclareOrders(t, c, 0), mustDeclareOrders(t, c, 0), mustDeclareOrders(t, c, 0)} {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		racing.Go(func() {
			for range 40 {
				sub := ordersSub(fmt.Sprint("sub", random.IntN(2)), random.IntN(4) == 0, time.Hour)
				name, change := sub.GetName(), 1
				var err error
				switch random.IntN(7) {
				case 0, 1:
					name, err = ordersTopic, b.CreateTopic(&pubsubpb.Topic{Name: ordersTopic})
				case 2:
					name, change, err = ordersTopic, -1, b.DeleteTopic(ordersTopic)
				case 3:
					change, err = -1, b.DeleteSubscription(name)
				default:
					_, err = b.CreateSubscription(sub.Subscription)
				}
				mu.Lock()
				if code := status.Code(err); code == codes.OK {
					made[name] += change
				} else if code != codes.NotFound && code != codes.AlreadyExists {
					t.Error(err)
				}
				mu.Unlock()
			}
		})
	}
	racing.Wait()
	b := must(Connect(t.Context(), Options{URLs: []string{c.URL()}}))(t)
	defer b.Close()
	must(b.sweep(t.Context(), nil))(t) // the loser of a race may have left a stream
	wantOnlyWhatIsNamed(t, b)
	for name, n := range made {
		if exists := b.Known(name) != nil || b.view.Load().topics[name] != nil; exists != (n == 1) || n != 0 && n != 1 {
			t.Errorf("%s was made %d more times than deleted; exists: %t", name, n, exists)
		}
	}
}

func TestRefusalStandsOnlyIfItRecursOnTheSameCatalog(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1)
	b, other := mustDeclareOrders(t, c, 0), mustDeclareOrders(t, c, 0)
	attempts, refusal := 0, &js.APIError{Code: 500, ErrorCode: js.JSErrCodeConsumerCreate, Description: "consumer closed"}
	err := b.change(t.Context(), func(*change) error {
		if attempts++; attempts == 1 {
			must(0, other.DeleteTopic(ordersTopic))(t)
		}
		return refusal
	})
	if !errors.Is(err, refusal) || errors.Is(err, errRaced) || attempts != 3 {
		t.Errorf("got %v after %d attempts, want the refusal after 3", err, attempts)
	}
}

func TestSweepDeletesAStreamThatCameTooLate(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1)
	slow, other := mustDeclareOrders(t, c, 0), mustDeclareOrders(t, c, 0)
	late, attempts := &pubsubpb.Topic{Name: ordersTopic + "2"}, 0
	must(0, slow.change(t.Context(), func(c *change) error {
		if attempts++; attempts == 1 {
			must(0, errors.Join(other.CreateTopic(late), other.DeleteTopic(late.GetName())))(t)
		}
		return c.putTopicWithStream(c.unusedStream(late.GetName()), topicRecord{Settings: encoded[*pubsubpb.Topic]{late}})
	}))(t)
	must(slow.js.Stream(t.Context(), natsName(late.GetName())))(t)
	must(other.sweep(t.Context(), nil))(t)
	wantOnlyWhatIsNamed(t, other)
}

func TestSweepFinishesWhatADeadReplicaBegan(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1)
	kept, deleted, slow := ordersSub("kept", false, time.Hour), ordersSub("deleted", true, time.Hour), ordersSub("slow", false, time.Hour)
	b, other := mustDeclareOrders(t, c, 0, kept, deleted), mustDeclareOrders(t, c, 0)
	must(0, b.CreateTopic(&pubsubpb.Topic{Name: ordersTopic + "2"}))(t)
	must(0, b.change(t.Context(), func(c *change) error {
		topic := c.topics[ordersTopic+"2"]
		r := topic.topicRecord
		r.Deleted = true
		return errors.Join(c.put(subscriptionKey(deleted.GetName()), nil), c.putTopic(topic.stream, r))
	}))(t)

	// This one is only slow: two sweeps pass between its consumer and its record.
	var d draft
	attempts := 0
	must(0, b.change(t.Context(), func(c *change) error {
		if attempts++; attempts == 1 {
			must(0, other.CreateTopic(&pubsubpb.Topic{Name: ordersTopic + "3"}))(t) // so that this attempt loses
			defer func() { must(other.sweep(t.Context(), must(other.sweep(t.Context(), nil))(t)))(t) }()
		}
		return c.subscribe(slow, subscriptionRecord{}, &d)
	}))(t)
	wantOnlyWhatIsNamed(t, b)
	id := must(b.Publish(t.Context(), ordersTopic, []message.Message{{Data: []byte("m")}}))(t)[0]
	for _, sub := range []Declared{kept, slow} {
		if got := receive(t, b.Known(sub.GetName()), 1); got[0] != fmt.Sprintf("m %d 1", id) {
			t.Errorf("%s has %q", sub.GetName(), got)
		}
	}
}

func TestLostCatalogCostsNoBacklog(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1)
	b := mustDeclareOrders(t, c, 0, ordersSub("ship", false, time.Hour))
	must(b.Publish(t.Context(), ordersTopic, []message.Message{{Data: []byte("m")}}))(t)
	must(0, b.js.DeleteKeyValue(t.Context(), catalogBucket))(t)
	b = mustDeclareOrders(t, c, 0, ordersSub("ship", false, time.Hour))
	must(b.sweep(t.Context(), must(b.sweep(t.Context(), nil))(t)))(t)
	if kept := ordersStream(t, b).CachedInfo().State.Msgs; kept != 1 {
		t.Errorf("the stream has %d messages", kept)
	}
}
