package pace

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sidepost/sidepost/internal/timeq"
)

// hop is the network's delay each way.
const hop = 20 * time.Microsecond

// An application is a simulated server.
type application struct {
	// workers handle one request each. Others queue, unless it sheds them.
	workers func(s *simulation) int
	handler handler
	sheds   bool
	// allows, if set, is a rate limit or any other reason to refuse.
	allows func(s *simulation) bool
	// perSecond is its capacity, if that is not set by the workers.
	perSecond float64
	// handshake is what a request on a new connection takes longer.
	handshake time.Duration
}

// A handler gives the time of one request, as a multiple of the mean.
type handler struct {
	mean   time.Duration
	spread func(*simulation) float64
}

func fixed(n int) func(*simulation) int { return func(*simulation) int { return n } }

var spreads = map[string]func(*simulation) float64{
	"even":    func(s *simulation) float64 { return 0.99 + 0.02*s.Float64() },
	"uniform": func(s *simulation) float64 { return 0.4 + 1.2*s.Float64() },
	// The middle 95% of these span a factor of 100.
	"lognormal": func(s *simulation) float64 { return math.Exp(1.15*s.NormFloat64() - 1.15*1.15/2) },
	"two kinds": func(s *simulation) float64 { return []float64{0.02, 1.98}[s.IntN(2)] },
	"rare slow": func(s *simulation) float64 {
		if s.IntN(100) == 0 {
			return 50
		}
		return 0.5
	},
}

// A simulation is senders with endless backlogs, and one application.
type simulation struct {
	*rand.Rand
	application
	opts       Options
	began, now time.Time
	events     timeq.Queue[func()]
	senders    []*sender
	queue      []*call
	busy       int

	// Counted since the last measure began.
	result
	counted time.Time
}

type result struct {
	used, capacity          float64 // worker time, or requests under a rate limit
	passed, refused, missed int
	waits                   []time.Duration
}

func (r result) share() float64        { return r.used / r.capacity }
func (r result) refusedShare() float64 { return float64(r.refused) / float64(r.passed+r.refused) }

// wait is the 90th percentile of the time in the queue.
func (r result) wait() time.Duration {
	if len(r.waits) == 0 {
		return math.MaxInt64
	}
	slices.Sort(r.waits)
	return r.waits[len(r.waits)*9/10]
}

type sender struct {
	*Pace
	alarm       time.Time
	connections int
	passed      int
}

type call struct {
	Request
	sender  *sender
	arrived time.Time
	over    bool
}

func simulate(seed uint64, app application, opts Options) *simulation {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 1)), application: app, opts: opts}
	s.opts.Min, s.opts.Max = max(opts.Min, 1), 3000
	s.began = time.Unix(1_800_000_000+s.Int64N(1e6), 0)
	s.now, s.counted = s.began, s.began
	return s
}

func (s *simulation) elapsed() time.Duration          { return s.now.Sub(s.began) }
func (s *simulation) after(d time.Duration, f func()) { s.events.Push(s.now.Add(d), f) }

func (s *simulation) addSender() {
	c := &sender{Pace: New(s.opts)}
	s.senders = append(s.senders, c)
	s.send(c)
}

// run lets d pass, and returns what happened meanwhile.
func (s *simulation) run(d time.Duration) result {
	s.result = result{}
	end := s.now.Add(d)
	for s.events.Len() > 0 && !s.events.Next().After(end) {
		s.advance(s.events.Next())
		event, _ := s.events.PopDue(s.now)
		event()
	}
	s.advance(end)
	if s.perSecond > 0 {
		s.used, s.capacity = float64(s.passed), s.perSecond*d.Seconds()
	}
	return s.result
}

func (s *simulation) advance(to time.Time) {
	span, workers := float64(to.Sub(s.now)), s.workers(s)
	s.used += span * float64(min(s.busy, workers))
	s.capacity += span * float64(workers)
	s.now = to
}

func (s *simulation) send(from *sender) {
	for {
		limit, retryAt := from.Ask(s.now)
		if limit != None {
			if !retryAt.IsZero() && (!from.alarm.After(s.now) || retryAt.Before(from.alarm)) {
				from.alarm = retryAt
				s.events.Push(retryAt, func() { s.send(from) })
			}
			return
		}
		c, delay := &call{Request: from.Start(s.now), sender: from}, hop
		if from.running > from.connections {
			from.connections++
			delay += s.handshake
		}
		s.after(delay, func() { s.arrive(c) })
		if s.opts.Timeout > 0 {
			s.after(s.opts.Timeout, func() { s.finish(c, TimedOut) })
		}
	}
}

func (s *simulation) arrive(c *call) {
	if s.sheds && s.busy >= s.workers(s) || s.allows != nil && !s.allows(s) {
		s.after(hop, func() { s.finish(c, Overloaded) })
		return
	}
	c.arrived, s.queue = s.now, append(s.queue, c)
	s.work()
}

// work handles even the requests that have timed out, as a real server does.
func (s *simulation) work() {
	for len(s.queue) > 0 && s.busy < s.workers(s) {
		c := s.queue[0]
		s.queue, s.busy = s.queue[1:], s.busy+1
		s.waits = append(s.waits, s.now.Sub(c.arrived))
		s.after(time.Duration(float64(s.handler.mean)*s.handler.spread(s)), func() {
			s.busy--
			s.work()
			s.after(hop, func() { s.finish(c, Passed) })
		})
	}
}

func (s *simulation) finish(c *call, outcome Outcome) {
	if c.over {
		return
	}
	c.over = true
	switch outcome {
	case Passed:
		s.passed++
		c.sender.passed++
	case Overloaded:
		s.refused++
	default:
		s.missed++
	}
	c.sender.Finish(c.Request, outcome, s.now)
	s.send(c.sender)
}

// tokenBucket allows perSecond on average, and burst at once.
func tokenBucket(perSecond, burst float64) func(*simulation) bool {
	tokens, last := burst, time.Duration(0)
	return func(s *simulation) bool {
		tokens, last = min(burst, tokens+(s.elapsed()-last).Seconds()*perSecond), s.elapsed()
		if tokens < 1 {
			return false
		}
		tokens--
		return true
	}
}

// fixedWindow allows count requests in each period.
func fixedWindow(count int, period time.Duration) func(*simulation) bool {
	used := map[time.Duration]int{}
	return func(s *simulation) bool {
		used[s.elapsed()/period]++
		return used[s.elapsed()/period] <= count
	}
}

// slidingWindow allows count requests in any period.
func slidingWindow(count int, period time.Duration) func(*simulation) bool {
	var allowed []time.Duration
	return func(s *simulation) bool {
		if len(allowed) >= count && s.elapsed()-allowed[len(allowed)-count] < period {
			return false
		}
		allowed = append(allowed, s.elapsed())
		return true
	}
}
