package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/report"
)

const awaitInterval = 2 * time.Millisecond

// AwaitDelivery returns once no push or export subscription that is not paused
// has a message left, and closes files early to that end. If ctx ends first, the
// error says what is stuck. Source pubsub tells no backlog, so there it always waits that long.
func (s *Sidecar) AwaitDelivery(ctx context.Context) error {
	// A handler may publish to a subscription that has just been looked at, so two looks must agree.
	for quietAt := int64(-1); ; {
		s.supervisor.Reconcile()
		var settled int64
		var stuck error
		for _, sub := range s.report().Subscriptions {
			l := s.supervisor.loop(sub.Name)
			if l == nil || sub.State == proxy.StatePaused {
				continue
			}
			if p := l.proxy.Load(); p != nil {
				p.Flush()
			}
			settled += int64(sub.Acked + sub.DeadLettered + sub.Filtered)
			stuck = errors.Join(stuck, whatWaits(sub))
		}
		switch {
		case stuck != nil:
			quietAt = -1
		case settled == quietAt:
			return nil
		default:
			quietAt = settled
			continue
		}
		select {
		case <-time.After(awaitInterval):
		case <-ctx.Done():
			return stuck
		}
	}
}

func whatWaits(sub report.Subscription) error {
	if sub.Backlog == nil {
		return fmt.Errorf("the backlog of %s is not known", sub.Name)
	} else if *sub.Backlog == 0 {
		return nil
	}
	lastFailure := "no delivery has failed"
	if n := len(sub.Failures); n > 0 {
		lastFailure = sub.Failures[n-1].Reason
	}
	return fmt.Errorf("%s has a backlog of %d: %s", sub.Name, *sub.Backlog, cmp.Or(sub.DeadLetterProblem, sub.Problem, lastFailure))
}
