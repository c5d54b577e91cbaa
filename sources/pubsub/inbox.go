package pubsub

import (
	"context"
	"slices"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

const (
	// Streams wait while the inbox holds this much.
	inboxMessages = 4096
	inboxBytes    = 1 << 20
	// maxInboxBytes bounds what retiring streams, which do not wait, may add.
	maxInboxBytes = 32 << 20
)

// inbox holds what has arrived and Receive has not returned.
type inbox struct {
	responses []*response
	size      proxy.Limits

	// What a barrier turned back waits while a Settle is handing messages back.
	// If it reached the broker first, its redelivery would overtake theirs.
	turnedBack  []proxy.Lease
	handingBack int
}

// A response is what is left of one StreamingPullResponse. It is never empty.
type response struct {
	deliveries []proxy.Delivery
	limit      proxy.Limits // the limit under which they were leased
	leasedAt   time.Time    // or when they were last extended
}

func (in *inbox) full() bool {
	return in.size.Reaches(proxy.Limits{Messages: inboxMessages, Bytes: inboxBytes})
}

func (in *inbox) takeTurnedBack() []proxy.Lease {
	if in.handingBack > 0 {
		return nil
	}
	leases := in.turnedBack
	in.turnedBack = nil
	return leases
}

// store takes in the messages of a response.
func (s *Source) store(st *stream, deliveries []proxy.Delivery) {
	if s.ordered.Load() {
		deliveries = slices.DeleteFunc(deliveries, func(d proxy.Delivery) bool {
			if d.Lease.Key == "" || s.keys.admit(&d) {
				return false
			}
			s.inbox.turnedBack = append(s.inbox.turnedBack, d.Lease)
			s.turnBack.Send()
			return true
		})
	}
	if len(deliveries) == 0 {
		return
	}
	var size proxy.Limits
	for i := range deliveries {
		size = size.Plus(deliveries[i].Lease.Limits)
	}
	st.held, s.inbox.size = st.held.Plus(size), s.inbox.size.Plus(size)
	s.inbox.responses = append(s.inbox.responses, &response{deliveries, st.limit, time.Now()})
	s.arrived.Send()
}

// take hands out as much of the first parcel as the limit allows. Grants alone
// would not make that exact: each stream may pass its own by a message, an
// expired lease frees the broker's count and not ours, and emulators ignore
// grants. What was leased before the limit fell is not held back by the new one.
func (s *Source) take() []proxy.Delivery {
	if len(s.inbox.responses) == 0 {
		return nil
	}
	p, out, n := s.inbox.responses[0], s.flow.out, 0
	for ; n < len(p.deliveries) && (!out.Reaches(s.flow.limit) || !out.Reaches(p.limit)); n++ {
		out = out.Plus(p.deliveries[n].Lease.Limits)
	}
	taken := p.deliveries[:n:n]
	p.deliveries = p.deliveries[n:]
	if len(p.deliveries) == 0 {
		s.inbox.responses = slices.Delete(s.inbox.responses, 0, 1)
	}
	s.removeFromInbox(out.Minus(s.flow.out))
	s.flow.out = out
	return taken
}

// takeAll hands out everything, whatever the limit.
func (s *Source) takeAll() (all []proxy.Delivery) {
	for _, p := range s.inbox.responses {
		all = append(all, p.deliveries...)
	}
	s.inbox.responses, s.flow.out = nil, s.flow.out.Plus(s.inbox.size)
	s.removeFromInbox(s.inbox.size)
	return all
}

// evict drops messages from the inbox by ack ID, and returns their leases.
func (s *Source) evict(unwanted map[string]bool) (evicted []proxy.Lease) {
	s.inbox.responses = slices.DeleteFunc(s.inbox.responses, func(p *response) bool {
		p.deliveries = slices.DeleteFunc(p.deliveries, func(d proxy.Delivery) bool {
			if unwanted[d.Lease.ID] {
				evicted = append(evicted, d.Lease)
				s.removeFromInbox(d.Lease.Limits)
			}
			return unwanted[d.Lease.ID]
		})
		return len(p.deliveries) == 0
	})
	return evicted
}

// removeFromInbox notes that messages have left the inbox.
func (s *Source) removeFromInbox(size proxy.Limits) {
	wasFull := s.inbox.full()
	s.inbox.size = s.inbox.size.Minus(size)
	if wasFull && !s.inbox.full() {
		s.changed.Broadcast()
		s.replan.Send()
	}
}

// keepInbox looks after the leases that the proxy knows nothing of, until
// Close. If a call fails they run out, and the broker sends the messages again.
func (s *Source) keepInbox() {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.turnBack:
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		now := time.Now()
		s.keys.expireBarriers(now.Add(-s.lease))
		turnedBack := s.inbox.takeTurnedBack()
		// The proxy counts a lease from Receive, and extends it when half is gone.
		aging := s.inbox.renew(now.Add(-s.lease/5), now)
		s.mu.Unlock()

		ctx, cancel := context.WithTimeout(s.ctx, s.lease/5)
		_, _ = s.send(ctx, proxy.Release, 0, turnedBack)
		_, _ = s.send(ctx, proxy.Extend, s.lease, aging)
		cancel()
	}
}

// renew returns the leases that began by cutoff, and dates them now.
func (in *inbox) renew(cutoff, now time.Time) (leases []proxy.Lease) {
	for _, p := range in.responses {
		if p.leasedAt.After(cutoff) {
			continue
		}
		p.leasedAt = now
		for i := range p.deliveries {
			leases = append(leases, p.deliveries[i].Lease)
		}
	}
	return leases
}
