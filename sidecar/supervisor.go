package sidecar

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/transform"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/destination"
	"github.com/sidepost/sidepost/sidecar/tracing"
)

// A supervisor keeps one delivery loop running for each push or export subscription.
type supervisor struct {
	backend      backend.Backend
	destinations *destination.Opener
	budget       *proxy.Budget
	tracer       *tracing.Tracer
	cfg          *config.Config
	log          *slog.Logger

	draining   context.Context // ends when the drain begins
	startDrain context.CancelFunc
	drained    chan struct{}
	tasks      sync.WaitGroup

	mu    sync.Mutex
	loops map[string]*loop
}

// A loop is one subscription's delivery, under one set of settings.
type loop struct {
	target backend.Subscription
	dest   *destination.Destination
	err    error                       // why it could not start
	proxy  atomic.Pointer[proxy.Proxy] // nil until its predecessor has drained
	stop   context.CancelCauseFunc
	done   chan struct{}
}

// errObsolete stops a loop without waiting for its requests: there is nothing left to ack.
var errObsolete = errors.New("the backlog was replaced")

func newSupervisor(parent *Sidecar, destinations *destination.Opener) *supervisor {
	s := &supervisor{
		backend: parent.backend, destinations: destinations, budget: parent.resources.deliveries,
		tracer: parent.tracer, cfg: parent.cfg, log: parent.log,
		drained: make(chan struct{}), loops: map[string]*loop{},
	}
	s.draining, s.startDrain = context.WithCancel(context.Background())
	s.tasks.Add(1) // the drain is not over before it has begun
	go func() {
		<-s.draining.Done()
		s.mu.Lock() // after this, reconcile starts nothing
		s.tasks.Done()
		s.mu.Unlock()
		s.tasks.Wait()
		close(s.drained)
	}()
	return s
}

// start begins to deliver.
func (s *supervisor) start() {
	s.reconcile()
	s.tasks.Go(func() {
		for {
			select {
			case <-s.backend.Changes():
				s.reconcile()
			case <-s.draining.Done():
				return
			}
		}
	})
}

// State implements [api.Deliveries].
func (s *supervisor) State(subscription string) proxy.State {
	if l := s.loop(subscription); l != nil {
		return l.status().State
	}
	return proxy.StateActive
}

// loop returns nil for a subscription that is not being delivered.
func (s *supervisor) loop(subscription string) *loop {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.loops[subscription]
}

func (l *loop) status() proxy.Status {
	switch p := l.proxy.Load(); {
	case errors.Is(l.err, destination.ErrBorrowedCredentials):
		return proxy.Status{State: proxy.StatePermissionDenied, Problem: l.err.Error()}
	case l.err != nil:
		return proxy.Status{State: proxy.StateUnavailable, Problem: l.err.Error()}
	case p == nil:
		return proxy.Status{State: proxy.StateActive}
	default:
		return p.Status()
	}
}

// drain stops every loop for good. The channel closes when they have all finished.
func (s *supervisor) drain() <-chan struct{} {
	s.startDrain()
	return s.drained
}

// targets returns the subscriptions that should be delivered now.
func (s *supervisor) targets() []backend.Subscription {
	return slices.DeleteFunc(s.backend.Subscriptions(), func(sub backend.Subscription) bool { return !sub.Delivers() })
}

// reconcile stops and starts loops to match the targets.
func (s *supervisor) reconcile() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return
	}
	old := s.loops
	s.loops = map[string]*loop{}
	for _, t := range s.targets() {
		l := old[t.GetName()]
		delete(old, t.GetName())
		if l == nil || !sameDelivery(l.target, t) {
			l = s.replace(l, t)
		}
		s.loops[t.GetName()] = l
	}
	for _, l := range old {
		l.stop(nil)
	}
}

// sameDelivery reports whether a loop for a would also do for b.
func sameDelivery(a, b backend.Subscription) bool {
	return a.Generation == b.Generation &&
		rules.SameDestination(a.Subscription.Subscription, b.Subscription.Subscription) &&
		a.GetAckDeadlineSeconds() == b.GetAckDeadlineSeconds() &&
		slices.EqualFunc(a.GetMessageTransforms(), b.GetMessageTransforms(), func(a, b *pubsubpb.MessageTransform) bool { return proto.Equal(a, b) }) &&
		proto.Equal(a.GetRetryPolicy(), b.GetRetryPolicy()) &&
		proto.Equal(a.GetDeadLetterPolicy(), b.GetDeadLetterPolicy())
}

// replace starts a loop for t once previous, which may be nil, has drained, so
// that their limits never add up.
func (s *supervisor) replace(previous *loop, t backend.Subscription) *loop {
	ctx, stop := context.WithCancelCause(s.draining)
	l := &loop{target: t, stop: stop, done: make(chan struct{})}
	opts, err := s.proxyOptions(t)
	if err == nil {
		l.dest, err = s.destinations.Open(t.Subscription, t.Schemas)
	}
	l.err = err
	if err != nil {
		s.log.Error("cannot deliver the subscription", "subscription", t.GetName(), "error", l.err)
	}
	s.tasks.Go(func() {
		defer close(l.done)
		if previous != nil {
			var cause error
			if previous.target.Generation != t.Generation {
				cause = errObsolete
			}
			previous.stop(cause)
			<-previous.done
		}
		if l.err == nil {
			s.run(ctx, l, opts)
		}
	})
	return l
}

// run delivers until ctx ends, then drains.
func (s *supervisor) run(ctx context.Context, l *loop, opts proxy.Options) {
	dest := l.dest
	opts.Ready, opts.Check, opts.Reach = dest.Ready, dest.Check, dest.Reach
	source := l.target.Open(dest.Shape())
	p := proxy.Start(source, s.tracer.Wrap(dest.Sink, l.target.GetName()), opts)
	l.proxy.Store(p)
	<-ctx.Done()

	timeout := s.cfg.DrainTimeout
	if errors.Is(context.Cause(ctx), errObsolete) {
		timeout = 0
	}
	deadline, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	p.Drain(deadline)
	if err := errors.Join(source.Close(), dest.Close()); err != nil {
		s.log.Warn("cannot close the subscription's connections", "subscription", l.target.GetName(), "error", err)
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
