package backoff

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"
)

var doubling = Policy{Min: 100 * time.Millisecond, Max: time.Minute}

func TestDelayDoublesWithinThePolicy(t *testing.T) {
	for _, c := range []struct {
		policy   Policy
		failures int
		want     time.Duration
	}{
		{Policy{}, 9, 0},
		{doubling, 1, 100 * time.Millisecond},
		{doubling, 4, 800 * time.Millisecond},
		{doubling, math.MaxInt, time.Minute},
		{Policy{Max: time.Second}, 1, 0},
		{Policy{Max: time.Second}, 3, 200 * time.Millisecond},
	} {
		for range 100 {
			if got := c.policy.Delay(c.failures); got < c.want || got > min(c.want*6/5, c.policy.Max) {
				t.Fatalf("%v after %d failures: got %v, want about %v", c.policy, c.failures, got, c.want)
			}
		}
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := doubling.Wait(ctx, 1); err != nil {
			t.Errorf("a short wait gave %v", err)
		}
		if err := doubling.Wait(ctx, 10); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a long wait gave %v", err)
		}
	})
}

func TestRetryEndsAtSuccessALastingErrorOrTheDeadline(t *testing.T) {
	transient, lasting := errors.New("transient"), errors.New("lasting")
	for _, c := range []struct {
		third error
		calls int
	}{{nil, 3}, {lasting, 3}, {transient, 4}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			calls := 0
			err := doubling.Retry(ctx, func(err error) bool { return errors.Is(err, transient) }, func() error {
				if calls++; calls == 3 {
					return c.third
				}
				return transient
			})
			if !errors.Is(err, c.third) || calls != c.calls {
				t.Errorf("got %v after %d calls, want %v after %d", err, calls, c.third, c.calls)
			}
		})
	}
}
