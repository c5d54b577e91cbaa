// Package backoff computes how long to wait after repeated failures.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// Push is Pub/Sub's push backoff, the least that a failed delivery waits.
var Push = Policy{Min: 100 * time.Millisecond, Max: time.Minute}

// Reconnect paces attempts to reach a service that is down.
var Reconnect = Policy{Min: 100 * time.Millisecond, Max: 10 * time.Second}

// A Policy doubles the wait from Min to Max. The zero value never waits.
type Policy struct{ Min, Max time.Duration }

// Delay is the wait after the given number of failures, counted from 1. It
// stays within Min and Max, with up to a fifth added so that messages which
// failed together do not return together.
func (p Policy) Delay(failures int) time.Duration {
	if p.Max <= 0 || (p.Min <= 0 && failures <= 1) {
		return 0
	}
	delay := p.Min
	if delay <= 0 { // nothing to double
		delay, failures = Push.Min, failures-1
	}
	for ; failures > 1 && delay < p.Max; failures-- {
		delay *= 2
	}
	return min(delay+rand.N(delay/5+1), p.Max)
}

// Wait sleeps for Delay(failures), or returns ctx's error if it ends first.
func (p Policy) Wait(ctx context.Context, failures int) error {
	timer := time.NewTimer(p.Delay(failures))
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// FromRetryPolicy returns a subscription's retry policy, which may be nil.
func FromRetryPolicy(p *pubsubpb.RetryPolicy) Policy {
	return Policy{Min: p.GetMinimumBackoff().AsDuration(), Max: p.GetMaximumBackoff().AsDuration()}
}
