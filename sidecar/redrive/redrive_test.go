package redrive

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/sidecar/report"
)

// letters is a source that holds what is in its channel.
type letters struct {
	proxy.Source
	waiting chan message.Message
}

func (letters) Traits() proxy.Traits { return proxy.Traits{Lease: time.Minute} }
func (letters) Allow(proxy.Limits)   {}

func (l letters) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	select {
	case m := <-l.waiting:
		return []proxy.Delivery{{Message: m, Lease: proxy.Lease{Limits: proxy.Limits{Messages: 1, Bytes: m.Size()}}}}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (letters) Settle(context.Context, proxy.Op, time.Duration, []proxy.Lease) ([]proxy.Lease, error) {
	return nil, nil
}

// slowSink takes a minute over each message.
type slowSink struct{}

func (slowSink) Shape() proxy.Shape {
	return proxy.Shape{Batch: proxy.Limits{Messages: 1}, Concurrency: 1}
}

func (slowSink) Open(ctx context.Context) (proxy.Batch, error) { return slowBatch{ctx}, nil }

type slowBatch struct{ ctx context.Context }

func (slowBatch) Add(*message.Message) error { return nil }

func (b slowBatch) Commit() error {
	select {
	case <-time.After(time.Minute):
		return nil
	case <-b.ctx.Done():
		return b.ctx.Err()
	}
}

func TestInterruptedRedriveDrainsForTheDrainTimeout(t *testing.T) {
	const subscription = "projects/shop/subscriptions/orders"
	for drain, delivered := range map[time.Duration]uint64{time.Second: 0, 2 * time.Minute: 1} {
		synctest.Test(t, func(t *testing.T) {
			source := letters{waiting: make(chan message.Message, 1)}
			source.waiting <- deadletter.Letter(&message.Message{Data: []byte("order")}, subscription, 5, deadletter.Cause{})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			job := Job{Letters: source, Sink: slowSink{}, Quiet: time.Second, Options: proxy.Options{Subscription: subscription}, DrainTimeout: drain}
			if got, err := job.Run(ctx, func(report.Redrive) {}); err == nil || got.Delivered != delivered {
				t.Errorf("with a drain of %v: got %+v, %v; want %d delivered", drain, got, err, delivered)
			}
		})
	}
}
