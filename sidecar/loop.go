package sidecar

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/transform"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/destination"
)

// A loop is one subscription's delivery, under one set of settings.
type loop struct {
	target backend.Subscription
	dest   *destination.Destination
	err    error                       // why it could not start
	proxy  atomic.Pointer[proxy.Proxy] // nil until its predecessor has drained
	// earlier is the status of the loops before it, whose counts it goes on with.
	earlier atomic.Pointer[proxy.Status]

	ctx  context.Context
	stop context.CancelCauseFunc
	done chan struct{}

	// Under supervisor.mu:
	paused     bool
	delivering context.Context // ends with ctx, or at a pause
	halt       context.CancelCauseFunc
}

// The reasons for ending a loop or a redrive.
var (
	errDraining = errors.New("the process is draining")
	errChanged  = errors.New("the subscription was changed")
	errPaused   = errors.New("the subscription was paused")
	// errObsolete does not wait for requests: there is nothing left to ack.
	errObsolete = errors.New("the subscription's backlog was replaced")
)

// sameDelivery reports whether a loop for a would also do for b.
func sameDelivery(a, b backend.Subscription) bool {
	return a.Generation == b.Generation && a.Delivery == b.Delivery && a.SchemasVersion == b.SchemasVersion &&
		rules.SameDestination(a.Subscription.Subscription, b.Subscription.Subscription) &&
		a.GetTopic() == b.GetTopic() && a.GetFilter() == b.GetFilter() && a.GetEnableMessageOrdering() == b.GetEnableMessageOrdering() &&
		a.GetAckDeadlineSeconds() == b.GetAckDeadlineSeconds() &&
		slices.EqualFunc(a.GetMessageTransforms(), b.GetMessageTransforms(), func(a, b *pubsubpb.MessageTransform) bool { return proto.Equal(a, b) }) &&
		proto.Equal(a.GetRetryPolicy(), b.GetRetryPolicy()) &&
		proto.Equal(a.GetDeadLetterPolicy(), b.GetDeadLetterPolicy())
}

func (l *loop) status() (status proxy.Status) {
	if p := l.proxy.Load(); p != nil {
		return p.Status()
	}
	if earlier := l.earlier.Load(); earlier != nil {
		status.Counts = earlier.Counts
	}
	switch {
	case errors.Is(l.err, destination.ErrBorrowedCredentials):
		status.State, status.Problem = proxy.StatePermissionDenied, l.err.Error()
	case l.err != nil:
		status.State, status.Problem = proxy.StateUnavailable, l.err.Error()
	default:
		status.State = proxy.StateActive
	}
	return status
}

// setPaused needs supervisor.mu.
func (l *loop) setPaused(on bool) {
	if on == l.paused {
		return
	}
	l.paused = on
	if on {
		l.halt(errPaused)
	} else {
		l.delivering, l.halt = context.WithCancelCause(l.ctx)
	}
	if p := l.proxy.Load(); p != nil {
		p.Pause(on)
	}
}

// replace starts a loop for t once previous, which may be nil, has drained, so
// that their limits never add up.
func (s *supervisor) replace(previous *loop, t backend.Subscription) *loop {
	l := &loop{target: t, done: make(chan struct{})}
	l.ctx, l.stop = context.WithCancelCause(s.draining)
	l.delivering, l.halt = context.WithCancelCause(l.ctx)
	opts, err := s.proxyOptions(t)
	if err == nil {
		l.dest, err = s.opener().Open(t.Subscription, t.Schemas)
	}
	l.err = err
	if err != nil && (previous == nil || previous.err == nil || previous.err.Error() != err.Error()) {
		s.log.Error("cannot deliver the subscription", "subscription", t.GetName(), "error", l.err)
	}
	if previous != nil {
		cause := errChanged
		if previous.target.Generation != t.Generation {
			cause = errObsolete
		}
		previous.stop(cause)
		l.earlier.Store(new(previous.status()))
	}
	s.tasks.Go(func() {
		defer close(l.done)
		if previous != nil {
			<-previous.done
			l.earlier.Store(new(previous.status()))
		}
		if l.err == nil {
			s.run(l, opts)
		}
	})
	return l
}

// run delivers until the loop is stopped, then drains.
func (s *supervisor) run(l *loop, opts proxy.Options) {
	dest, name := l.dest, l.target.GetName()
	opts.Ready, opts.Check, opts.Reach, opts.Earlier = dest.Ready, dest.Check, dest.Reach, l.earlier.Load()
	opts.Intents = s.keeper(l.target, l.target)
	source := l.target.Open(dest.Shape())
	s.mu.Lock()
	opts.Paused = l.paused
	p := proxy.Start(source, s.tracer.Wrap(dest.Sink, name), opts)
	l.proxy.Store(p)
	s.mu.Unlock()
	<-l.ctx.Done()

	timeout := s.cfg.DrainTimeout
	if errors.Is(context.Cause(l.ctx), errObsolete) {
		timeout = 0
	}
	deadline, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	p.Drain(deadline)
	s.close(name, source.Close, dest.Close)
}

func (s *supervisor) close(subscription string, closers ...func() error) {
	for _, closeOne := range closers {
		if err := closeOne(); err != nil {
			s.log.Warn("cannot close the subscription's connections", "subscription", subscription, "error", err)
		}
	}
}

func (s *supervisor) proxyOptions(sub backend.Subscription) (opts proxy.Options, err error) {
	d := sub.Delivery
	opts = proxy.Options{
		Subscription:    sub.GetName(),
		Outstanding:     proxy.Limits{Messages: d.MaxOutstandingMessages, Bytes: int(d.MaxOutstandingBytes)},
		MaxExtension:    d.MaxExtension,
		MinPerExtension: d.MinDurationPerAckExtension,
		MaxPerExtension: d.MaxDurationPerAckExtension,
		Retry:           rules.RetryBackoff(sub.GetRetryPolicy()),
		DeadLetterTopic: sub.GetDeadLetterPolicy().GetDeadLetterTopic(),
		MaxAttempts:     int(sub.GetDeadLetterPolicy().GetMaxDeliveryAttempts()),
		Budget:          s.budget,
		Log:             s.log,
		LogIDs:          s.cfg.LogMessageIDs,
	}
	if sub.GetPushConfig().GetPushEndpoint() != "" {
		opts.RateLimit = d.PushRateLimit
	}
	opts.Transforms, err = transform.Compile(sub.GetMessageTransforms())
	if err == nil && !s.cfg.Source.Has(capability.Filtering) {
		opts.Filter, err = filter.Parse(sub.GetFilter())
	}
	return opts, err
}
