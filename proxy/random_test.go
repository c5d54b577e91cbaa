package proxy_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

var seeds = flag.Int("seeds", 30, "how many random histories to run")

// The rig checks order, acks, limits and leaks as each history runs.
func TestRandomHistoriesKeepTheGuarantees(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onBoth(t, func(r *rig) { runHistory(r, uint64(seed)) })
		})
	}
}

func runHistory(r *rig, seed uint64) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	roll := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return random.IntN(n)
	}
	shape := []proxy.Shape{push, appends, {Batch: proxy.Limits{Messages: 40}, Linger: 12 * time.Second, Concurrency: 3, Streams: true}}[seed%3]
	if !shape.Adaptive && seed%4 < 2 {
		shape.Route, shape.Routes = byLastDigit, 1+roll(4)
	}
	opts := outstanding(deadLetters, []int{0, 0, 3, 50}[roll(4)])
	refuse := []func(context.Context, []string) error{refuseNamed, refuseUnnamed, nil}[roll(3)]
	losesLeases := r.upstream != nil && roll(2) == 0
	outage := errors.New("down")

	r.onOpen = func() error {
		if roll(30) == 0 {
			return outage
		}
		return nil
	}
	r.onAdd = func(m *message.Message, added int) error {
		switch {
		case added > 0 && roll(30) == 0:
			return proxy.ErrFull
		case roll(200) == 0:
			return outage
		case refuse == nil || shape.Streams:
			return refuseOnAdd(m, added)
		}
		return nil
	}
	r.onCommit = func(ctx context.Context, names []string) error {
		err := takes(time.Duration(roll(20)*roll(20)*roll(20))*time.Millisecond)(ctx, names)
		switch {
		case err != nil:
			return err
		case roll(15) == 0:
			return outage
		case refuse != nil:
			return refuse(ctx, names)
		}
		return nil
	}

	r.start(shape, opts)
	for round := range 12 {
		names := series(fmt.Sprint(round, "-"), 1+roll(30))
		for i := range names {
			names[i] = []string{"", "", "a/", "b/", "c/"}[roll(5)] + names[i]
			if roll(15) == 0 {
				names[i] += "bad"
			}
		}
		r.publish(names...)
		r.pass(time.Duration(roll(5000)) * time.Millisecond)
		if losesLeases {
			r.upstream.revoke(func(string) bool { return roll(8) == 0 })
		}
		if roll(10) == 0 {
			r.stop(time.Duration(roll(3)) * time.Second)
			r.start(shape, opts)
		}
	}
	if losesLeases {
		r.finish(time.Hour)
	} else {
		r.finishOnce(time.Hour)
	}
	for _, name := range r.published {
		if !r.safe(name) || isBad(name) != (r.forwarded[name] > 0) {
			r.Errorf("%s was delivered %d times and dead-lettered %d times", name, r.commits[name], r.forwarded[name])
		}
	}
}
