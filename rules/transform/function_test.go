package transform

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// A stuckEngine stands for a built-in that cannot be interrupted. Its calls end when the channel is closed.
type stuckEngine chan struct{}

func (e stuckEngine) run(input) (output, error) {
	<-e
	return output{}, nil
}

func (stuckEngine) close() {}

func TestStuckCallsAreAbandonedUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := make(stuckEngine)
		abandonAll := func() *Chain {
			f := newFunction("f", "", timeLimit)
			f.newEngine = func() engine { return stuck }
			c := &Chain{[]step{{"function f", f.apply}}}
			for range maxAbandonedPerFunction {
				expectError(t, c, event("x"), "ran past")
			}
			return c
		}
		expectBusy := func(c *Chain) {
			t.Helper()
			if _, err := c.Apply(new(event("x"))); !errors.Is(err, ErrBusy) {
				t.Errorf("got %v, want ErrBusy", err)
			}
		}
		first, sound := abandonAll(), compile(t, script(`return m`))
		expectBusy(first)
		expect(t, sound, event("x"), event("x"))

		for range maxAbandoned/maxAbandonedPerFunction - 1 {
			abandonAll()
		}
		expectBusy(sound)

		close(stuck)
		synctest.Wait()
		expect(t, first, event("x"), event("x"))
		expect(t, sound, event("x"), event("x"))
		time.Sleep(2 * idleTime)
	})
}
