package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
)

func TestFailingMessagesDoNotBlockASmallFlowLimit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = refuseUnnamed
		r.publish(append(series("bad", 2), series("m", 20)...)...)
		r.start(push, outstanding(proxy.Options{}, 2))
		r.pass(time.Second)
		equal(r, "delivered", len(r.commits), 20)
		r.pass(time.Minute)
		between(r, "attempts", len(r.tries["bad0"]), 8, 11)
		between(r, "attempts", len(r.tries["bad1"]), 8, 11)
	})
}

func TestNothingOvertakesAFailedMessageOfItsKey(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = func(ctx context.Context, names []string) error {
			if time.Since(r.began) < time.Minute {
				return refuseUnnamed(ctx, names)
			}
			return nil
		}
		r.publish("a/0", "a/bad", "a/1", "b/0")
		r.start(push, proxy.Options{})
		r.pass(30 * time.Second)
		r.publish("a/2", "b/1")
		r.pass(time.Second)
		equal(r, "delivered", len(r.commits), 3)
		r.finishOnce(3 * time.Minute)
	})
}

func TestFailedMessageWaitsForTheLongestDelay(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		policy     backoff.Policy
		retryAfter time.Duration
		waits      []time.Duration
	}{
		"push backoff": {backoff.Policy{Min: ms, Max: ms}, 0, []time.Duration{100 * ms, 200 * ms, 400 * ms}},
		"retry policy": {backoff.Policy{Min: 20000 * ms, Max: 50000 * ms}, ms, []time.Duration{20000 * ms, 40000 * ms, 50000 * ms}},
		"retry after":  {backoff.Policy{Min: 1000 * ms, Max: 2000 * ms}, 30000 * ms, []time.Duration{30000 * ms, 30000 * ms}},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.onCommit = func(context.Context, []string) error { return &proxy.Refused{RetryAfter: c.retryAfter} }
				r.publish("m")
				r.start(push, proxy.Options{Retry: c.policy})
				r.pass(3 * time.Minute)
				for i, want := range c.waits {
					between(r, "wait", r.tries["m"][i+1]-r.tries["m"][i], want-ms, want*6/5+25*ms)
				}
			})
		})
	}
}

func TestOutageSpendsNoAttempts(t *testing.T) {
	for name, shape := range map[string]proxy.Shape{"push": push, "appends": appends, "files": files} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.onCommit = func(context.Context, []string) error {
					if time.Since(r.began) < 30*time.Second {
						return &proxy.Outage{State: proxy.StateNotFound, Err: errors.New("it is gone")}
					}
					return nil
				}
				r.onAdd = func(m *message.Message, _ int) error {
					equal(r, "attempt", m.Attempt, 1)
					return nil
				}
				shape.Linger = min(shape.Linger, time.Second)
				r.publish(append(series("m", 200), series("k/", 20)...)...)
				r.start(shape, deadLetters)
				r.pass(29 * time.Second)
				status := r.Status()
				equal(r, "state", status.State, proxy.StateNotFound)
				equal(r, "problem", status.Problem, "it is gone")
				between(r, "probes", int(status.Outcomes[proxy.ClassUnreachable]), 5, 20)
				r.finishOnce(15 * time.Second)
				equal(r, "delivered", len(r.commits), 220)
				equal(r, "state", r.Status().State, proxy.StateActive)
			})
		})
	}
}

func TestDeadLetterCarriesItsHistory(t *testing.T) {
	onBoth(t, func(r *rig) {
		var attempts []int
		r.onAdd = func(m *message.Message, _ int) error {
			attempts = append(attempts, m.Attempt)
			return &proxy.Refused{Reason: "no such column", State: proxy.StateSchemaMismatch}
		}
		r.publish("bad")
		r.start(appends, deadLetters)
		r.pass(time.Second)
		equal(r, "state", r.Status().State, proxy.StateSchemaMismatch)
		r.finishOnce(5 * time.Second)
		equal(r, "state", r.Status().State, proxy.StateActive)
		equal(r, "attempts", [5]int(attempts), [5]int{1, 2, 3, 4, 5})

		var got map[string]string
		if r.upstream != nil {
			got = r.upstream.letters[0].Attributes.Map()
		} else {
			c := r.sub(deadSub).Consume(1)
			c.Allow(broker.Unlimited)
			r.must(c.Lease(r.Context(), func(m *message.Message, _ *recycle.Shared, _ broker.Ticket, _ int) { got = m.Attributes.Map() }))
		}
		for key, want := range map[string]string{
			"from": "test", deadletter.DeliveryCount: "5", deadletter.DeliveryError: "no such column", deadletter.Subscription: "events-sub",
		} {
			equal(r, key, got[key], want)
		}
	})
}

func TestMessageStaysWhileTheDeadLetterTopicWouldDiscardIt(t *testing.T) {
	onBoth(t, func(r *rig) {
		var mend func()
		if u := r.upstream; u != nil {
			u.discards, mend = true, func() { u.edit(func() { u.discards = false }) }
		} else {
			settings := r.sub(deadSub).Settings()
			r.must(r.broker.DeleteSubscription(deadSub))
			mend = func() {
				_, err := r.broker.CreateSubscription(settings, broker.FromAPI)
				r.must(err)
			}
		}
		r.onCommit = refuseUnnamed
		r.publish("k/bad", "k/0", "m")
		r.start(push, deadLetters)
		r.pass(time.Minute)
		equal(r, "backlog", r.backlog(), 2)
		equal(r, "the status says why", strings.Contains(r.Status().DeadLetterProblem, "would discard"), true)
		mend()
		r.finishOnce(2 * time.Minute)
		equal(r, "problem", r.Status().DeadLetterProblem, "")
	})
}

func TestALetterThatWouldBeDiscardedHoldsUpNoOther(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		settings := r.sub(deadSub).Settings()
		r.must(r.broker.DeleteSubscription(deadSub))
		settings.Filter = "NOT attributes:unwanted"
		_, err := r.broker.CreateSubscription(settings, broker.FromAPI)
		r.must(err)

		// Failing a whole append at its last attempt sends the letters together.
		r.onCommit = refuseNamed
		r.publish(append(series("bad", 7), "bad, unwanted")...)
		options := deadLetters
		options.MaxAttempts = 1
		r.start(appends, options)
		r.pass(50 * time.Millisecond)
		equal(r, "dead letters", len(r.forwarded), 7)
		equal(r, "backlog", r.backlog(), 1)
	})
}

// rewinding is a source with one message out at a time. Each hand-back brings
// the next of its script, and in the end always the last.
type rewinding struct {
	*upstream
	script []string
	out    chan string
}

func (s *rewinding) Traits() proxy.Traits {
	return proxy.Traits{Lease: time.Hour, DelaysRetries: true}
}

func (s *rewinding) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	select {
	case name := <-s.out:
		m := message.Message{ID: name, Data: []byte(name), OrderingKey: "key"}
		return []proxy.Delivery{{Message: m, Lease: proxy.Lease{ID: name, Key: "key", Messages: 1}}}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *rewinding) Settle(_ context.Context, op proxy.Op, _ time.Duration, _ []proxy.Lease) ([]proxy.Lease, error) {
	time.Sleep(upstreamDelay)
	if op == proxy.Retry || op == proxy.Release {
		s.out <- s.script[0]
		s.script = s.script[min(1, len(s.script)-1):]
	}
	time.Sleep(upstreamDelay)
	return nil, nil
}

// A redelivery starts before the message that was handed back if an earlier ack was lost.
func TestRedeliveryFromAnEarlierMessageIsAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, source := newRig(t), &rewinding{newUpstream(), []string{"in transit", "earlier"}, make(chan string, 1)}
		r.shape, r.onCommit = push, refuseUnnamed
		source.out <- "bad"
		p := proxy.Start(source, r, proxy.Options{Subscription: subscription})
		defer p.Drain(t.Context())
		r.pass(time.Second)
		equal(r, "delivered", fmt.Sprint(r.batches), "[[earlier]]")
	})
}
