package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

const (
	latencySamples = 300 // for each of -runs
	latencyPause   = 2 * time.Millisecond
)

type arrival struct {
	at      time.Time
	payload []byte
}

// latency times one message at a time from publish to push. It takes turns
// with a bare write and fsync, so that a slow spell of the disk falls on both.
func (s session) latency(ctx context.Context, programs []program) error {
	count := min(s.usualCount(), latencySamples) * s.runs
	arrivals := make(chan arrival, count)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var push struct{ Message struct{ Data []byte } }
		at := time.Now()
		_ = json.NewDecoder(r.Body).Decode(&push) // a broken push fails the check of its payload
		arrivals <- arrival{at, push.Message.Data}
	}))
	defer endpoint.Close()

	pushes, syncs := make([]float64, count), make([]float64, count)
	err := s.inFolder(func(dir string) error {
		probe, err := os.CreateTemp(dir, "fsync-")
		if err != nil {
			return err
		}
		defer probe.Close()
		return s.withRig(ctx, programs[0], dir, func(ctx context.Context, r rig) error {
			err := r.createAll(ctx, &pubsubpb.Subscription{Name: subscription, Topic: topic, PushConfig: &pubsubpb.PushConfig{PushEndpoint: endpoint.URL}})
			for i := 0; i < count && err == nil; i++ {
				if pushes[i], err = r.timePush(ctx, i, arrivals); err == nil {
					syncs[i], err = timeSync(probe, r.order)
				}
			}
			return err
		})
	})
	if err != nil {
		return err
	}
	push, sync := median(pushes), median(syncs) // median sorts
	fmt.Printf("\nlatency, %d bytes: %d messages, one at a time\n%-16s %9s %9s\n", len(s.order), count, "", "median ms", "p99 ms")
	fmt.Printf("%-16s %9.3f %9.3f\n", "publish to push", push, pushes[count*99/100])
	fmt.Printf("%-16s %9.3f %9.3f\n", "write and fsync", sync, syncs[count*99/100])
	fmt.Printf("%-16s %9.3f (target: at most 1)\n", "difference", push-sync)
	return nil
}

func (r rig) timePush(ctx context.Context, number int, arrivals <-chan arrival) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	request := r.request(number, 1, "")
	time.Sleep(latencyPause)
	start := time.Now()
	if err := r.publishGRPC(ctx, request); err != nil {
		return 0, err
	}
	select {
	case a := <-arrivals:
		if n, intact := r.order.numberOf(a.payload); !intact || n != number {
			return 0, fmt.Errorf("the endpoint got something other than message %d", number)
		}
		return milliseconds(a.at.Sub(start)), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("wait for message %d: %w", number, ctx.Err())
	}
}

func timeSync(file *os.File, data []byte) (float64, error) {
	time.Sleep(latencyPause)
	start := time.Now()
	_, err := file.Write(data)
	err = errors.Join(err, file.Sync())
	return milliseconds(time.Since(start)), err
}
