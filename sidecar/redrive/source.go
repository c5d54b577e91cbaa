package redrive

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/sidecar/report"
)

// source turns dead letters back into their messages. Whatever is not
// delivered it sets aside under its lease, so that it comes only once.
type source struct {
	proxy.Source
	subscription string

	mu         sync.Mutex
	counts     report.Redrive
	limit      proxy.Limits
	setAside   []proxy.Lease
	asideSize  proxy.Limits
	failedKeys map[string]bool
	active     time.Time
	extended   time.Time
}

func newSource(letters proxy.Source, subscription string) *source {
	return &source{Source: letters, subscription: subscription, failedKeys: map[string]bool{}, active: time.Now()}
}

// Traits makes the proxy report a failure at once, instead of waiting to retry it,
// but retry by itself after a refusal that only sets the pace.
func (s *source) Traits() proxy.Traits {
	traits := s.Source.Traits()
	traits.DelaysRetries, traits.CountsHandBacks, traits.Shared = true, true, false
	return traits
}

func (s *source) Allow(limit proxy.Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = limit
	s.allow()
}

// allow keeps what is set aside from using up the proxy's limit.
func (s *source) allow() {
	if s.limit.Messages == 0 {
		s.Source.Allow(proxy.Limits{})
	} else {
		s.Source.Allow(s.limit.Plus(s.asideSize))
	}
}

func (s *source) keep(l proxy.Lease) {
	s.setAside, s.asideSize = append(s.setAside, l), s.asideSize.Plus(l.Limits)
}

func (s *source) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	deliveries, err := s.Source.Receive(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.active = time.Now()
	deliveries = slices.DeleteFunc(deliveries, func(d proxy.Delivery) bool {
		switch {
		case !deadletter.From(&d.Message, s.subscription):
			s.counts.Skipped++
		case s.failedKeys[d.Lease.Key]:
			s.counts.Failed++
		default:
			return false
		}
		s.keep(d.Lease)
		return true
	})
	for i := range deliveries {
		deliveries[i].Message = deadletter.Revive(&deliveries[i].Message)
	}
	s.allow()
	return deliveries, err
}

func (s *source) Settle(ctx context.Context, op proxy.Op, d time.Duration, leases []proxy.Lease) ([]proxy.Lease, error) {
	if op == proxy.Extend {
		return s.Source.Settle(ctx, op, d, leases)
	}
	s.mu.Lock()
	s.active = time.Now()
	var settled []proxy.Lease
	for _, l := range leases {
		switch {
		case op == proxy.Ack:
			s.counts.Delivered += uint64(l.Messages)
		case op == proxy.Retry || s.failedKeys[l.Key]:
			s.counts.Failed += uint64(l.Messages)
			s.failedKeys[l.Key] = l.Key != ""
			s.keep(l)
			continue
		}
		settled = append(settled, l)
	}
	s.allow()
	s.mu.Unlock()
	if len(settled) == 0 {
		return nil, nil
	}
	return s.Source.Settle(ctx, op, 0, settled)
}

func (s *source) snapshot() report.Redrive {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

func (s *source) idle() (d time.Duration, setAside int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.active), s.asideSize.Messages
}

func (s *source) extendSetAside(ctx context.Context) {
	lease := s.Traits().Lease
	if time.Since(s.extended) < lease/3 {
		return
	}
	s.extended = time.Now()
	s.mu.Lock()
	leases := slices.Clone(s.setAside)
	s.mu.Unlock()
	_, _ = s.Source.Settle(ctx, proxy.Extend, lease, leases) // one that lapses is only tried again
}

// handBack is called once the proxy has stopped.
func (s *source) handBack(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	_, err := s.Source.Settle(ctx, proxy.Release, 0, s.setAside)
	return err
}
