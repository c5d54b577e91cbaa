// Package meter measures a recent rate without a timer.
package meter

import "time"

const seconds = 5

// A Rate counts events by the second. The zero value is ready.
type Rate struct {
	counts [seconds + 1]struct{ second, n int64 }
}

// Add counts n events.
func (r *Rate) Add(n int, now time.Time) {
	second := now.Unix()
	c := &r.counts[uint64(second)%uint64(len(r.counts))]
	if c.second != second {
		c.second, c.n = second, 0
	}
	c.n += int64(n)
}

// PerSecond is the average over the last five whole seconds.
func (r *Rate) PerSecond(now time.Time) float64 {
	var total int64
	for _, c := range r.counts {
		if age := now.Unix() - c.second; age >= 1 && age <= seconds {
			total += c.n
		}
	}
	return float64(total) / seconds
}
