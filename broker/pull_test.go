package broker_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
)

func TestAckNackExtendAndExpiry(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{})
		r.publish("acked nacked extended left")
		got := c.expect("acked nacked extended left")
		equal(r, "attempt without a policy", got[0].GetDeliveryAttempt(), 0)
		c.ack(got[0])
		c.nack(got[1])
		c.extend(time.Minute, got[2])
		c.ack(c.expect("nacked")...)
		synctest.Sleep(deadline - time.Second)
		c.expect("")
		equal(r, "after the deadline", text(c.pull(10, 2*time.Second)), "left")
		c.ack(got[3]) // an old ID acks a message that is out again
		synctest.Sleep(time.Minute)
		c.ack(c.expect("extended")...)
		c.wantBacklog(0)
	})
}

func TestEachSubscriptionGetsWhatFollowsItsCreation(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		early := r.subscribe("early", &settings{})
		r.publish("one")
		late := r.subscribe("late", &settings{})
		r.publish("two")
		got := early.expect("one two")
		early.ack(got...)
		late.expect("two")
		_, err := late.sub().Acknowledge(ackIDs(got))
		r.wantCode(err, codes.InvalidArgument)
	})
}

func TestEveryWaitingStreamWithRoomGetsItsTurn(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c, got := r.subscribe("s", &settings{}), make(chan received, 1000)
		var streams sync.WaitGroup
		defer streams.Wait()
		for i := range 100 {
			st := c.stream(broker.Room{Messages: 1, Bytes: 1 << 20}, time.Hour)
			streams.Go(func() {
				// Half give up before anything comes, and must pass their turn on.
				for messages := c.next(st, 1, time.Duration(1+i%2*60)*time.Second); messages != nil; messages = c.next(st, 1, time.Minute) {
					got <- messages
				}
			})
		}
		synctest.Sleep(2 * time.Second)
		r.publish(strings.Repeat("m ", 60))
		synctest.Sleep(time.Second)
		equal(r, "leased, one to each", len(got), 50)
		for range 5 {
			c.ack(<-got...)
			c.nack(<-got...)
		}
		synctest.Sleep(time.Second)
		equal(r, "leased once there is room", len(got), 50)
	})
}

func TestWaitingPullWakes(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c, other := r.subscribe("s", &settings{}), r.subscribe("other", &settings{Topic: deadTopic})
		time.AfterFunc(time.Second, func() { r.publish("one") })
		equal(r, "pulled", text(c.pull(1, 2*time.Second)), "one")

		time.AfterFunc(time.Second, func() { r.must(r.b.DeleteSubscription(other.name)) })
		_, err := other.stream(broker.Unlimited, deadline).Next(r.Context(), 1)
		r.wantCode(err, codes.NotFound)

		time.AfterFunc(time.Second, func() { r.must(r.b.Close()) })
		_, err = c.stream(broker.Unlimited, deadline).Next(r.Context(), 1)
		r.wantCode(err, codes.Unavailable)
		synctest.Sleep(time.Minute) // past the deadline of the lease that is out
		r.open()
		c.expect("one")
	})
}

func TestStreamFlowControl(t *testing.T) {
	for name, limit := range map[string]broker.Room{"messages": {Messages: 2, Bytes: 1000}, "bytes": {Messages: 100, Bytes: 5}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, broker.Options{}, func(r *rig) {
				c := r.subscribe("s", &settings{})
				r.publish("a b c d e f")
				st := c.stream(limit, deadline)
				got := c.next(st, 100, time.Second)
				equal(r, "first", text(got), "a b")
				equal(r, "when full", len(c.next(st, 100, time.Second)), 0)
				c.ack(got[0], got[0])
				equal(r, "after an ack", len(c.next(st, 100, time.Second)), 1)
				c.nack(got[1], got[1])
				equal(r, "after a nack", len(c.next(st, 100, time.Second)), 1)
				equal(r, "after expiry", len(c.next(st, 100, 2*deadline)), 2)
			})
		})
	}
}

func TestOrderedAcksCountOnlyInOrder(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{EnableMessageOrdering: true})
		r.publish("k:1 k:2 k:3")
		got := c.expect("k:1 k:2 k:3")
		r.publish("k:4 j:1")
		c.ack(c.expect("j:1")...)
		c.ack(got[0], got[2])
		c.nack(got[1])
		got = c.expect("k:2 k:3 k:4")
		c.ack(got[2])
		c.ack(got[1])
		c.wantBacklog(3)
		c.ack(got[0])
		c.wantBacklog(0)
	})
}

func TestBlockedKeyHoldsUpNoOther(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		const behind = 30_000
		c := r.subscribe("s", &settings{EnableMessageOrdering: true, RetryPolicy: retryAfter(time.Minute, time.Minute)})
		r.publish("k:first")
		c.nack(c.expect("k:first")...)
		r.publish(strings.Repeat("k:later ", behind) + "j:1 plain")
		c.ack(c.expect("j:1 plain")...)
		got := c.pull(1, 2*time.Minute)
		equal(r, "after the delay", text(got), "k:first")
		total := 0
		for ; len(got) > 0; total += len(got) {
			c.ack(got...)
			got = c.pull(1000, time.Second)
		}
		equal(r, "messages behind it", total, behind)
	})
}

func TestRetryPolicyDelaysOnlyTheFailedMessage(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{RetryPolicy: retryAfter(10*time.Second, 30*time.Second)})
		r.publish("bad")
		got := c.expect("bad")
		for _, want := range []time.Duration{10 * time.Second, 20 * time.Second, 30 * time.Second, 30 * time.Second} {
			start := time.Now()
			c.nack(got...)
			r.publish("good")
			c.ack(c.expect("good")...)
			got = c.pull(1, time.Hour)
			if waited := time.Since(start); waited < want || waited > want*5/4 {
				r.Fatalf("waited %v, want about %v", waited, want)
			}
		}
	})
}

func TestDeadLetterFreesItsKey(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{EnableMessageOrdering: true, DeadLetterPolicy: deadAfter(5)})
		dead := r.subscribe("dead", &settings{Topic: deadTopic})
		r.publish("k:bad k:good")
		for attempt := range int32(5) {
			got := c.expect("k:bad k:good")
			equal(r, "attempt", got[0].GetDeliveryAttempt(), attempt+1)
			equal(r, "attempt of the one dragged back", got[1].GetDeliveryAttempt(), 1)
			c.ack(got[1])
			c.nack(got[0])
		}
		c.wantBacklog(0)
		equal(r, "count", dead.expect("k:bad")[0].GetMessage().GetAttributes()[deadletter.DeliveryCount], "5")
		r.publish("k:next")
		c.expect("k:next")
	})
}

func TestMessageStaysIfItsDeadLetterWouldBeDiscarded(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{DeadLetterPolicy: deadAfter(5)})
		r.publish("bad")
		for range 6 {
			c.nack(c.expect("bad")...)
		}
		equal(r, "says why", strings.Contains(c.sub().Stats().DeadLetterProblem, "give it a subscription"), true)
		dead := r.subscribe("dead", &settings{Topic: deadTopic})
		c.expect("bad")
		equal(r, "forwarded on expiry", text(dead.pull(1, time.Minute)), "bad")
		synctest.Sleep(0)
		equal(r, "stats", c.sub().Stats(), broker.Stats{Nacked: 7, DeadLettered: 1})
	})
}

func TestDiscardedDeadLetterStaysAlone(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		scenario(t, broker.Options{}, func(r *rig) {
			c := r.subscribe("s", &settings{EnableMessageOrdering: ordered, DeadLetterPolicy: deadAfter(1)})
			dead := r.subscribe("dead", &settings{Topic: deadTopic, Filter: "NOT attributes:unwanted"})
			r.publish("k:1")
			_, err := r.b.Publish(topic, []message.Message{{Data: []byte("k:2"), OrderingKey: "k", Attributes: message.Attributes{{Key: "unwanted"}}}})
			r.must(err)
			r.publish("k:3 j:1")
			c.nack(c.expect("k:1 k:2 k:3 j:1")...)
			dead.expect("k:1 k:3 j:1")
			stats := c.sub().Stats()
			equal(r, "dead-lettered", stats.DeadLettered, 3)
			equal(r, "says why", strings.Contains(stats.DeadLetterProblem, "would discard"), true)
			c.ack(c.expect("k:2")...)
			r.publish("k:4")
			c.ack(c.expect("k:4")...)
			c.wantBacklog(0)
		})
	}
}

func TestExactlyOnce(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{EnableExactlyOnceDelivery: true, EnableMessageOrdering: true})
		r.publish("k:1 k:2")
		old := c.expect("k:1 k:2")
		synctest.Sleep(deadline + time.Second)
		equal(r, "expired", len(c.ack(old[0]).Invalid), 1)
		got := c.expect("k:1 k:2")
		equal(r, "not the newest", len(c.ack(old[0]).Invalid), 1)
		equal(r, "out of order", len(c.ack(got[1]).Unordered), 1)
		rejected := c.ack(got[1], got[0])
		equal(r, "as a set", len(rejected.Invalid)+len(rejected.Unordered), 0)
		equal(r, "repeated", len(c.ack(got...).Invalid), 0)
		equal(r, "late loser", len(c.ack(old...).Invalid), 2)
		equal(r, "extending what is acked", len(c.extend(deadline, got[0]).Invalid), 1)
		r.crash()
		c.expect("")
	})
}

func TestExactlyOnceRefusesTheAckOfADeadLetter(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("s", &settings{EnableExactlyOnceDelivery: true, DeadLetterPolicy: deadAfter(1)})
		dead := r.subscribe("dead", &settings{Topic: deadTopic})
		r.publish("slow")
		got := c.expect("slow")
		synctest.Sleep(deadline + time.Second)
		dead.expect("slow")
		equal(r, "refused", len(c.ack(got...).Invalid), 1)
	})
}

func TestCompetingStreamsMissNothingAndKeepOrder(t *testing.T) {
	scenario(t, broker.Options{SegmentBytes: 1024}, func(r *rig) {
		const keys, each = 4, 100
		c := r.subscribe("s", &settings{EnableMessageOrdering: true, RetryPolicy: retryAfter(time.Second, time.Second)})
		var (
			workers sync.WaitGroup
			mu      sync.Mutex
			done    = map[string]int{}
		)
		for key := range keys {
			workers.Go(func() {
				for n := range each {
					r.publish(fmt.Sprint(key, ":", n))
				}
			})
			workers.Go(func() {
				st := c.stream(broker.Room{Messages: 16, Bytes: 1000}, deadline)
				defer st.Close()
				for turn := 0; ; turn++ {
					got := c.next(st, 5, time.Minute)
					if len(got) == 0 {
						return
					}
					if turn%5 == 0 {
						_, err := c.sub().ModifyDeadline(ackIDs(got), 0)
						r.must(err)
						continue
					}
					mu.Lock()
					for _, m := range got {
						key := m.GetMessage().GetOrderingKey()
						if word, want := text(received{m}), fmt.Sprint(key, ":", done[key]); word != want {
							r.Errorf("got %s, want %s", word, want)
						}
						done[key]++
					}
					mu.Unlock()
					c.ack(got...)
				}
			})
		}
		workers.Wait()
		equal(r, "acked", c.sub().Stats().Acked, keys*each)
		c.wantBacklog(0)
	})
}

func TestWhatATransformDropsIsFilteredAndNotAcked(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c := r.subscribe("picky", &settings{MessageTransforms: []*pubsubpb.MessageTransform{{
			Transform: &pubsubpb.MessageTransform_JavascriptUdf{JavascriptUdf: &pubsubpb.JavaScriptUDF{
				FunctionName: "pick", Code: `function pick(m) { return m.data == "a" ? null : m; }`,
			}},
		}}})
		r.publish("a b")
		c.ack(c.expect("b")...)
		equal(r, "filtered", c.sub().Stats().Filtered, 1)
		equal(r, "acked", c.sub().Stats().Acked, 1)
		synctest.Sleep(time.Minute) // for the idle interpreter to end
	})
}
