package backoff

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelayDoublesWithinThePolicy(t *testing.T) {
	for _, c := range []struct {
		policy   Policy
		failures int
		want     time.Duration
	}{
		{FromRetryPolicy(nil), 9, 0},
		{Push, 1, 100 * time.Millisecond},
		{Push, 4, 800 * time.Millisecond},
		{Push, math.MaxInt, time.Minute},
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
		if err := Push.Wait(ctx, 1); err != nil {
			t.Errorf("a short wait gave %v", err)
		}
		if err := Push.Wait(ctx, 10); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a long wait gave %v", err)
		}
	})
}
