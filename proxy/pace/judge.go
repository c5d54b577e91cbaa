package pace

import (
	"cmp"
	"math"
	"time"
)

// judge ends a round, and moves the window if the load is known well enough.
func (w *window) judge(now time.Time) {
	w.round.addPending(now)
	last := w.round
	w.nextRound()
	switch {
	case w.phase == dipping:
		w.endDip(last)
	case last.count > 0:
		w.absorb(last.sample)
		w.move(last, now)
	case last.timeouts > 0:
		w.cut(float64(w.size / 2))
	}
}

// unmoved reports whether the window is still at its first size.
func (w *window) unmoved() bool { return w.before.size == 0 }

func (w *window) absorb(s sample) {
	if w.phase != grown || s.count >= minRequests { // in a short burst, some queue and some do not
		w.spread.add(s)
	}
	memory := 2 * w.roundNeeds()
	if w.unmoved() { // failures may leave every round short of minRequests
		memory = max(memory, minRequests)
	}
	w.sample = w.plus(s, memory)
	if w.base.count == 0 || w.unmoved() && w.base.count < minRequests {
		w.base.merge(w.sample, 0)
	}
}

func (w *window) move(last round, now time.Time) {
	load := w.load()
	// Any doubt about the base counts in favour of growing, which will show the truth.
	doubt := min(math.Sqrt(w.spread.variance()/w.base.count), targetLoad-growBelow)
	queues := load >= growBelow+doubt
	tooFew := w.count < w.roundNeeds()/2 || queues && w.count < w.roundNeeds() || w.unmoved() && w.count < minRequests && !w.longJobs()
	// A burst understates the queue, and its new connections overstate it.
	unsteady := w.phase == grown && (queues || w.Timeout > 0 && w.mean() > w.Timeout/5)

	switch {
	case w.timingOut(last) && (load >= growBelow || last.timeouts > 0):
		w.carefulTo, w.growth = now.Add(max(time.Hour, 100*w.Timeout)), growBelow
		w.cut(min(float64(w.size)/load, float64(w.size-1)))
	case tooFew:
	case unsteady:
		w.resize(w.size, holding)
	case w.phase == calibrating:
		w.base.merge(w.sample, w.baseNeeds())
		w.resize(w.before.size, holding)
	case !queues && last.full:
		w.grow(last, now)
	case !queues:
		w.phase = holding
	case w.base.count < w.baseNeeds()*2/3 && w.dip.measured == 0:
		w.change(float64(w.size/2), calibrating)
	default:
		w.growth = growBelow
		w.scheduleDip(now)
		w.shed(load)
	}
}

func (w *window) grow(last round, now time.Time) {
	if w.phase == grown && w.base.count < w.baseNeeds() && w.dip.measured == 0 { // a larger window showed no queue, so that one had none
		w.base.merge(w.before.sample, w.baseNeeds())
	}
	if w.load() < 1/growBelow {
		w.base.merge(w.sample, w.baseNeeds())
		w.dip.agreed = false
	}
	if w.provisional > 0 {
		w.scheduleDip(now)
	}
	// At worst the added requests all queue, behind others that a burst has not shown yet.
	safeGrowth := 1 + max(w.spareTime(last)/w.typical()/2, 0)
	// The nearer the load is to a queue, the smaller the step.
	growth := min(w.growth, safeGrowth, 2.5/math.Pow(max(w.load(), 1), 3))
	if w.unmoved() && w.longJobs() {
		growth = min(3, safeGrowth)
	}
	size := max(math.Floor(float64(w.size)*growth), float64(w.size+1))
	risky := now.Before(w.carefulTo) && w.spareTime(last) < w.typical()/float64(w.size)
	size = min(size, float64(cmp.Or(w.provisional, w.Max)))
	if risky || size <= float64(w.size) {
		w.phase = holding
		return
	}
	w.growth = min(w.growth*w.growth, 2)
	w.change(size, grown)
}

// timingOut reports whether a round's requests come close to the timeout.
// Those that hang while the rest pass quickly are no sign of a queue.
func (w *window) timingOut(r round) bool {
	share := r.typical() / float64(w.Timeout)
	return w.Timeout > 0 && (share > 0.6 || share > 0.3 && r.timeouts > 0 || share > 0.15 && w.spareTime(r) < 0)
}

// spareTime is how much longer the slowest request of a round could safely have taken.
func (w *window) spareTime(r round) float64 {
	if w.Timeout == 0 {
		return math.Inf(1)
	}
	return float64(w.Timeout)*timeoutShare - float64(r.slowest)
}

func (w *window) cut(size float64) {
	if w.phase != cut {
		w.cutFrom, w.futileCuts = w.size, 0
	}
	w.change(size, cut)
}

// shed cuts a window whose load is too high. If two cuts in a row do not lower
// the latency, either the handler has become slower or others keep the queue
// long. The window then takes that latency as its base and grows back, but no
// further until a dip has told which, or those others would answer in kind.
func (w *window) shed(load float64) {
	if w.phase == cut && !helped(w.before, w.point) {
		w.futileCuts++
	} else {
		w.futileCuts = 0
	}
	switch {
	case w.futileCuts >= 2 && w.futileCuts >= int(math.Log2(load)): // the higher the load, the likelier a jam
		w.base.merge(w.sample, 0)
		w.provisional, w.growth, w.phase = w.cutFrom, 2, holding
		w.dip.agreed, w.dip.higher = false, true
	case load > cutAbove, w.futileCuts > 0 && load > targetLoad:
		w.cut(float64(w.size) * targetLoad / max(load, cutAbove))
	default:
		w.phase = holding
	}
}

// helped reports whether latency fell with the window, as it does behind a queue.
func helped(before, after point) bool {
	return math.Log(before.typical()/after.typical()) > max(math.Log(float64(before.size)/float64(after.size))/3, 0.1)
}

// cutIfJammed acts at once if the last few requests were all very slow, as when
// most of the application's instances have gone.
func (w *window) cutIfJammed(r Request, latency time.Duration) bool {
	if w.base.count == 0 {
		w.recent = logOf(latency)
		return false
	}
	if r.started.Before(w.newest) { // it was slow, not queued
		return false
	}
	w.newest = r.started
	w.recent += min(logOf(latency)-w.recent, 2) * recentWeight
	recent := math.Exp(w.recent)
	if recent < jamAbove*float64(minHandler) || w.base.count < w.roundNeeds() {
		return false
	}
	load := w.loadAt(recent)
	size := max(int(math.Ceil(float64(r.ahead)*targetLoad/load)), w.Min)
	if load < jamAbove || size >= w.size || w.phase == cut && r.round == w.round.id {
		return false
	}
	w.sample = sample{}
	w.add(time.Duration(recent))
	w.cut(float64(size))
	return true
}
