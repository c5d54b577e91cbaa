package proxy

import (
	"cmp"
	"errors"
	"strings"
	"time"
)

const (
	// A refusal that is not repeated within the longest retry delay no longer
	// sets the state: its message has expired, or gone to another replica.
	refusalLife = 11 * time.Minute
)

// Status is what a proxy is doing, and has done.
type Status struct {
	State State
	// Problem explains a state other than StateActive.
	Problem string
	// DeadLetterProblem says why the last dead letter could not be forwarded.
	DeadLetterProblem string

	Outstanding Limits
	Window      int
	// LimitedBy is what keeps waiting messages from being sent sooner.
	LimitedBy Limit
	// Down says that the destination takes nothing at all, whatever the message.
	Down bool
	// Standby says that the messages are left to other replicas, but for those to probe with.
	Standby bool

	Counts

	sourceErr error
	checkErr  error
	refusal   *Refused // the last that set a state
	refusedID string   // its message, whose success or departure clears it
	refusedAt time.Time

	// Messages that Sidepost itself has refused in a row.
	ownRefusals            int
	ownRefusal             *Refused
	ownSince, ownRefusedAt time.Time
}

// Status returns a snapshot. It takes the lock.
func (p *Proxy) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, now := p.status, time.Now()
	p.forgetOldTrouble(now)
	s.Counts = s.clone()
	s.Outstanding, s.Window, s.LimitedBy, s.State = p.flow.held, p.window(), p.limit(), StateActive
	s.Down, s.Standby = p.trouble.active() && !p.trouble.blamesMessages(), p.trouble.standby.on && p.traits.Shared
	switch troubleState, trouble := p.trouble.state(p.running, now); {
	case p.draining:
		s.State = StateStopped
	case p.paused:
		s.State, s.LimitedBy, s.Standby = StatePaused, NoLimit, false
	case p.notReady != nil:
		s.State, s.Problem = StateNotReady, p.notReady.Error()
	case s.sourceErr != nil:
		s.State, s.Problem = StateOf(s.sourceErr), s.sourceErr.Error()
	case trouble != nil:
		s.State, s.Problem = troubleState, trouble.Error()
	case s.checkErr != nil:
		s.State, s.Problem = StateOf(s.checkErr), s.checkErr.Error()
	case s.refusal != nil && now.Sub(s.refusedAt) < refusalLife:
		s.State, s.Problem = s.refusal.State, s.refusal.Reason
	case s.ownRefusals >= minStreak && now.Sub(s.ownSince) >= failingAfter && now.Sub(s.ownRefusedAt) < refusalLife:
		s.State, s.Problem = StateFailing, "every message is refused: "+s.ownRefusal.Reason
	}
	return s
}

// noteOwnRefusal counts a message that the sink or a transform refused before it was sent.
func (s *Status) noteOwnRefusal(it *item, refused *Refused, now time.Time) {
	if s.ownRefusals == 0 {
		s.ownSince = now
	}
	if it.failures() == 0 {
		s.ownRefusals++
	}
	s.ownRefusal, s.ownRefusedAt = refused, now
}

// StateOf returns the state in which an outage shows.
func StateOf(err error) State {
	if outage, ok := errors.AsType[*Outage](err); ok && outage.State != "" {
		return outage.State
	}
	return StateUnavailable
}

func (s *Status) clearRefusal(id string) {
	if s.refusal != nil && s.refusedID == id {
		s.refusal = nil
	}
}

func (p *Proxy) noteSource(err error) {
	switch was := p.status.sourceErr; {
	case err != nil && (was == nil || was.Error() != err.Error()):
		p.opts.Log.Error("cannot receive messages", "state", StateOf(err), "error", err)
	case err == nil && was != nil:
		p.opts.Log.Info("receiving messages again")
	}
	p.status.sourceErr = err
}

func (p *Proxy) noteDelivered(it *item, event string) {
	p.status.clearRefusal(it.ID)
	if p.opts.LogIDs {
		p.opts.Log.Info(event, "message_id", it.ID, "attempt", it.attempt)
	}
}

func (p *Proxy) noteFailure(it *item, refused *Refused, reason string, excused bool, now time.Time) {
	s, id := &p.status, strings.Clone(it.ID)
	s.countFailure(Failure{now, id, it.attempt, reason, excused}, cmp.Or(refused.Class, ClassInvalid))
	if refused.State != "" {
		s.refusal, s.refusedID, s.refusedAt = refused, id, now
	}
	if excused {
		p.opts.Log.Warn("delivery refused; the message spends no attempt", "message_id", id, "error", reason)
		return
	}
	p.opts.Log.Warn("delivery failed", "message_id", id, "attempt", it.attempt, "error", reason)
}

// noteForwardError records the result of forwarding items as dead letters.
func (p *Proxy) noteForwardError(items []*item, err error) {
	p.status.DeadLetterProblem = ""
	if err != nil {
		p.status.DeadLetterProblem = err.Error()
		p.opts.Log.Error("cannot forward dead letters; the messages stay", "message_id", items[0].ID, "messages", len(items), "error", err)
	}
}

func (p *Proxy) noteDeadLetter(it *item) {
	p.status.DeadLettered++
	p.status.clearRefusal(it.ID)
	p.opts.Log.Warn("message dead-lettered", "message_id", it.ID, "topic", p.opts.DeadLetterTopic, "error", it.cause.Reason)
}
