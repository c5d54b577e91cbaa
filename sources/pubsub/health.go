package pubsub

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/proxy"
)

// quietFailures in a row are not reported, since brokers drop streams as a matter of routine.
const quietFailures = 2

// health paces reconnection, and decides what Receive says about it.
type health struct {
	failures int // failed streams since one last worked
	retryAt  time.Time

	outage   *proxy.Outage // nil while the broker works
	fresh    bool          // Receive has not returned this outage
	reported bool          // the last thing that Receive reported was an outage

	// answersKeepalives arms the watchdog. Emulators never do.
	answersKeepalives bool
}

// fail notes that a stream ended with cause, having worked or not.
func (h *health) fail(outage *proxy.Outage, cause error, worked bool) {
	if !worked || h.failures == 0 { // streams that are dropped together are one failure
		h.failures++
	}
	h.retryAt = time.Now().Add(backoff.Reconnect.Delay(h.failures))
	outlivedToken := worked && status.Code(cause) == codes.Unauthenticated
	if h.failures > quietFailures || !isTransient(cause) && !outlivedToken {
		h.outage, h.fresh = outage, true
	}
}

func (h *health) succeed() { h.failures, h.outage, h.fresh = 0, nil, false }

// report returns each outage once, and then its end, as a nil error.
func (h *health) report() (changed bool, err error) {
	switch {
	case h.fresh:
		h.fresh, h.reported = false, true
		return true, h.outage
	case h.reported && h.outage == nil:
		h.reported = false
		return true, nil
	default:
		return false, nil
	}
}
