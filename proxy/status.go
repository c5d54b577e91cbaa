package proxy

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sidepost/sidepost/internal/meter"
)

// LatencyBounds are the upper bounds of the buckets in [Status.Latency].
var LatencyBounds = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour,
}

const (
	keptFailures = 20
	// A refusal that is not repeated within the longest retry delay no longer
	// sets the state: its message has expired, or gone to another replica.
	refusalLife = 11 * time.Minute
)

// Status is what a proxy is doing, and has done since it started.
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
	// Excused counts the failures that spent no attempt.
	Excused uint64
	// Down says that the destination takes nothing at all, whatever the message.
	Down bool
	// Standby says that the messages are left to other replicas, but for those to probe with.
	Standby bool

	// Outcomes counts messages, except that an outage counts once per batch.
	Outcomes     map[Class]uint64
	Batches      uint64
	DeadLettered uint64
	Filtered     uint64 // by the filter or a transform
	Extensions   uint64
	// Latency counts committed batches by how long they took; the last bucket has no bound.
	Latency    [len(LatencyBounds) + 1]uint64
	LatencySum time.Duration

	Rate meter.Rate // of acked messages
	// Failures are the most recent, oldest first.
	Failures []Failure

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

// A Failure is one failed attempt.
type Failure struct {
	Time      time.Time `json:"time"`
	MessageID string    `json:"messageId"`
	Attempt   int       `json:"attempt"`
	Reason    string    `json:"reason"`
	// Excused says that it spent no attempt.
	Excused bool `json:"excused,omitempty"`
}

// Status returns a snapshot. It takes the lock.
func (p *Proxy) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, now := p.status, time.Now()
	p.forgetOldTrouble(now)
	s.Outcomes, s.Failures = maps.Clone(s.Outcomes), slices.Clone(s.Failures)
	s.Outstanding, s.Window, s.LimitedBy, s.State = p.flow.held, p.window(), p.limit(), StateActive
	s.Down, s.Standby = p.trouble.active() && !p.trouble.blamesMessages(), p.trouble.standby.on && p.traits.Shared
	switch troubleState, trouble := p.trouble.state(p.running, now); {
	case p.draining:
		s.State = StateStopped
	case p.notReady != nil:
		s.State, s.Problem = StateNotReady, p.notReady.Error()
	case s.sourceErr != nil:
		s.State, s.Problem = stateOf(s.sourceErr), s.sourceErr.Error()
	case trouble != nil:
		s.State, s.Problem = troubleState, trouble.Error()
	case s.checkErr != nil:
		s.State, s.Problem = stateOf(s.checkErr), s.checkErr.Error()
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

func stateOf(err error) State {
	if outage, ok := errors.AsType[*Outage](err); ok && outage.State != "" {
		return outage.State
	}
	return StateUnavailable
}

func (s *Status) countBatch(messages int, took time.Duration, now time.Time) {
	s.Outcomes[ClassAck] += uint64(messages)
	s.Batches++
	s.checkErr, s.ownRefusals = nil, 0
	bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
	s.Latency[bucket]++
	s.LatencySum += took
	s.Rate.Add(messages, now)
}

func (s *Status) clearRefusal(id string) {
	if s.refusal != nil && s.refusedID == id {
		s.refusal = nil
	}
}

func (p *Proxy) noteSource(err error) {
	switch was := p.status.sourceErr; {
	case err != nil && (was == nil || was.Error() != err.Error()):
		p.opts.Log.Error("cannot receive messages", "state", stateOf(err), "error", err)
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
	s.Outcomes[cmp.Or(refused.Class, ClassInvalid)]++
	if len(s.Failures) == keptFailures {
		s.Failures = slices.Delete(s.Failures, 0, 1)
	}
	s.Failures = append(s.Failures, Failure{now, id, it.attempt, reason, excused})
	if refused.State != "" {
		s.refusal, s.refusedID, s.refusedAt = refused, id, now
	}
	if excused {
		s.Excused++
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
