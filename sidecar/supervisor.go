package sidecar

import (
	"context"
	"log/slog"
	"sync"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/destination"
	"github.com/sidepost/sidepost/sidecar/tracing"
)

// A supervisor keeps one delivery loop running for each push or export subscription.
type supervisor struct {
	backend      backend.Backend
	destinations destination.Opener
	budget       *proxy.Budget
	tracer       *tracing.Tracer
	cfg          *config.Config
	log          *slog.Logger

	draining   context.Context // ends when the drain begins
	startDrain context.CancelCauseFunc
	drained    chan struct{}
	tasks      sync.WaitGroup

	settlingNow chan struct{} // holds a token for each attempt to settle

	changing sync.Mutex // held from a look at the backend until the loops match it

	mu         sync.Mutex
	loops      map[string]*loop
	settling   map[*broker.Intent]bool
	recoveries map[string]recovery
}

func newSupervisor(parent *Sidecar, destinations destination.Opener) *supervisor {
	s := &supervisor{
		backend: parent.backend, destinations: destinations, budget: parent.resources.deliveries,
		tracer: parent.tracer, cfg: parent.cfg, log: parent.log,
		drained: make(chan struct{}), loops: map[string]*loop{},
		settling: map[*broker.Intent]bool{}, settlingNow: make(chan struct{}, maxSettling), recoveries: map[string]recovery{},
	}
	s.draining, s.startDrain = context.WithCancelCause(context.Background())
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
	s.Reconcile()
	s.tasks.Go(func() {
		for {
			select {
			case <-s.backend.Changes():
				s.Reconcile()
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

// Drain implements [admin.Deliveries].
func (s *supervisor) Drain() <-chan struct{} {
	s.startDrain(errDraining)
	return s.drained
}

// opener opens destinations under the settings that were last declared.
func (s *supervisor) opener() *destination.Opener {
	o := s.destinations
	o.Config = s.backend.Settings()
	return &o
}

// Running implements [admin.Deliveries].
func (s *supervisor) Running(subscription string) int {
	if l := s.loop(subscription); l != nil {
		return l.status().Outstanding.Messages
	}
	return 0
}

// Reconcile implements [admin.Deliveries].
func (s *supervisor) Reconcile() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.reconcile()
}

// reconcile stops and starts loops to match the subscriptions. It needs changing.
func (s *supervisor) reconcile() {
	subs := s.backend.Subscriptions()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return
	}
	s.startSettling(subs)
	old := s.loops
	s.loops = map[string]*loop{}
	for _, t := range subs {
		if !t.Delivers() {
			continue
		}
		l := old[t.GetName()]
		delete(old, t.GetName())
		if l == nil || l.err != nil || !sameDelivery(l.target, t) { // what kept one from starting may be gone
			l = s.replace(l, t)
		}
		l.setPaused(t.Paused)
		s.loops[t.GetName()] = l
	}
	for _, l := range old {
		l.stop(errChanged)
	}
}
