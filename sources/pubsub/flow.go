package pubsub

import (
	"math"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

const (
	// spareStreams may be open beyond the breadth. The last place is kept until no
	// orphan is left, so that the whole limit comes into use in the end.
	spareStreams = 3
	// topUpDelay lets orphans that settle one by one share one new stream.
	topUpDelay = time.Second
	// mergeDelay is how long streams stay apart before an idle moment merges them.
	mergeDelay = 10 * time.Second
	// minShare of the limit is not worth another stream.
	minShare = 0.001
)

// flow shares the limit among streams.
//
// The broker enforces a stream's grant, which is fixed when the stream opens.
// Leases outlive their stream, as orphans that count against no grant. So a
// stream opens only with what keeps this true, for messages and for bytes:
//
//	grants of streams that have not ended + orphans <= limit
type flow struct {
	limit  proxy.Limits
	wanted bool         // Receive has been called, and its context has not ended
	out    proxy.Limits // returned by Receive and unsettled

	breadth breadth
	streams map[uint64]*stream // by id, until ended with nothing held
	lastID  uint64
	opened  time.Time // when the last stream was
}

func (f *flow) maxStreams() int { return f.breadth.streams + spareStreams }

// totals sums up the streams.
type totals struct {
	open, retiring int
	granted, held  proxy.Limits // of open streams
	orphans        proxy.Limits // held, on streams that have ended
	smallest       *stream      // of the open streams
}

func (f *flow) count() (c totals) {
	for _, st := range f.streams {
		switch st.state {
		case open:
			c.open++
			c.granted, c.held = c.granted.Plus(st.grant), c.held.Plus(st.held)
			if c.smallest == nil || f.share(st.grant) < f.share(c.smallest.grant) {
				c.smallest = st
			}
		case retiring:
			c.retiring++
		case ended:
			c.orphans = c.orphans.Plus(st.held)
		}
	}
	return c
}

// share is the fraction of the limit that part has in its scarcer field.
func (f *flow) share(part proxy.Limits) float64 {
	return min(float64(part.Messages)/float64(f.limit.Messages), float64(part.Bytes)/float64(f.limit.Bytes))
}

// portion cuts free to the proportions of the limit. What remains then has
// them too, and can be granted once the orphans have settled.
func (f *flow) portion(free proxy.Limits) proxy.Limits {
	share := f.share(free)
	cut := func(limit, free int) int {
		if part := math.Round(share * float64(limit)); part < float64(free) {
			return max(int(part), 1)
		}
		return free
	}
	return proxy.Limits{Messages: cut(f.limit.Messages, free.Messages), Bytes: cut(f.limit.Bytes, free.Bytes)}
}

// Allow implements [proxy.Source].
func (s *Source) Allow(limit proxy.Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit == s.flow.limit {
		return
	}
	// Another stream can take up a rise only if both fields rose.
	if s.flow.limit.Reaches(limit) || s.flow.count().open >= spareStreams {
		s.retireAll()
	}
	s.flow.limit = limit
	s.replan.Send()
	s.arrived.Send()
}

// releaseGrants stops leases from counting against their streams.
func (s *Source) releaseGrants(leases []proxy.Lease) {
	var st *stream
	for i := range leases {
		l := &leases[i]
		if st == nil || st.id != l.Index {
			st = s.flow.streams[l.Index]
			if st == nil {
				continue
			}
		}
		st.held = st.held.Minus(l.Limits)
		if st.state == ended {
			s.flow.forgetIfSettled(st)
			s.replan.Send()
		}
	}
}

func (f *flow) forgetIfSettled(st *stream) {
	if st.held.Messages <= 0 {
		delete(f.streams, st.id)
	}
}

// manage opens and retires streams until Close.
func (s *Source) manage() {
	timer := time.NewTimer(upkeepInterval)
	defer timer.Stop()
	for {
		select {
		case <-s.replan:
		case <-timer.C:
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		now, wait := time.Now(), upkeepInterval
		s.retireStalled(now)
		if s.flow.breadth.adjust(s.flow.limit, s.flow.count().open, now) {
			s.retireAll()
		}
		if pause := s.health.retryAt.Sub(now); pause > 0 {
			wait = min(wait, pause)
		} else if s.flow.wanted {
			s.plan(now)
		}
		s.mu.Unlock()
		timer.Reset(wait)
	}
}

// plan takes one step towards granting the whole limit to as many streams as the breadth.
func (s *Source) plan(now time.Time) {
	f := &s.flow
	c := f.count()
	// A new stream could overtake what a retiring one still carries for a key.
	if c.retiring > 0 || s.inbox.full() {
		return
	}
	settled, age := c.orphans.Messages == 0, now.Sub(f.opened)
	if c.open > f.breadth.streams && settled && c.held.Messages == 0 && age >= mergeDelay {
		s.retireAll()
		return
	}
	claimed := c.granted.Plus(c.orphans)
	if claimed.Reaches(f.limit) {
		return
	}
	grant := f.limit.Minus(claimed)
	if !settled {
		grant = f.portion(grant)
	}
	part := f.breadth.part(f.limit)
	grant = proxy.Limits{Messages: min(grant.Messages, part.Messages), Bytes: min(grant.Bytes, part.Bytes)}
	share := f.share(grant)
	switch {
	case c.open == 0, c.open < f.breadth.streams && grant == part:
		s.open(grant, now)
		s.replan.Send()
	case share < minShare:
	case !settled && share < f.share(c.granted) && age < topUpDelay:
	case c.open < f.maxStreams()-1 || c.open < f.maxStreams() && settled:
		s.open(grant, now)
	case share >= 2*f.share(c.smallest.grant): // each swap at least doubles a grant, so swaps come to an end
		s.retire(c.smallest)
	}
}

func (s *Source) retireAll() {
	for _, st := range s.flow.streams {
		s.retire(st)
	}
}

// retireStalled ends the streams that Receive is too slow for. Leases run out
// unseen while messages wait in gRPC's window, but can be extended in the inbox.
func (s *Source) retireStalled(now time.Time) {
	for _, st := range s.flow.streams {
		if !st.blockedAt.IsZero() && st.blockedFor+now.Sub(st.blockedAt) >= s.lease/10 {
			s.retire(st)
		}
	}
}
