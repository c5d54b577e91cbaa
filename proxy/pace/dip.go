package pace

import (
	"math"
	"math/bits"
	"time"
)

const (
	// dipLoad is the aim of a dip.
	dipLoad = 0.8
	// A dip lasts for dipLatencies or up to twice that, and there is one in every dipEvery such lengths.
	dipLatencies = 2
	dipEvery     = 16
)

// A dip holds the window below capacity for a moment, to measure the base.
//
// Its times are multiples of a power of two on the wall clock. Other
// subscriptions and replicas of one application see the same latency and so pick
// the same moments, and only by dipping together can they empty its queue.
type dip struct {
	begins  time.Time // zero if none is due
	drained time.Time // requests are measured from here on
	ends    time.Time
	size    int

	measured float64 // requests, in all dips
	agreed   bool    // the last one bore out the base
	higher   bool    // it found a higher base
}

func (w *window) scheduleDip(now time.Time) {
	if !w.dip.begins.IsZero() && !now.Before(w.dip.begins) { // followDip is about to begin it
		return
	}
	latency := max(w.typical(), float64(w.base.usual), float64(minRound))
	length := time.Duration(1) << bits.Len64(uint64(latency*dipLatencies))
	period := length * dipEvery
	if w.dip.measured <= w.roundNeeds() { // the base has yet to be checked
		period /= 4
	}
	d := &w.dip
	d.ends = now.Add(length).Truncate(period).Add(period)
	d.begins, d.drained = d.ends.Add(-length), d.ends.Add(-length/2)
}

// followDip begins and ends a dip by the clock.
func (w *window) followDip(running int, now time.Time) {
	switch d := &w.dip; {
	case d.begins.IsZero() || now.Before(d.begins):
	case w.phase == dipping:
		w.round.closed = w.round.closed || !now.Before(d.ends)
	case now.After(d.drained) || running*2 < w.size: // it was missed, or there is little to send
		d.begins = time.Time{}
	default:
		size := float64(w.size) * dipLoad / targetLoad
		if w.count > 0 {
			size = float64(w.size) * dipLoad / min(max(w.load(), growBelow), jamAbove)
		}
		if !d.agreed {
			size /= 3
		}
		d.size, w.phase = max(int(math.Round(size)), w.Min), dipping
		w.nextRound()
	}
}

// endDip corrects the base by what the dip found.
func (w *window) endDip(r round) {
	d, found := &w.dip, r.sample
	w.phase, d.begins = holding, time.Time{}
	if found.count == 0 || w.timingOut(r) {
		return
	}
	// The margin is two standard errors, and a little more.
	margin := 0.1 + 2*math.Sqrt(w.spread.variance()*(1/found.count+1/w.base.count))
	change := math.Log(found.typical() / w.base.level)
	queued := w.count > 0 && d.size < w.size && helped(w.point, point{d.size, found})
	switch {
	case math.Abs(change) <= margin:
		// The first base was taken with no dip and may hold some queue, so it counts for little.
		w.base.merge(found, min(w.baseNeeds(), d.measured+w.baseNeeds()/2))
	case change < 0, d.higher && !queued: // to rise takes two dips, since others may have missed one
		w.base.merge(found, w.roundNeeds()/4)
	}
	d.measured += found.count
	d.higher = change > margin && !queued
	d.agreed = math.Abs(change) <= margin && d.measured > w.roundNeeds()
	w.provisional = 0
}
