package broker

import (
	"time"

	"github.com/sidepost/sidepost/internal/meter"
)

// Stats describe a subscription's backlog. Counts start from zero with the process.
type Stats struct {
	Backlog uint64    // unacked messages, and those that the filter has yet to see
	Oldest  time.Time // when the first of them was published
	// The next five count what pull clients do.
	Leased       int
	Acked        uint64
	Rate         meter.Rate // of acks
	Nacked       uint64     // or left to expire
	DeadLettered uint64
	Expired      uint64 // dropped by retention
	Filtered     uint64 // or dropped by a transform
	// DeadLetterProblem says why the last dead letter could not be forwarded.
	DeadLetterProblem string
}

// Stats returns the figures of this moment, or zeros once it is detached or ended.
func (s *Subscription) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.usable() != nil {
		return Stats{}
	}
	s.backlog.extendTo(s.topic.log.End())
	stats := s.pulls.stats
	stats.Backlog, stats.Leased = s.backlog.set.GetCardinality(), len(s.pulls.leases)
	stats.Expired, stats.Filtered = s.backlog.expired, s.backlog.filtered
	if stats.Backlog > 0 {
		stats.Oldest = s.topic.publishTime(s.backlog.set.Minimum(), time.Time{})
	}
	return stats
}
