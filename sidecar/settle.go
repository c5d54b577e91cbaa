package sidecar

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/transform"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/destination"
)

const (
	// maxSettling bounds the memory of the files that are written again after a crash.
	maxSettling = 4
	// formerPatience is how long a batch waits for a destination that its subscription no longer has.
	formerPatience = 30 * time.Second
	// redrivePatience is how long a redrive waits for an earlier batch of letters.
	redrivePatience = 10 * time.Second
)

// recovery is what settling has done for one subscription.
type recovery struct {
	acked, redriven, possibleRepeats uint64
	problem                          error
}

// keeper returns what makes sub's export of holder's messages exactly-once, if it is to be.
func (s *supervisor) keeper(sub, holder backend.Subscription) proxy.IntentKeeper {
	if s.cfg.Guarantee(sub.Subscription) != config.ExactlyOnce {
		return nil
	}
	return holder.Intents.Keeper(destination.Describe(sub.Subscription), sub.GetName() != holder.GetName())
}

// startSettling takes on the batches that have come into doubt. It needs mu. They do not
// belong to a loop, since their subscription may now deliver elsewhere, or nowhere.
func (s *supervisor) startSettling(subs []backend.Subscription) {
	for _, sub := range subs {
		if sub.Intents == nil {
			return
		}
		for _, intent := range sub.Intents.Doubts() {
			if !s.settling[intent] {
				s.settling[intent] = true
				s.tasks.Go(func() { s.settle(sub.Intents, intent) })
			}
		}
	}
}

// settle goes on until the intent has ended, or the drain begins.
func (s *supervisor) settle(intents backend.Intents, intent *broker.Intent) {
	origin, unreadable := destination.Described(intent.Destination)
	name, began := origin.GetName(), time.Now()
	defer s.noteRecovery(name, func(r *recovery) { r.problem = nil; delete(s.settling, intent) })
	for failures := 1; slices.Contains(intents.Doubts(), intent); failures++ {
		now, missing := s.backend.Subscription(name)
		landed, err := 0, unreadable
		if err == nil {
			landed, err = s.trySettling(intent, origin, now)
		}
		former := missing != nil || !bytes.Equal(destination.Describe(now.Subscription), intent.Destination)
		switch {
		case err == nil:
			s.conclude(name, intent, landed)
		case s.draining.Err() != nil:
			return
		case errors.Is(err, proxy.ErrUnsettled), former && time.Since(began) >= formerPatience:
			count := intent.Count()
			s.log.Warn("cannot tell whether a batch was written; it goes again, and may be repeated", "subscription", name, "messages", count, "error", err)
			s.noteRecovery(name, func(r *recovery) { r.possibleRepeats += uint64(count) })
			intent.End(0)
		default:
			s.log.Warn("cannot yet tell whether a batch was written; its messages wait", "subscription", name, "error", err)
			s.noteRecovery(name, func(r *recovery) { r.problem = err })
			_ = backoff.Reconnect.Wait(s.draining, failures) // the next try notices a drain
		}
	}
}

func (s *supervisor) trySettling(intent *broker.Intent, origin config.Subscription, now backend.Subscription) (landed int, err error) {
	select {
	case s.settlingNow <- struct{}{}:
		defer func() { <-s.settlingNow }()
	case <-s.draining.Done():
		return 0, errDraining
	}
	transforms, err := transform.Compile(origin.GetMessageTransforms())
	if err != nil {
		return 0, err
	}
	dest, err := s.opener().Reopen(origin, now.Schemas)
	if err != nil {
		return 0, err
	}
	defer s.close(origin.GetName(), dest.Close)
	return proxy.Settle(s.draining, dest.Settler, intent.Name, transforms, func(visit func(*message.Message) error) error {
		return intent.Each(func(m *message.Message) error {
			if intent.Redrive {
				m = new(deadletter.Revive(m))
			}
			return visit(m)
		})
	})
}

func (s *supervisor) conclude(name string, intent *broker.Intent, landed int) {
	count := uint64(min(landed, intent.Count()))
	s.log.Info("settled a batch that was in doubt", "subscription", name, "messages", intent.Count(), "written", count)
	s.noteRecovery(name, func(r *recovery) {
		if intent.Redrive {
			r.redriven += count
		} else {
			r.acked += count
		}
	})
	intent.End(landed)
	if l := s.loop(name); l != nil && l.proxy.Load() != nil && landed > 0 {
		l.proxy.Load().Recovered()
	}
}

// noteRecovery calls edit under mu.
func (s *supervisor) noteRecovery(name string, edit func(*recovery)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.recoveries[name]
	edit(&r)
	s.recoveries[name] = r
}

func (s *supervisor) recoveryOf(name string) recovery {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recoveries[name]
}

// awaitRedriven waits until none of a subscription's letters is in doubt.
func (s *supervisor) awaitRedriven(ctx context.Context, name string, holder backend.Subscription) error {
	ctx, cancel := context.WithTimeout(ctx, redrivePatience)
	defer cancel()
	isOwn := func(intent *broker.Intent) bool {
		origin, _ := destination.Described(intent.Destination) // settle reports it
		return origin.GetName() == name
	}
	for holder.Intents != nil && slices.ContainsFunc(holder.Intents.Doubts(), isOwn) {
		if backoff.Reconnect.Wait(ctx, 1) != nil {
			return errors.Join(errors.New("it is not yet known whether some letters were written; try again later"), s.recoveryOf(name).problem)
		}
	}
	return nil
}
