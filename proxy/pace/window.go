package pace

import (
	"math"
	"time"
)

// The window keeps a short queue at the application, so that no worker idles
// and no request waits long. With c workers and w requests in flight,
//
//	load = 1 + time in the queue / time in the handler = max(w/c, 1)
//
// It measures the load in rounds, against a base: the latency without a queue.
// To keep the base true, it dips below capacity now and then.
const (
	growBelow  = 1.25
	targetLoad = 1.5
	cutAbove   = 2.1
	// jamAbove cuts the window without waiting for the end of a round.
	jamAbove = 4

	// minHandler lets a faster endpoint have the queue of one this slow, which
	// keeps both sides from sleeping between requests.
	minHandler = time.Millisecond
	// minRound outlasts a pause of the scheduler or the collector.
	minRound = 10 * time.Millisecond
	// minRequests in a round keep senders that start together on one application
	// from hurrying past each other's first steps.
	minRequests = 4
	maxRound    = 4096
	// recentWeight is the share of each request in the moving average that shows a jam.
	recentWeight = 1.0 / 8
	// timeoutShare is how much of the timeout a request should need at most.
	timeoutShare = 0.85
	// stallTime is the least silence after which one more request may start.
	stallTime = 5 * time.Second
	// idleHalfLife is how quickly an unused window shrinks: the application may scale down meanwhile.
	idleHalfLife = 15 * time.Second
)

type phase int

const (
	holding     phase = iota
	grown             // the window has just grown
	cut               // it has just been cut, which may not have helped
	calibrating       // it has stepped back, to learn more of a base that rests on few requests
	dipping           // see dip.go
)

// A point is the latency that was seen at one size of window.
type point struct {
	size int
	sample
}

type window struct {
	Options
	point        // now
	before point // what the last change left
	phase  phase
	round  round

	base   base
	spread spread
	dip    dip

	recent float64   // a moving average of log latency, of requests that no later one overtook
	newest time.Time // when the last of those started

	growth     float64 // the factor of the next step up
	cutFrom    int     // the size before the cuts in a row
	futileCuts int     // of those
	// provisional, if set, caps the size until a dip has confirmed a higher base.
	provisional int
	carefulTo   time.Time // until then, no step up is taken that risks a timeout
	lastStart   time.Time
	lastUsed    time.Time // when half of the window last was
}

func newWindow(opts Options) window {
	return window{Options: opts, size: opts.Min, growth: 2}
}

func (w *window) restart() {
	id := w.round.id
	*w = newWindow(w.Options)
	w.round.id = id + 1
}

// loadAt is the load at which a request typically takes latency.
func (w *window) loadAt(latency float64) float64 {
	return 1 + (latency-w.base.level)/float64(max(w.base.usual, minHandler))
}

func (w *window) load() float64 { return w.loadAt(w.typical()) }

func (w *window) queueing() bool { return w.base.count > 0 && w.loadAt(math.Exp(w.recent)) > growBelow }

// longJobs reports whether rounds take so long that fewer of them matter more than caution.
func (w *window) longJobs() bool { return w.base.usual > stallTime }

// Uneven handlers need more requests to tell a queue from chance.
func (w *window) roundNeeds() float64 { return w.spread.needed(0.2, 16) }
func (w *window) baseNeeds() float64  { return w.spread.needed(0.1, 48) }

func (w *window) admits(running int, now time.Time) (ok bool, retryAt time.Time) {
	w.shrinkIfUnused(running, now)
	w.followDip(running, now)
	if w.phase == dipping && !w.round.closed && running >= w.dip.size {
		return false, w.dip.ends
	}
	if running < w.size {
		return true, time.Time{}
	}
	w.round.full = true
	if running >= w.Max {
		return false, time.Time{}
	}
	// Requests that hang must not block the others until they time out. Each extra one waits twice as long.
	retryAt = w.lastStart.Add(max(stallTime, 4*w.base.usual, 4*time.Duration(w.total/max(w.count, 1))) << min(running-w.size, 16))
	return !now.Before(retryAt), retryAt
}

func (w *window) shrinkIfUnused(running int, now time.Time) {
	switch unused := now.Sub(w.lastUsed); {
	case running*2 >= w.size || w.phase == dipping:
		w.lastUsed = now
	case w.size > w.Min && unused > max(idleHalfLife, 4*w.base.usual):
		w.lastUsed, w.growth = now, 2
		w.resize(w.size>>min(unused/idleHalfLife, 16), holding)
	}
}

func (w *window) start(r *Request) {
	round := &w.round
	w.lastStart, r.round, r.index = r.started, round.id, -1
	if round.closed || w.phase == dipping && r.started.Before(w.dip.drained) {
		return
	}
	r.index = len(round.members)
	round.members = append(round.members, member{started: r.started})
	round.pending++
	// A round is a window's worth, or else the burst that fills a larger window.
	enough := len(round.members) >= max(w.size, int(w.roundNeeds()/2)) || w.phase == grown && r.ahead >= w.size
	enough = enough && (len(round.members) >= minRequests || w.base.count == 0 || w.longJobs())
	long := w.base.count == 0 || max(w.base.usual, r.started.Sub(round.members[0].started)) >= minRound
	round.closed = enough && long && w.phase != dipping || len(round.members) == maxRound
}

func (w *window) finish(r Request, outcome Outcome, now time.Time) {
	round, latency := &w.round, now.Sub(r.started)
	switch {
	case r.round != round.id:
	case r.index < 0:
		round.overtaken++
	default:
		round.pending--
		round.members[r.index].finished = true
		switch outcome {
		case Passed:
			round.add(latency)
			round.slowest = max(round.slowest, latency)
		case TimedOut:
			round.timeouts++
		}
	}
	jammed := outcome == Passed && w.cutIfJammed(r, latency)
	if !jammed && round.mature(w.size) {
		w.judge(now)
	}
}

func (w *window) resize(size int, next phase) {
	w.point, w.phase = point{size: min(max(size, w.Min), w.Max)}, next
	w.nextRound()
}

// change is resize, remembering what it leaves.
func (w *window) change(size float64, next phase) {
	w.before = w.point
	w.resize(int(math.Round(size)), next)
}

func (w *window) nextRound() { w.round = round{id: w.round.id + 1, members: w.round.members[:0]} }
