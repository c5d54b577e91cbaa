// Package wake lets one goroutine tell another to look again.
package wake

// A Signal wakes one waiter, now or when it next receives. Sends that nobody
// has received yet merge into one.
type Signal chan struct{}

// New returns a Signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
