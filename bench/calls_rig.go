package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"
)

// usualCount is the backlog of the calls and growth benchmarks, which has room to grow tenfold.
func (s session) usualCount() int { return max(1, s.messages()/10) }

// rig is the embedded broker with the ways in which users call it.
type rig struct {
	node[pubsubClient]
	binary string
	order  order
}

// withRig runs the embedded broker on the data in dir, at addresses that its commands can find.
func (s session) withRig(ctx context.Context, p program, dir string, use func(context.Context, rig) error) error {
	admin, err := freeAddress(ctx)
	if err != nil {
		return err
	}
	broker := embeddedBroker(p).also(func(cmd *exec.Cmd) error {
		cmd.Env = append(cmd.Env, "SIDEPOST_ADMIN_ADDRESS="+admin.String())
		return nil
	})
	return broker.with(ctx, s.cores, dir, func(ctx context.Context, n node[pubsubClient]) error {
		return use(ctx, rig{n, p.path, s.order})
	})
}

// createAll creates the topic and its subscriptions.
func (r rig) createAll(ctx context.Context, subs ...*pubsubpb.Subscription) error {
	if _, err := pubsubpb.NewPublisherClient(r.client).CreateTopic(ctx, &pubsubpb.Topic{Name: topic}); err != nil {
		return err
	}
	for _, sub := range subs {
		if _, err := pubsubpb.NewSubscriberClient(r.client).CreateSubscription(ctx, sub); err != nil {
			return err
		}
	}
	return nil
}

// request holds size messages, numbered from first.
func (r rig) request(first, size int, key string) *pubsubpb.PublishRequest {
	request := &pubsubpb.PublishRequest{Topic: topic}
	for i := range size {
		request.Messages = append(request.Messages, &pubsubpb.PubsubMessage{Data: r.order.numbered(first + i), Attributes: orderAttributes, OrderingKey: key})
	}
	return request
}

// command runs a command of the binary with the broker's settings, and returns its output and CPU time.
func (r rig) command(ctx context.Context, input []byte, args ...string) ([]byte, time.Duration, error) {
	var complaint head
	cmd := exec.CommandContext(ctx, r.binary, args...)
	cmd.Env, cmd.Stdin, cmd.Stderr = r.env, bytes.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		return nil, 0, fmt.Errorf("sidepost %s: %w\n%s", args[0], err, complaint)
	}
	return output, cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), nil
}

// drain checks that the subscription holds messages 0 to count-1.
func (r rig) drain(ctx context.Context, name string, count int) error {
	return drainChecked(ctx, pubsubClient{r.client.ClientConn, name}, newLedger(r.order, count))
}

// inBatches covers messages 0 to count-1 with calls of send, inFlight at a time.
func inBatches(ctx context.Context, count, batch, inFlight int, send func(ctx context.Context, first, size int) error) error {
	var claimed atomic.Int64
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for range inFlight {
		group.Go(func() error {
			for {
				first := int(claimed.Add(int64(batch))) - batch
				if first >= count {
					return nil
				}
				if err := send(ctx, first, min(batch, count-first)); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
