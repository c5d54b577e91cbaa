package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// load is what a broker holds in one run of the growth benchmark.
type load struct{ messages, keys, subscriptions int }

// figures holds the samples of each measure, by name.
type figures map[string][]float64

func (f figures) add(name string, value float64) { f[name] = append(f[name], value) }

const (
	publishCost  = "publish, CPU µs/msg"
	drainCost    = "drain, CPU µs/delivery"
	startTime    = "start-up, ms"
	recoveryTime = "recovery after kill -9, ms"
	seekTime     = "seek, ms"
	statusTime   = "status, ms"
)

// growth compares a usual load with one that is ten times as large in one respect.
func (s session) growth(ctx context.Context, programs []program) error {
	n := s.usualCount()
	keys, few := max(1, n/20), max(1, n/20)
	fmt.Printf("\ngrowth, %d bytes: median of %d; the target for CPU is a ratio within 1.3\n", len(s.order), s.runs)
	for _, g := range []struct {
		name         string
		size         int
		usual, large load
	}{
		{"backlog", n, load{n, 0, 1}, load{10 * n, 0, 1}},
		{"ordering keys", keys, load{n, keys, 1}, load{n, 10 * keys, 1}},
		{"subscriptions", 10, load{few, 0, 10}, load{few, 0, 100}},
	} {
		usual, large := figures{}, figures{}
		for range s.runs {
			if err := errors.Join(s.tryLoad(ctx, programs[0], g.usual, usual), s.tryLoad(ctx, programs[0], g.large, large)); err != nil {
				return fmt.Errorf("%s: %w", g.name, err)
			}
		}
		fmt.Printf("%-29s %9d %9d %7s\n", g.name, g.size, 10*g.size, "ratio")
		for _, name := range []string{publishCost, drainCost, startTime, recoveryTime, seekTime, statusTime} {
			a, b := median(usual[name]), median(large[name])
			fmt.Printf("  %-27s %9.2f %9.2f %6.2fx\n", name, a, b, b/a)
		}
	}
	return s.growthInStreams(ctx, programs[0])
}

// growthInStreams times single publishes while few or many streams wait for them.
func (s session) growthInStreams(ctx context.Context, p program) error {
	const few, many = 10, 3000
	costs := map[int][]float64{}
	for _, streams := range slices.Repeat([]int{few, many}, s.runs) {
		err := s.inFolder(func(dir string) error {
			return s.withRig(ctx, p, dir, func(ctx context.Context, r rig) error {
				cost, err := r.publishToWaiting(ctx, streams, min(s.usualCount(), 5000))
				costs[streams] = append(costs[streams], cost)
				return err
			})
		})
		if err != nil {
			return fmt.Errorf("%d waiting streams: %w", streams, err)
		}
	}
	a, b := median(costs[few]), median(costs[many])
	fmt.Printf("%-29s %9d %9d %7s\n  %-27s %9.2f %9.2f %6.2fx\n", "waiting streams", few, many, "ratio", publishCost, a, b, b/a)
	return nil
}

// publishToWaiting returns the CPU time to publish a message and send it on one of the streams.
func (r rig) publishToWaiting(ctx context.Context, streams, count int) (float64, error) {
	if err := r.createAll(ctx, &pubsubpb.Subscription{Name: subscription, Topic: topic}); err != nil {
		return 0, err
	}
	var receiving sync.WaitGroup
	defer receiving.Wait()
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	received := make(chan error, streams+count)
	for range streams {
		stream, err := pubsubpb.NewSubscriberClient(r.client).StreamingPull(ctx)
		if err == nil {
			err = stream.Send(&pubsubpb.StreamingPullRequest{Subscription: subscription, StreamAckDeadlineSeconds: 600})
		}
		if err != nil {
			return 0, err
		}
		receiving.Go(func() {
			for {
				response, err := stream.Recv()
				if err != nil || len(response.GetReceivedMessages()) > 0 {
					received <- err
				}
				if err != nil {
					return
				}
			}
		})
	}
	time.Sleep(time.Second) // for the streams to settle
	measured, err := r.measure(count, func() (err error) {
		for n := 0; n < count && err == nil; n++ {
			if err = r.publishGRPC(ctx, r.request(n, 1, "")); err == nil {
				err = <-received
			}
		}
		return err
	})
	return measured.cpu, err
}

// tryLoad runs a broker three times on one folder: until it is killed, until it is stopped, and until it is drained.
func (s session) tryLoad(ctx context.Context, p program, l load, f figures) error {
	return s.inFolder(func(dir string) error {
		for _, life := range []func(context.Context, rig, figures) error{l.fill, l.inspect, l.drain} {
			if err := s.withRig(ctx, p, dir, func(ctx context.Context, r rig) error { return life(ctx, r, f) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func nthSubscription(i int) string { return fmt.Sprint(subscription, i) }

func (l load) fill(ctx context.Context, r rig, f figures) error {
	subs := make([]*pubsubpb.Subscription, l.subscriptions)
	for i := range subs {
		subs[i] = &pubsubpb.Subscription{Name: nthSubscription(i), Topic: topic, RetainAckedMessages: true, EnableMessageOrdering: l.keys > 0}
	}
	if err := r.createAll(ctx, subs...); err != nil {
		return err
	}
	measured, err := r.measure(l.messages, func() error {
		if l.keys == 0 {
			return r.client.publish(ctx, r.order, l.messages)
		}
		batch, inFlight := min(2, batchOf(len(r.order))), 64 // a request has one key
		return inBatches(ctx, l.messages, batch, inFlight, func(ctx context.Context, first, size int) error {
			return r.publishGRPC(ctx, r.request(first, size, fmt.Sprint("key-", first/batch%l.keys)))
		})
	})
	f.add(publishCost, measured.cpu)
	return err
}

func (l load) inspect(ctx context.Context, r rig, f figures) error {
	f.add(recoveryTime, milliseconds(r.ready))
	start := time.Now()
	output, _, err := r.command(ctx, nil, "status")
	if err != nil {
		return err
	}
	f.add(statusTime, milliseconds(time.Since(start)))
	if name := path.Base(nthSubscription(l.subscriptions - 1)); !bytes.Contains(output, []byte(name)) {
		return fmt.Errorf("status does not list %s:\n%s", name, output)
	}
	return r.terminate(ctx)
}

func (l load) drain(ctx context.Context, r rig, f figures) error {
	f.add(startTime, milliseconds(r.ready))
	measured, err := r.measure(l.messages*l.subscriptions, func() (err error) {
		for i := 0; i < l.subscriptions && err == nil; i++ {
			err = r.drain(ctx, nthSubscription(i), l.messages)
		}
		return err
	})
	if err != nil {
		return err
	}
	f.add(drainCost, measured.cpu)
	start := time.Now()
	seek := &pubsubpb.SeekRequest{Subscription: nthSubscription(0), Target: &pubsubpb.SeekRequest_Time{Time: timestamppb.New(start.Add(-time.Hour))}}
	if _, err := pubsubpb.NewSubscriberClient(r.client).Seek(ctx, seek); err != nil {
		return err
	}
	f.add(seekTime, milliseconds(time.Since(start)))
	return r.drain(ctx, nthSubscription(0), l.messages)
}
