package proxy_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

func newEmbeddedRigs(t *testing.T, n int) []*rig {
	rigs := make([]*rig, n)
	for i := range rigs {
		rigs[i] = newEmbeddedRig(t)
	}
	return rigs
}

func TestSubscriptionsShareTheMemory(t *testing.T) {
	const size, room = 100 << 10, 10 // messages
	for name, c := range map[string]struct {
		subscriptions int
		receiveTime   time.Duration
	}{
		"with room for each":           {4, 0},
		"in turn":                      {25, 0},
		"in turn, far from the broker": {25, 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rigs, budget := newEmbeddedRigs(t, c.subscriptions), proxy.NewBudget(room*size, 1000)
				shape := push
				shape.MinConcurrency = room // so that only memory limits them
				for _, r := range rigs {
					r.onCommit, r.receiveTime = takes(time.Second), c.receiveTime
					r.publish(series(strings.Repeat(".", size), 100)...)
					r.start(shape, proxy.Options{Budget: budget})
					time.Sleep(3 * time.Millisecond) // in step, the scheduler would decide their shares
				}
				rigs[0].pass(1500 * time.Millisecond) // the first to start took more than their share
				for _, r := range rigs {
					r.mu.Lock()
					clear(r.commits)
					r.mu.Unlock()
				}
				for range 100 {
					rigs[0].pass(170 * time.Millisecond)
					held := 0
					for _, r := range rigs {
						r.mu.Lock()
						held += r.held
						r.mu.Unlock()
					}
					between(rigs[0], "messages in memory", held, 1, room*3/2) // the last Receive may pass the limit
				}
				fair := 17 * room / c.subscriptions
				for _, r := range rigs {
					r.mu.Lock()
					between(r, "delivered", len(r.commits), fair/2, 3*fair) // a turn may bring two messages
					r.mu.Unlock()
				}
			})
		})
	}
}

func TestSubscriptionsShareTheConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rigs, budget := newEmbeddedRigs(t, 4), proxy.NewBudget(1<<30, 100)
		for _, r := range rigs {
			r.onCommit = takes(100 * time.Millisecond)
			r.publish(series("m", 3000)...)
			r.start(push, proxy.Options{Budget: budget})
		}
		rigs[0].pass(5 * time.Second)
		for _, r := range rigs {
			equal(r, "requests at once", r.most, 25)
			equal(r, "limit", r.Status().LimitedBy, proxy.LimitConnections)
		}
	})
}

func TestProxiesSideBySideShareOnePace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rigs, workers := newEmbeddedRigs(t, 2), make(chan struct{}, 1)
		var beside *proxy.Proxy
		for _, r := range rigs {
			r.onCommit = func(ctx context.Context, names []string) error {
				workers <- struct{}{}
				defer func() { <-workers }()
				return takes(handlerTime)(ctx, names)
			}
			r.publish(series("m", 1000)...)
			r.start(push, proxy.Options{Beside: beside, RateLimit: 10})
			beside = r.Proxy
		}
		rigs[0].pass(time.Minute)
		for _, r := range rigs {
			between(r, "delivered", len(r.commits), 299, 301)
		}
		rigs[0].stop(time.Second)
		rigs[1].finishOnce(72 * time.Second)
	})
}
