package proxy_test

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"
)

const downFor = 2 * time.Hour

// withABrokenApplication runs a test for each way in which an application can go down, soon after the start.
func withABrokenApplication(t *testing.T, test func(*rig)) {
	for _, way := range []string{"no connection", "not ready", "503", "500"} {
		t.Run(way, func(t *testing.T) {
			onUpstream(t, func(r *rig) {
				down := func(context.Context) error {
					if age := time.Since(r.began); age < 700*time.Millisecond || age > downFor {
						return nil
					}
					return map[string]error{"no connection": errors.New("refused"), "not ready": errors.New("starting"), "503": got503, "500": got500}[way]
				}
				opts := deadLetters
				opts.Reach = down
				r.onCommit = func(ctx context.Context, names []string) error {
					return cmp.Or(takes(handlerTime)(ctx, names), down(ctx))
				}
				if way == "not ready" {
					opts.Ready, r.onCommit = down, takes(handlerTime)
				}
				shape := push
				shape.Concurrency = 100
				r.publish(series("m", 3000)...)
				r.start(shape, opts)
				test(r)
			})
		})
	}
}

func TestReplicaThatCannotDeliverLeavesItsMessagesToTheOthers(t *testing.T) {
	withABrokenApplication(t, func(r *rig) {
		r.pass(5 * time.Second)
		for time.Since(r.began) < 45*time.Second {
			if time.Since(r.began) < 30*time.Second {
				between(r, "held at first", r.held, 20, 3000)
			}
			r.upstream.edit(func() { r.upstream.ready = nil }) // another replica delivers them
			r.pass(time.Second)
		}
		equal(r, "backlog", r.backlog(), 0)
	})
}

// Google counts each lease as an attempt, and its own dead-letter policy may allow as few as five.
func TestLoneReplicaSeldomHandsAMessageBack(t *testing.T) {
	withABrokenApplication(t, func(r *rig) {
		r.pass(downFor)
		r.finishOnce(30 * time.Second)
		equal(r, "dead letters", len(r.forwarded), 0)
		between(r, "most leases of a message", slices.Max(slices.Collect(maps.Values(r.upstream.leases))), 2, 5)
	})
}

func TestOutageKeepsNoPayloadsInMemory(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		opts := deadLetters
		opts.Reach = func(context.Context) error {
			if time.Since(r.began) < time.Minute {
				return errors.New("connection refused")
			}
			return nil
		}
		r.onCommit = func(ctx context.Context, _ []string) error { return opts.Reach(ctx) }
		r.publish(series("m", 100)...)
		r.start(push, opts)
		r.pass(59 * time.Second)
		equal(r, "held", r.held, 0)
		equal(r, "problem", r.Status().Problem, "connection refused")
		r.finishOnce(15 * time.Second)
		equal(r, "delivered", len(r.commits), 100)
	})
}
