package pace

import (
	"math"
	"time"
)

// The throttle learns from refusals. One that comes with more requests in flight
// than the application has lately accepted sets a ceiling on concurrency; any
// other sets a rate. Each then rises, slowly at first, until the next refusal.
type throttle struct {
	ceiling ceiling
	rate    spacing
	review  review

	// accepted is the most requests in flight with which one passed, since each of the last two refusals.
	accepted  [2]int
	passes    int
	latency   time.Duration // a moving average
	serial    uint64        // of the last request
	lastStart time.Time
	last      refusal
}

// A refusal is the last one, with what it shares with those just before it.
type refusal struct {
	serial    uint64 // of the refused request
	started   uint64 // the serial of the last request that had started when the throttle acted
	byCeiling bool
}

const (
	// After probeCalls successes a ceiling has risen by one, and a rate by probeRise.
	probeCalls = 16
	probeRise  = 0.06
)

func (t *throttle) admits(running int, now time.Time) (ok bool, retryAt time.Time) {
	gap := t.rate.gap(now)
	if c := t.ceiling; running >= c.limit() {
		return false, time.Time{}
	} else if c.settled > 0 && running >= c.settled {
		// If the limit is really on rate, a probe passes only between two other requests.
		gap = max(gap, t.latency/time.Duration(c.settled)*3/4)
	}
	if retryAt = t.lastStart.Add(gap); now.Before(retryAt) {
		t.rate.waiting = true
		return false, retryAt
	}
	return true, time.Time{}
}

func (t *throttle) start(r *Request) {
	t.serial++
	t.review.start(r.ahead)
	r.serial = t.serial
	now := r.started
	gap := t.rate.gap(now)
	t.rate.start(now.Sub(t.lastStart), now)
	// A timer that is a little late does not delay the next request too.
	if due := t.lastStart.Add(gap); gap > 0 && now.Sub(due) < 2*time.Millisecond {
		t.lastStart = due
	} else {
		t.lastStart = now
	}
}

func (t *throttle) finish(r Request, outcome Outcome, running int, now time.Time) {
	switch outcome {
	case Passed:
		t.passed(r, running, now)
	case Overloaded:
		t.rate.cycle.accepted--
		if !t.review.tolerates() {
			t.refused(r, running, now)
		}
	case TimedOut, Unrelated:
	}
}

func (t *throttle) passed(r Request, running int, now time.Time) {
	t.latency += (now.Sub(r.started) - t.latency) / time.Duration(min(t.passes+1, 16))
	accepted := min(r.ahead, running+1) // some of those ahead may have been refused
	t.accepted[0] = max(t.accepted[0], accepted)
	t.passes++
	t.ceiling.passed(accepted)
	t.rate.passed(now.Sub(r.started), now)
}

func (t *throttle) refused(r Request, running int, now time.Time) {
	guess := max(t.latency, now.Sub(r.started)) / time.Duration(r.ahead)
	last := t.last
	t.last.serial = max(last.serial, r.serial)
	switch {
	case r.serial <= last.started: // it was on its way already
	case r.serial <= last.serial+1 && last.serial > 0: // slowing down was not enough
		t.last.started, t.last.byCeiling = t.serial, false
		if last.byCeiling || t.rate.settled == 0 { // the run's first refusal began no cycle
			t.rate.settle(guess, now)
		}
		t.rate.backOff(now)
	default:
		t.last.started = t.serial
		t.last.byCeiling = r.ahead > max(t.accepted[0], t.accepted[1], 1)
		t.accepted = [2]int{0, t.accepted[0]}
		t.rate.backoff = firstBackoff
		if !t.last.byCeiling {
			t.rate.settle(guess, now)
		}
		if t.review.refused(t.rate.settled, !t.last.byCeiling) {
			t.rate.settled, t.rate.cycles = t.review.bestGap, 1 // the trial starts from the best rate so far
		}
	}
	if t.last.byCeiling {
		t.ceiling = ceiling{settled: max(running, 1)}
	}
}

// A ceiling limits the requests in flight. The zero value is no limit.
type ceiling struct {
	settled int
	passes  int // since the last refusal
}

func (c ceiling) limit() int {
	if c.settled == 0 {
		return math.MaxInt
	}
	steps := c.passes / probeCalls
	return c.settled + steps*steps
}

func (c *ceiling) passed(ahead int) {
	if c.settled == 0 {
		return
	}
	c.settled = max(c.settled, ahead)
	c.passes++
	if c.limit() > 4*c.settled {
		*c = ceiling{}
	}
}
