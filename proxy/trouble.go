package proxy

import (
	"errors"
	"time"

	"github.com/sidepost/sidepost/internal/backoff"
)

const (
	// failingAfter is how long trouble lasts before the state shows it.
	failingAfter = 5 * time.Second
	// The range of the time between probes.
	minProbeGap = 100 * time.Millisecond
	maxProbeGap = 10 * time.Second
	// minChargedGap is the least before a probe that spends another attempt of its message.
	// Slow traffic then brings untried messages before the first few have used up theirs.
	minChargedGap = 200 * time.Millisecond
	// fewPasses between two spells of Busy mean a low rate limit, not two outages.
	fewPasses = 20

	outageText = "destination unavailable; messages wait and spend no attempts"
)

// trouble is a time in which nothing is delivered. Retries then wait, and one
// probe goes at a time until one passes.
type trouble struct {
	since time.Time // zero while there is none
	// cause is a *Refused while the subscription is failing, and any other error
	// in an outage. It is nil if the trouble dates from before a restart.
	cause    error
	failedAt time.Time // when cause was last seen

	probing     bool
	probes      int       // that have failed
	nextProbe   time.Time // of a message that has failed before
	quickProbes int       // of untried messages, since nextProbe was last reached
	chargedAt   time.Time
	announced   bool

	standby standby
}

func (t *trouble) active() bool { return !t.since.IsZero() }

// refusal returns the cause, unless that is an outage.
func (t *trouble) refusal() *Refused {
	refused, _ := t.cause.(*Refused) //nolint:errorlint // a wrapped one is an outage
	return refused
}

// unreachable reports whether the last probe did not even get an answer.
func (t *trouble) unreachable() bool { return t.cause != nil && t.refusal() == nil }

// blamesMessages reports whether a run of bad messages could explain the trouble.
func (t *trouble) blamesMessages() bool {
	return t.cause == nil || t.refusal() != nil && !t.refusal().Sign.ofService()
}

func (p *Proxy) beginFailing(refused *Refused, now time.Time) {
	if refused.Sign.ofService() {
		p.refundStreak()
	}
	since := p.evidence.streakSince
	if p.evidence.passedAt.Before(since.Add(-time.Minute)) || now.Sub(since) > time.Minute { // a few bad messages far apart
		since = now
	}
	p.trouble = trouble{since: since, cause: refused, failedAt: now, chargedAt: now}
	p.evidence.streak = nil
	p.scheduleProbe(now)
}

// noteOutage acts on an error that is no refusal.
func (p *Proxy) noteOutage(probe bool, err error, now time.Time) {
	t := &p.trouble
	p.status.Outcomes[ClassUnreachable]++
	if t.unreachable() && !probe { // it was under way when the outage began
		return
	}
	if _, isRefusal := err.(*Refused); isRefusal { //nolint:errorlint // only a bare one would pass for failing
		err = &Outage{Err: err}
	}
	if !t.unreachable() || t.cause.Error() != err.Error() {
		p.opts.Log.Error(outageText, "state", StateOf(err), "error", err)
	}
	if !t.active() {
		*t = trouble{since: now, chargedAt: now}
	}
	if !t.unreachable() { // the application may be restarting, and soon back
		t.probes = 0
	}
	t.announced = true
	p.probeFailed(err, now)
}

func (p *Proxy) probeFailed(err error, now time.Time) {
	t := &p.trouble
	t.cause, t.failedAt, t.standby.reached = err, now, false
	t.probes++
	p.scheduleProbe(now)
	if now.Sub(t.since) < failingAfter {
		return
	}
	p.keepTroubleSince(t.since)
	if !t.announced {
		t.announced = true
		p.opts.Log.Error("every delivery fails; retries wait, and one probe goes at a time", "state", StateFailing, "error", err)
	}
}

// scheduleProbe spaces probes by the trouble's age, so that the attempts which
// they spend grow only with its logarithm.
func (p *Proxy) scheduleProbe(now time.Time) {
	t := &p.trouble
	age := now.Sub(t.since)
	gap := min(max(age/10, minChargedGap), maxProbeGap)
	if refused := t.refusal(); refused == nil {
		gap = backoff.Reconnect.Delay(t.probes)
	} else if refused.Sign.ofService() {
		gap = max(min(max(age/4, minProbeGap), maxProbeGap), refused.RetryAfter)
	}
	t.nextProbe = now.Add(gap)
}

// probeDue returns when the next probe may go, if there is a message for one.
// Untried messages go first, and quickly if that may get past a run of bad ones.
func (p *Proxy) probeDue() (due time.Time, found bool) {
	t := &p.trouble
	p.parkFailed()
	switch {
	case p.queue.head() == nil:
		return t.nextProbe, p.waits.parked > 0
	case t.blamesMessages() && t.standby.allowsQuickProbe(t.quickProbes):
		return t.failedAt.Add(minProbeGap), true
	default:
		return t.nextProbe, true
	}
}

func (p *Proxy) mayProbe(now time.Time) bool {
	due, found := p.probeDue()
	if t := &p.trouble; !found || t.probing || p.running >= p.window() || p.running > 0 && t.unreachable() {
		return false
	}
	if now.Before(due) {
		p.wakeAt(due)
		return false
	}
	return true
}

// beginProbe puts the message to probe with at the head of the queue.
func (p *Proxy) beginProbe(b *batch, now time.Time) {
	t := &p.trouble
	if p.queue.head() == nil {
		p.unparkLeastFailed()
	}
	t.quickProbes++
	if !now.Before(t.nextProbe) {
		t.quickProbes = 0
	}
	if !t.unreachable() && !p.shape.Streams { // a refusal must point at one message
		b.limit.Messages = 1
	}
	b.probe, t.probing = true, true
}

// endTrouble resumes deliveries.
func (p *Proxy) endTrouble(now time.Time) {
	t := p.trouble
	if !t.active() {
		return
	}
	if t.announced {
		p.opts.Log.Info("destination available again")
	}
	age, busy := now.Sub(t.since), t.refusal() != nil && t.refusal().Sign == Busy
	rateLimited := busy && (age < failingAfter || p.busyAtPass > 0 && p.evidence.passes-p.busyAtPass < fewPasses)
	if p.gate.pace != nil && !rateLimited && (age >= time.Second || t.unreachable()) {
		p.gate.pace.Restart()
	}
	if busy {
		p.busyAtPass = p.evidence.passes + 1
	}
	p.trouble = trouble{}
	p.keepTroubleSince(time.Time{})
	p.unparkAll()
}

// forgetOldTrouble ends a failing whose messages have all gone long ago.
func (p *Proxy) forgetOldTrouble(now time.Time) {
	if t := &p.trouble; t.refusal() != nil && p.flow.held.Messages == 0 && now.Sub(t.nextProbe) > refusalLife {
		p.endTrouble(now)
	}
}

func (p *Proxy) keepTroubleSince(since time.Time) {
	if keeper, ok := p.source.(TroubleKeeper); ok {
		keeper.KeepTroubleSince(since)
	}
}

// state returns what the trouble shows as, if anything yet. While other
// requests are still running, they may all be about to pass.
func (t *trouble) state(running int, now time.Time) (State, error) {
	switch {
	case t.unreachable():
		return StateOf(t.cause), t.cause
	case t.cause == nil || now.Sub(t.since) < failingAfter || running > 0 && t.probes == 0:
		return StateActive, nil
	case t.blamesMessages():
		return StateFailing, errors.New("every delivery fails, so retries wait and one probe goes at a time: " + t.cause.Error())
	default:
		return StateFailing, errors.New("the destination takes nothing, so messages wait and spend no attempts: " + t.cause.Error())
	}
}
