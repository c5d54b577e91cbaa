package pace

import (
	"cmp"
	"time"
)

// A spacing limits the rate, as a gap between requests. The zero value is no limit.
//
// A cycle runs from one run of refusals to the next. Whatever the shape of the
// application's limit, what it accepted over whole cycles is a rate that it allows.
type spacing struct {
	settled     time.Duration
	cycle, past usage
	cycles      int
	guessed     bool // settled comes from a latency, since no whole cycle has been measured
	waiting     bool // a request has been held back since the last one started

	backoff            float64 // the factor on the gap after a refusal
	refused            bool    // no request has started since one
	runBegan, runEnded time.Time
}

type usage struct {
	accepted float64
	elapsed  float64 // leaving out the time without messages
}

const (
	// cycleWeight is what is left of the earlier cycles when one is added.
	cycleWeight = 0.75
	// The gap after a refusal is short, as the application was nearly ready.
	// Each further refusal in a row widens it by runBackoff.
	firstBackoff = 0.6
	runBackoff   = 1.5
	maxGap       = time.Minute
	maxPatience  = 2 * time.Second
	// coldFactor is more than the handler times of one application usually differ by.
	coldFactor = 100
)

func (s *spacing) gap(now time.Time) time.Duration {
	switch {
	case s.settled == 0:
		return 0
	case s.refused:
		return min(time.Duration(float64(s.settled)*s.backoff), maxGap)
	}
	progress := max(s.cycle.accepted, 0) / float64(min(probeCalls, 4*s.cycles)) // an early estimate is rough
	// After a long run of refusals, as under a limit per minute, the rate rises more slowly.
	if patience := min(probeCalls*s.runEnded.Sub(s.runBegan), maxPatience); patience > 0 {
		progress = min(progress, float64(now.Sub(s.runEnded))/float64(patience))
	}
	return time.Duration(float64(s.settled) / (1 + probeRise*progress*progress))
}

func (s *spacing) start(sinceLast time.Duration, now time.Time) {
	if !s.waiting {
		sinceLast = min(sinceLast, 2*cmp.Or(s.gap(now), maxPatience/16))
	}
	s.cycle = usage{s.cycle.accepted + 1, s.cycle.elapsed + float64(sinceLast)}
	s.waiting, s.refused = false, false
}

// settle starts a cycle. The first has only a guess at the gap.
func (s *spacing) settle(guess time.Duration, now time.Time) {
	if s.settled > 0 {
		s.past = usage{s.past.accepted*cycleWeight + max(s.cycle.accepted, 1), s.past.elapsed*cycleWeight + s.cycle.elapsed}
		guess = time.Duration(s.past.elapsed / s.past.accepted)
	} else { // the last moments before may have used up an allowance
		recent := min(1, float64(maxPatience)/(s.cycle.elapsed+1))
		s.past = usage{s.cycle.accepted * recent, s.cycle.elapsed * recent}
	}
	s.cycles++
	s.guessed = s.settled == 0
	s.settled, s.cycle = max(guess, time.Microsecond), usage{}
	s.backoff, s.refused, s.runBegan, s.runEnded = firstBackoff, true, now, now
}

func (s *spacing) backOff(now time.Time) {
	s.backoff, s.refused, s.runEnded = min(s.backoff*runBackoff, float64(maxGap/time.Microsecond)), true, now
}

// passed ends a limit that has risen far without a refusal, or that was guessed
// from requests far slower than this one, as those of a cold start are.
func (s *spacing) passed(latency time.Duration, now time.Time) {
	if s.settled > 0 && s.gap(now) < s.settled/8 || s.guessed && latency < s.settled/coldFactor {
		*s = spacing{}
	}
}
