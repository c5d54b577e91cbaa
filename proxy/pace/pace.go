// Package pace decides when the next request to an application may start.
// Outcomes and times go in, and permission to send comes out. It has no clock,
// lock or goroutine of its own, so it can be simulated.
//
// Two estimates of the application's capacity apply at once. The window
// (window.go, judge.go, dip.go) follows latency, for an application that queues what it cannot
// handle. The throttle (throttle.go) follows refusals, for one that turns it away.
package pace

import (
	"time"

	"golang.org/x/time/rate"
)

// Options bound a pace.
type Options struct {
	// Min is how many requests start together; only refusals lower that. Max caps them.
	// Both are at least 1.
	Min, Max int
	// Timeout is how long a request may take. Zero is no limit.
	Timeout time.Duration
	// RateLimit, if set, caps the requests started per second.
	RateLimit float64
}

// An Outcome is what a finished request says about the application's capacity.
type Outcome int

const (
	// Passed is a success.
	Passed Outcome = iota
	// Overloaded is a refusal that too many requests may have caused.
	Overloaded
	// TimedOut is a request that got no reply in time.
	TimedOut
	// Unrelated is a failure that says nothing about capacity.
	Unrelated
)

// A Limit is what holds back a request.
type Limit string

// The limits.
const (
	None Limit = ""
	// Latency is the window: more requests would queue at the application, or have not been tried yet.
	Latency        Limit = "latency"
	Refusals       Limit = "refusals"
	MaxConcurrency Limit = "max_concurrency"
	RateLimit      Limit = "rate_limit"
)

// A Pace is the controller for one subscription.
type Pace struct {
	window   window
	throttle throttle
	limiter  *rate.Limiter // nil without a rate limit
	running  int
}

// A Request is one that has started.
type Request struct {
	started time.Time
	ahead   int // how many were running with it
	serial  uint64
	round   uint64
	index   int // in its round
}

// New returns a pace that knows nothing of its application.
func New(opts Options) *Pace {
	p := &Pace{window: newWindow(opts)}
	if opts.RateLimit > 0 {
		// Timers are too coarse for high rates, so 10 ms of requests may go together.
		p.limiter = rate.NewLimiter(rate.Limit(opts.RateLimit), max(1, int(opts.RateLimit/100)))
	}
	return p
}

// Ask returns None if a request may start now; ask only with one to send.
// Otherwise ask again after the next Finish or, if it is set, at retryAt.
func (p *Pace) Ask(now time.Time) (limit Limit, retryAt time.Time) {
	if ok, retryAt := p.throttle.admits(p.running, now); !ok {
		return Refusals, retryAt
	}
	if ok, retryAt := p.window.admits(p.running, now); !ok && p.running >= p.window.Max {
		return MaxConcurrency, retryAt
	} else if !ok {
		return Latency, retryAt
	}
	if p.limiter != nil {
		if short := 1 - p.limiter.TokensAt(now); short > 0 {
			return RateLimit, now.Add(time.Duration(short/float64(p.limiter.Limit())*float64(time.Second)) + 1)
		}
	}
	return None, time.Time{}
}

// Start counts a request, which the caller must Finish.
func (p *Pace) Start(now time.Time) Request {
	p.running++
	if p.limiter != nil {
		p.limiter.ReserveN(now, 1)
	}
	r := Request{started: now, ahead: p.running}
	p.window.start(&r)
	p.throttle.start(&r)
	return r
}

// Finish learns from the outcome of a request.
func (p *Pace) Finish(r Request, outcome Outcome, now time.Time) {
	p.running--
	p.window.finish(r, outcome, now)
	p.throttle.finish(r, outcome, p.running, now)
}

// Restart forgets the application's capacity. After an outage it may be
// another, with cold caches or fewer instances.
func (p *Pace) Restart() {
	p.window.restart()
	p.throttle = throttle{}
}

// Window is how many requests may run at once.
func (p *Pace) Window() int { return min(p.window.size, p.throttle.ceiling.limit()) }

// Usual is how long a request takes when it does not queue, or zero if none has passed.
func (p *Pace) Usual() time.Duration { return p.window.base.usual }

// Queueing reports whether requests now take much longer than usual.
func (p *Pace) Queueing() bool { return p.window.queueing() }
