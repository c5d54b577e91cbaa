package broker

import (
	"testing"
	"time"
)

// The proxy calls Allow under its own lock, while a pass may be reading the disk.
func TestAllowDoesNotWaitForAPass(t *testing.T) {
	s := &Subscription{}
	c := s.Consume(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	allowed := make(chan struct{})
	go func() {
		c.Allow(Unlimited)
		close(allowed)
	}()
	select {
	case <-allowed:
	case <-time.After(time.Minute):
		t.Error("Allow waits for the subscription's lock")
	}
}
