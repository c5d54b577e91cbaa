package sidecar

import (
	"context"
	"errors"
	"fmt"

	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/redrive"
)

// PrepareRedrive implements [admin.Deliveries]. The job runs beside the
// subscription's own loop and at one pace with it, on a sink of its own.
func (s *supervisor) PrepareRedrive(name string, holder backend.Subscription) (ctx context.Context, job redrive.Job, done func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.loops[name]
	switch {
	case s.draining.Err() != nil:
		err = errDraining
	case l == nil:
		err = fmt.Errorf("%s has no destination to deliver to; pipe `sidepost dead list --json` into `sidepost publish --json`, which reaches every subscription of the topic, and then delete the letters", name)
	case l.paused:
		err = errors.New("the subscription is paused; resume it first")
	default:
		job.Options, err = s.proxyOptions(l.target)
	}
	if err != nil {
		return nil, job, nil, err
	}
	dest, err := s.opener().Open(l.target.Subscription, l.target.Schemas)
	if err != nil {
		return nil, job, nil, err
	}
	job.Sink, job.Ordered, job.DrainTimeout = s.tracer.Wrap(dest.Sink, name), l.target.GetEnableMessageOrdering(), s.cfg.DrainTimeout
	job.Options.Beside, job.Options.Ready = l.proxy.Load(), dest.Ready
	job.Open = holder.Read
	job.Options.Intents = s.keeper(l.target, holder)
	counted := s.recoveries[name].redriven
	job.Settle = func(ctx context.Context) (written uint64, err error) {
		err = s.awaitRedriven(ctx, name, holder)
		written = s.recoveryOf(name).redriven - counted
		counted += written
		return written, err
	}
	s.tasks.Add(1) // the drain waits for it
	return l.delivering, job, func() {
		defer s.tasks.Done()
		s.close(name, dest.Close)
	}, nil
}
