package proxy_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

func TestOneSlowMessageAtATime(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = takes(3 * time.Second)
		r.publish(series("m", 30)...)
		r.start(push, outstanding(deadLetters, 1))
		r.finishOnce(92 * time.Second)
		equal(r, "delivered", len(r.commits), 30)
	})
}

func TestLostLeaseCancelsTheDelivery(t *testing.T) {
	onUpstream(t, func(r *rig) {
		r.onCommit = takes(time.Minute)
		r.publish("lost", "kept")
		r.start(push, proxy.Options{DeadLetterTopic: deadTopic, MaxAttempts: 1})
		r.pass(time.Second)
		r.upstream.revoke(func(name string) bool { return name == "lost" })
		r.finishOnce(70 * time.Second)
		equal(r, "tries of the lost message", len(r.tries["lost"]), 2)
		equal(r, "tries of the other", len(r.tries["kept"]), 1)
		equal(r, "delivered", len(r.commits), 2)
	})
}

func TestExtensionsStayWithinTheirSettings(t *testing.T) {
	onUpstream(t, func(r *rig) {
		r.onCommit = takes(time.Hour)
		r.publish("m")
		r.start(push, proxy.Options{MinPerExtension: 20 * time.Second, MaxPerExtension: time.Minute, MaxExtension: 5 * time.Minute})
		r.pass(6 * time.Minute)
		equal(r, "shortest", slices.Min(r.extensions), 20*time.Second)
		equal(r, "longest", slices.Max(r.extensions), time.Minute)
		between(r, "second try", r.tries["m"][1], 5*time.Minute, 5*time.Minute+5*time.Second)
	})
}

func TestBrokerFaultShowsInTheStatus(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		r.start(push, proxy.Options{})
		r.must(r.broker.DeleteSubscription(subscription))
		r.pass(time.Minute)
		equal(r, "problem", r.Status().Problem, "subscription "+subscription+" does not exist")
	})
}

func TestRateLimit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.publish(series("m", 600)...)
		r.start(push, proxy.Options{RateLimit: 50})
		r.pass(10 * time.Second)
		between(r, "delivered", len(r.commits), 495, 501)
	})
}

func TestNothingIsPulledUntilTheApplicationIsReady(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.publish(series("m", 10)...)
		r.start(push, proxy.Options{Ready: func(context.Context) error {
			if time.Since(r.began) < time.Minute {
				return errors.New("starting")
			}
			return nil
		}})
		r.pass(59 * time.Second)
		equal(r, "leased", r.peak, 0)
		equal(r, "state", r.Status().State, proxy.StateNotReady)
		r.finishOnce(2 * time.Second)
		equal(r, "state", r.Status().State, proxy.StateActive)
	})
}

func TestWindowGrowsToSuitTheEndpoint(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = takes(100 * time.Millisecond)
		r.publish(series("m", 30_000)...)
		r.start(push, proxy.Options{})
		r.pass(1500 * time.Millisecond)
		before := len(r.commits)
		r.pass(time.Second)
		between(r, "delivered in a second", len(r.commits)-before, 10_000, 30_000)
	})
}

func TestHandshakesDoNotInflateTheWindow(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		// The endpoint has one core, and a connection costs it as much as 40 requests.
		const request, handshake = 25 * time.Microsecond, time.Millisecond
		var connections int
		var busyUntil time.Time
		r.onCommit = func(context.Context, []string) error {
			r.mu.Lock()
			work := max(time.Until(busyUntil), 0) + request
			if connections < r.open {
				connections++
				work += handshake
			}
			busyUntil = time.Now().Add(work)
			r.mu.Unlock()
			time.Sleep(work)
			return nil
		}
		r.publish(series("m", 20_000)...)
		r.start(push, proxy.Options{})
		r.finishOnce(10 * time.Second)
		between(r, "connections", connections, 8, 300)
	})
}

func TestSlowEndpointDoesNotHoardTheBacklog(t *testing.T) {
	onBoth(t, func(r *rig) {
		shape := push
		shape.Concurrency = 4
		r.onCommit = takes(20 * time.Second)
		r.publish(series("m", 1000)...)
		r.start(shape, proxy.Options{})
		r.pass(5 * time.Minute)
		between(r, "most leased", r.peak, 4, 16)
	})
}

func TestDrainFinishesWhatHasStarted(t *testing.T) {
	onBoth(t, func(r *rig) {
		shape := push
		shape.Concurrency = 1
		r.onCommit = takes(3 * time.Second)
		r.publish(series("k/", 51)...)
		r.start(shape, outstanding(deadLetters, 100))
		r.pass(time.Second)
		r.stop(8 * time.Second)
		between(r, "drain", time.Since(r.began), 3*time.Second, 3100*time.Millisecond)
		equal(r, "backlog", r.backlog(), 50)
		equal(r, "state", r.Status().State, proxy.StateStopped)
	})
}

func TestDrainFinalizesAnOpenFile(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onCommit = takes(time.Second)
		r.publish(series("m", 100)...)
		r.start(files, proxy.Options{})
		r.pass(time.Minute)
		r.stop(8 * time.Second)
		equal(r, "files", r.sizes(), "[100]")
		equal(r, "backlog", r.backlog(), 0)
	})
}

func TestDrainSpendsNoAttempts(t *testing.T) {
	for name, commit := range map[string]func(context.Context, []string) error{
		"past its deadline": takes(time.Hour),
		"of a stopping application": func(context.Context, []string) error {
			time.Sleep(2 * time.Second)
			return &proxy.Refused{Reason: "connection reset"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				opts := proxy.Options{DeadLetterTopic: deadTopic, MaxAttempts: 1}
				r.onCommit = commit
				r.publish(append(series("k/", 5), series("m", 20)...)...)
				r.start(push, opts)
				r.pass(time.Second)
				r.stop(8 * time.Second)
				between(r, "drain", time.Since(r.began), 2*time.Second, 9100*time.Millisecond)
				equal(r, "backlog", r.backlog(), 25)

				r.onCommit = nil
				r.start(push, opts)
				r.finishOnce(time.Second)
			})
		})
	}
}
