package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

const (
	idleSubscriptions = 1000
	idleSettle        = time.Second
	idleSpan          = 5 * time.Second
)

// crashWithBacklog publishes a long backlog, kills the broker and starts it again.
func (s session) crashWithBacklog(ctx context.Context, programs []program) error {
	p := embeddedBroker(programs[0])
	return s.inFolder(func(dir string) error {
		fmt.Printf("\nbacklog: %d messages of %d bytes, one run\n", s.backlog, len(s.order))
		err := p.with(ctx, s.cores, dir, func(ctx context.Context, n node[pubsubClient]) error {
			r, err := n.fill(ctx, s.order, s.backlog)
			if err == nil {
				fmt.Printf("publish:       %.0f msgs/s, peak %.1f MiB\n", r.rate, r.peak)
			}
			return err
		})
		if err != nil {
			return err
		}
		return p.with(ctx, s.cores, dir, func(ctx context.Context, n node[pubsubClient]) error {
			l := newLedger(s.order, s.backlog)
			first := make(chan time.Duration, 1)
			l.onFirst = func() { first <- time.Since(n.started) }
			r, err := n.measure(s.backlog, func() error { return drainChecked(ctx, n.client, l) })
			if err != nil {
				return err
			}
			fmt.Printf("after SIGKILL: ready in %d ms, first message at %d ms\n", n.ready.Milliseconds(), (<-first).Milliseconds())
			fmt.Printf("drain:         %.0f msgs/s, peak %.1f MiB, %d duplicates\n", r.rate, r.peak, l.duplicates.Load())
			return nil
		})
	})
}

// idle measures a broker with nothing to do, before and after it is given subscriptions.
func (s session) idle(ctx context.Context, programs []program) error {
	endpoint := httptest.NewServer(http.NotFoundHandler())
	defer endpoint.Close()
	return s.inFolder(func(dir string) error {
		return embeddedBroker(programs[0]).with(ctx, s.cores, dir, func(ctx context.Context, n node[pubsubClient]) error {
			fmt.Printf("\nidle: over %v, one run; half of the subscriptions push\n%-13s %9s %9s\n", idleSpan, "subscriptions", "peak MiB", "of a core")
			if err := reportIdle(n, 0); err != nil {
				return err
			}
			if err := n.client.create(ctx); err != nil {
				return err
			}
			for i := 1; i < idleSubscriptions; i++ {
				sub := &pubsubpb.Subscription{Name: fmt.Sprint(subscription, i), Topic: topic}
				if i%2 == 1 {
					sub.PushConfig = &pubsubpb.PushConfig{PushEndpoint: endpoint.URL}
				}
				if _, err := pubsubpb.NewSubscriberClient(n.client).CreateSubscription(ctx, sub); err != nil {
					return err
				}
			}
			return reportIdle(n, idleSubscriptions)
		})
	})
}

func reportIdle(n node[pubsubClient], subscriptions int) error {
	time.Sleep(idleSettle)
	before, beforeErr := cpuTime(n.pid)
	time.Sleep(idleSpan)
	after, afterErr := cpuTime(n.pid)
	peak, peakErr := peakMemory(n.pid)
	if err := errors.Join(beforeErr, afterErr, peakErr); err != nil {
		return err
	}
	fmt.Printf("%-13d %9.1f %8.3f%%\n", subscriptions, float64(peak)/(1<<20), 100*(after-before).Seconds()/idleSpan.Seconds())
	return nil
}
