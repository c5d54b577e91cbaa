package proxy

import (
	"math"
	"time"

	"github.com/sidepost/sidepost/proxy/pace"
)

// A message is blamed, and spends an attempt, only where the evidence points at it.
const (
	// minStreak messages that fail in a row, with none passing, make the subscription fail.
	minStreak = 3
	// Where many messages are bad it takes more: a streak that chance gives this seldom, up to maxStreak.
	streakChance = 1e-4
	maxStreak    = 20
	// busyPatience is how long the pace alone deals with a streak of Busy refusals.
	busyPatience = time.Second
	// maxExcuses bounds how often one message is excused while others pass.
	maxExcuses = 20
	// chargeInterval is how often a probe spends an attempt although the
	// application seems down, so that bad messages cannot pass for an outage for ever.
	chargeInterval = 10 * time.Minute
)

// evidence is what recent outcomes say about whose fault a failure is.
type evidence struct {
	passes    uint32 // batches, and may wrap
	passedAt  time.Time
	newlyBusy uint32 // messages whose first failure was Busy, and may wrap

	failShare float64 // of first attempts, as a moving average
	// streak holds the messages that have failed since the last pass, other than
	// those known to be bad. Each has the attempts that an outage would give back.
	streak      map[uint64]int16
	streakSince time.Time
	streakLimit int
}

const failShareWeight = 1.0 / 64

func (e *evidence) passed(now time.Time) {
	e.passes++
	e.passedAt = now
	e.failShare -= e.failShare * failShareWeight
	if len(e.streak) > 0 {
		e.streak = nil
	}
}

func (e *evidence) extendStreak(key uint64, now time.Time) {
	if e.streak == nil {
		e.streak, e.streakSince = map[uint64]int16{}, now
		e.streakLimit = min(max(int(math.Ceil(math.Log(streakChance)/math.Log(e.failShare+1e-9))), minStreak), maxStreak)
	}
	if _, listed := e.streak[key]; !listed && len(e.streak) < 2*maxStreak {
		e.streak[key] = 0
		e.failShare += (1 - e.failShare) * failShareWeight
	}
}

// A verdict is what one failure means.
type verdict struct {
	excused bool
	outcome pace.Outcome
}

// judge weighs a refusal by the destination. Partial says that it accepted the rest of the batch.
func (p *Proxy) judge(it *item, refused *Refused, partial bool, now time.Time) verdict {
	e, key, first := &p.evidence, p.histories.keyOf(it.ID), it.failures() == 0
	past := it.editHistory()
	othersPassed := past.failures > 0 && past.passes != e.passes
	// Others are being turned away too, or this one is the first of them.
	throttled := past.newlyBusy != e.newlyBusy && past.failures-past.spent < maxExcuses
	if past.failures == 0 {
		throttled = p.running > 1 || now.Sub(e.passedAt) < time.Minute || len(e.streak) > 0
	}
	if refused.Sign == Busy && past.failures == 0 {
		e.newlyBusy++
	}
	if refused.Sign == Down && past.drops < math.MaxUint8 {
		past.drops++
	}
	past.bad = past.bad || othersPassed && refused.Sign != Busy
	past.passes, past.newlyBusy = e.passes, e.newlyBusy

	if !past.bad && !partial && !p.trouble.active() {
		e.extendStreak(key, now)
		if len(e.streak) >= e.streakLimit && (refused.Sign != Busy || now.Sub(e.streakSince) >= busyPatience) {
			p.beginFailing(refused, now)
		}
	}

	v := verdict{outcome: pace.Unrelated}
	switch {
	case !p.trouble.active():
		v.excused = refused.Sign == Busy && throttled
	case refused.Sign == Busy:
		v.excused = true
	case refused.Sign == Down && !past.bad:
		v.excused = !p.chargesProbe(now)
	}
	if _, listed := e.streak[key]; listed && !v.excused && refused.Sign.ofService() {
		e.streak[key]++
	}
	switch {
	case refused.Class == ClassDeadlineExceeded:
		v.outcome = pace.TimedOut
	case refused.Sign == Busy && (v.excused || first), refused.Sign != NoSign && first && !p.trouble.active():
		v.outcome = pace.Overloaded
	}
	return v
}

func (p *Proxy) chargesProbe(now time.Time) bool {
	t := &p.trouble
	if !p.shape.Adaptive || now.Sub(t.chargedAt) < chargeInterval {
		return false
	}
	t.chargedAt = now
	return true
}

// refundStreak gives back the attempts that were spent on what has turned out to be an outage.
func (p *Proxy) refundStreak() {
	for key, attempts := range p.evidence.streak {
		if past := p.histories.get(key); attempts > 0 && past.spent >= int32(attempts) {
			past.spent, past.refunded = past.spent-int32(attempts), past.refunded+attempts
			p.histories.put(key, past)
		}
	}
}
