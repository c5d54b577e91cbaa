package pace

import (
	"math"
	"time"
)

// A sample sums up latencies.
type sample struct {
	count   float64
	total   float64 // of the latencies
	logs    float64 // the sum of their logarithms
	squares float64 // and of the squares of those
}

func (s *sample) add(latency time.Duration) {
	log := logOf(latency)
	*s = sample{s.count + 1, s.total + float64(latency), s.logs + log, s.squares + log*log}
}

func logOf(latency time.Duration) float64 { return math.Log(float64(latency + time.Microsecond)) }

// mean is the arithmetic mean, capped at that of a log-normal distribution of
// the same spread, since one rare and very slow request would swamp a small sample.
func (s sample) mean() time.Duration {
	n := max(s.count, 1)
	variance := s.squares/n - s.logs*s.logs/(n*n)
	return time.Duration(min(s.total/n, s.typical()*math.Exp(variance/2)))
}

// typical is the geometric mean. Unlike the mean, it is not swayed by a few very slow requests.
func (s sample) typical() float64 { return math.Exp(s.logs / max(s.count, 1)) }

// plus merges in a newer sample. The older counts for at most memory requests.
func (s sample) plus(newer sample, memory float64) sample {
	keep := min(1, memory/max(s.count, 1))
	return sample{s.count*keep + newer.count, s.total*keep + newer.total, s.logs*keep + newer.logs, s.squares*keep + newer.squares}
}

// A base is the latency of requests that do not queue. Every request needs its means, so they are kept.
type base struct {
	sample
	usual time.Duration // the mean
	level float64       // the typical latency
}

func (b *base) merge(newer sample, memory float64) {
	b.sample = b.plus(newer, memory)
	b.usual, b.level = b.mean(), b.typical()
}

// spread is the variance of log latency within recent rounds: how uneven the handler is.
type spread struct{ degrees, deviations float64 }

func (v *spread) add(s sample) {
	const memory = 100
	keep := min(1, memory/max(v.degrees, 1))
	v.degrees = v.degrees*keep + s.count - 1
	v.deviations = v.deviations*keep + max(s.squares-s.logs*s.logs/s.count, 0)
}

func (v spread) variance() float64 { return v.deviations / max(v.degrees, 1) }

// needed is how many requests give a typical latency to within a fraction, up to most.
func (v spread) needed(within, most float64) float64 {
	return min(v.variance()/(within*within), most)
}

// A round is consecutive requests that are judged together. They are chosen as
// they start, not as they finish, or the quick ones would be heard first.
type round struct {
	id      uint64
	members []member
	closed  bool // later requests are not in it
	full    bool // the window held a request back
	pending int
	// overtaken counts the later requests that have finished.
	overtaken int

	sample
	slowest  time.Duration // of those that passed
	timeouts int
}

type member struct {
	started  time.Time
	finished bool
}

// mature reports whether the requests that are still running may be counted at their age.
// They must be few beside those that passed, since a refusal comes at once.
func (r *round) mature(window int) bool {
	return r.closed && (r.pending*19 <= int(r.count)+r.timeouts || r.overtaken > 4*max(len(r.members), window)+8)
}

func (r *round) addPending(now time.Time) {
	for _, m := range r.members {
		if !m.finished {
			r.add(now.Sub(m.started))
		}
	}
}
