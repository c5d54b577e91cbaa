// Package backoff computes how long to wait after repeated failures.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// firstStep starts the doubling of a policy whose Min is zero.
const firstStep = 100 * time.Millisecond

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
		delay, failures = firstStep, failures-1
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

// Retry repeats call while its error is transient and ctx lasts, and returns the last error.
func (p Policy) Retry(ctx context.Context, transient func(error) bool, call func() error) error {
	for failures := 1; ; failures++ {
		if err := call(); err == nil || !transient(err) || p.Wait(ctx, failures) != nil {
			return err
		}
	}
}

// Always is for [Policy.Retry], where every error is transient.
func Always(error) bool { return true }
