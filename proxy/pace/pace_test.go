package pace

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"
)

var seeds = flag.Int("seeds", 3, "how many histories to simulate of each application")

const (
	ms             = time.Millisecond
	defaultTimeout = 10 * time.Second
)

// A goal is what the median history must reach. No history may time out a request.
type goal struct {
	share   float64 // of capacity, at least
	wait    float64 // of nine requests in ten, in handler times, at most
	refused float64 // the share of requests, at most
}

var usualGoal = goal{share: 0.9, wait: 2, refused: 0.1}

func (g goal) check(t *testing.T, name string, history func(seed uint64) (*simulation, result)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		var shares, waits, refused []float64
		for seed := range uint64(*seeds) {
			s, r := history(seed)
			shares, refused = append(shares, r.share()), append(refused, r.refusedShare())
			waits = append(waits, float64(r.wait())/float64(s.handler.mean))
			if r.missed > 0 {
				t.Errorf("seed %d: %d requests timed out", seed, r.missed)
			}
			for i, sender := range s.senders {
				if sender.passed == 0 {
					t.Errorf("seed %d: sender %d made no progress", seed, i)
				}
			}
		}
		median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
		if got := (goal{median(shares), median(waits), median(refused)}); got.share < g.share || got.wait > g.wait || got.refused > g.refused {
			t.Errorf("got %.3f, want %.3f", got, g)
		}
	})
}

func start(seed uint64, app application, opts Options, senders int) *simulation {
	s := simulate(seed, app, opts)
	for range senders {
		s.addSender()
	}
	return s
}

// steady returns what happens once the pace has had time to find the application.
func (s *simulation) steady() (*simulation, result) {
	s.run(max(100*s.handler.mean, 300*ms))
	return s, s.run(s.handler.mean * time.Duration(max(150, 2000/s.workers(s))))
}

func TestAQueueingApplicationIsKeptBusyAndNoMore(t *testing.T) {
	for name, spread := range spreads {
		for workers, mean := range map[int]time.Duration{1: time.Minute, 2: 5 * ms, 4: 125 * ms, 10: ms, 50: 20 * time.Second, 200: 30 * ms} {
			want := usualGoal
			if workers <= 2 && name != "even" && name != "uniform" {
				want.wait = 4.1 // even one or two requests ahead may be long ones
			}
			want.check(t, fmt.Sprint(workers, " workers, ", name), func(seed uint64) (*simulation, result) {
				return start(seed, application{workers: fixed(workers), handler: handler{mean, spread}}, Options{}, 1).steady()
			})
		}
	}
	usualGoal.check(t, "1000 workers", func(seed uint64) (*simulation, result) {
		s := start(seed, application{workers: fixed(1000), handler: handler{100 * ms, spreads["uniform"]}}, Options{}, 1)
		s.run(5 * time.Second)
		return s, s.run(10 * time.Second)
	})
}

func TestASlowHandlerNeverTimesOutFromTheStart(t *testing.T) {
	for _, workers := range []int{1, 2, 3, 7, 30} {
		for _, mean := range []time.Duration{2 * time.Second, 3 * time.Second, 4 * time.Second} {
			goal{share: 0.8, wait: 2}.check(t, fmt.Sprint(workers, " workers of ", mean), func(seed uint64) (*simulation, result) {
				s := start(seed, application{workers: fixed(workers), handler: handler{mean, spreads["even"]}}, Options{Timeout: defaultTimeout}, 1)
				return s, s.run(300 * mean)
			})
		}
	}
}

// Nothing but a timeout can show that a second request would not fit.
func TestAHandlerNearItsTimeoutIsSeldomTriedTwiceAtOnce(t *testing.T) {
	s := start(0, application{workers: fixed(1), handler: handler{6 * time.Second, spreads["even"]}}, Options{Timeout: defaultTimeout}, 1)
	if r := s.run(2 * time.Hour); r.passed < 1180 || r.missed > 6 {
		t.Errorf("%d passed and %d timed out", r.passed, r.missed)
	}
}

func TestAnApplicationWithoutLimitIsSoonFilled(t *testing.T) {
	app := application{workers: fixed(1e6), handler: handler{100 * ms, spreads["even"]}, handshake: 200 * ms}
	s := start(0, app, Options{Timeout: defaultTimeout}, 1)
	s.run(9 * time.Second)
	if r := s.run(time.Second); r.passed < 10_000 {
		t.Errorf("%d passed in the tenth second", r.passed)
	}

	app.handler.mean = 20 * time.Second
	if r := start(0, app, Options{Timeout: 10 * time.Minute}, 1).run(110 * time.Second); r.passed < 40 {
		t.Errorf("%d long jobs passed within six of their times", r.passed)
	}
	if r := start(0, app, Options{Min: 40, Timeout: 10 * time.Minute}, 1).run(21 * time.Second); r.passed != 40 {
		t.Errorf("with a minimum of 40, %d passed in one handler time", r.passed)
	}
}

func TestThePaceFollowsAChangeOfCapacity(t *testing.T) {
	for _, senders := range []int{1, 5} {
		for name, steps := range map[string][]int{"up": {4, 200}, "and back": {4, 200, 4}} {
			usualGoal.check(t, fmt.Sprint(senders, " senders, ", name), func(seed uint64) (*simulation, result) {
				s := start(seed, application{workers: fixed(1), handler: handler{50 * ms, spreads["uniform"]}}, Options{Timeout: defaultTimeout}, senders)
				var r result
				for _, workers := range steps {
					s.workers = fixed(workers)
					missed := s.run(10 * time.Second).missed
					r = s.run(8 * time.Second)
					r.missed += missed
				}
				return s, r
			})
		}
	}
}

func TestThePaceFollowsAChangeOfHandler(t *testing.T) {
	for _, mean := range []time.Duration{20 * ms, 170 * ms, 300 * ms, time.Second} {
		usualGoal.check(t, mean.String(), func(seed uint64) (*simulation, result) {
			s := start(seed, application{workers: fixed(30), handler: handler{100 * ms, spreads["uniform"]}}, Options{}, 1)
			s.run(20 * time.Second)
			s.handler.mean = mean
			s.run(5 * time.Second)
			return s.steady()
		})
	}
}

func TestAnAutoscalerSeesTheQueueThatItNeeds(t *testing.T) {
	s := start(0, application{workers: fixed(2), handler: handler{100 * ms, spreads["uniform"]}}, Options{}, 1)
	for range 20 { // every three seconds it doubles, if most requests had to wait
		waits := s.run(3 * time.Second).waits
		slices.Sort(waits)
		if waits[len(waits)/2] > 0 {
			s.workers = fixed(min(2*s.workers(s), 256))
		}
	}
	if s.workers(s) != 256 {
		t.Errorf("it grew to %d workers", s.workers(s))
	}
}

func TestReplicasThatJoinLateLearnToShare(t *testing.T) {
	for name, spread := range spreads {
		usualGoal.check(t, name, func(seed uint64) (*simulation, result) {
			s := simulate(seed, application{workers: fixed(50), handler: handler{100 * ms, spread}}, Options{})
			for range 5 {
				s.addSender()
				s.run(2 * time.Second)
			}
			s.run(30 * time.Second)
			return s.steady()
		})
	}
}

func TestAnApplicationThatShedsLoadIsSeldomRefused(t *testing.T) {
	for _, name := range []string{"even", "uniform", "lognormal"} {
		for workers, senders := range map[int]int{1: 1, 2: 1, 10: 1, 30: 3, 100: 1} {
			usualGoal.check(t, fmt.Sprint(workers, " at a time, ", name), func(seed uint64) (*simulation, result) {
				return start(seed, application{workers: fixed(workers), sheds: true, handler: handler{100 * ms, spreads[name]}}, Options{}, senders).steady()
			})
		}
	}
}

func TestARateLimitIsUsedAndSeldomHit(t *testing.T) {
	for _, perSecond := range []int{2, 100} {
		for name, c := range map[string]struct {
			limiter func() func(*simulation) bool
			share   float64
		}{
			"token bucket":   {func() func(*simulation) bool { return tokenBucket(float64(perSecond), float64(perSecond)) }, 0.9},
			"fixed window":   {func() func(*simulation) bool { return fixedWindow(perSecond, time.Second) }, 0.9},
			"minute window":  {func() func(*simulation) bool { return fixedWindow(60*perSecond, time.Minute) }, 0.9},
			"sliding window": {func() func(*simulation) bool { return slidingWindow(perSecond, time.Second) }, 0.87},
			// Without a burst, every request that comes early is lost time.
			"no burst": {func() func(*simulation) bool { return tokenBucket(float64(perSecond), 1) }, 0.85},
		} {
			for _, mean := range []time.Duration{ms, 15 * ms} {
				want := goal{share: c.share, wait: 2, refused: 0.1}
				if name == "minute window" { // a proxy would take most of its minute for an outage, and probe less
					want.refused = 0.2
				}
				want.check(t, fmt.Sprint(perSecond, " a second, ", name, ", ", mean), func(seed uint64) (*simulation, result) {
					app := application{workers: fixed(1e6), allows: c.limiter(), perSecond: float64(perSecond), handler: handler{mean, spreads["uniform"]}}
					s := start(seed, app, Options{}, 1)
					return s, s.run(time.Duration(max(2, 12/perSecond)) * time.Minute)
				})
			}
		}
	}
}

// Requests that speed up meet a limit on rate with more in flight than ever, as they would one on concurrency.
func TestARateLimitIsNotTakenForOneOnConcurrency(t *testing.T) {
	for _, mean := range []time.Duration{15 * ms, 50 * ms, 200 * ms} {
		for seed := range uint64(12) {
			app := application{workers: fixed(1e6), allows: fixedWindow(20, time.Second), perSecond: 20, handler: handler{mean, spreads["even"]}}
			if r := start(seed, app, Options{}, 1).run(2 * time.Minute); r.refusedShare() > usualGoal.refused {
				t.Errorf("%v, seed %d: %.3f of the requests were refused", mean, seed, r.refusedShare())
			}
		}
	}
}

func TestFindingALowRateLimitIsNotMistakenForRandomRefusals(t *testing.T) {
	goal{share: 0.9, wait: 2, refused: 0.1}.check(t, "2 a second", func(seed uint64) (*simulation, result) {
		s := start(seed, application{workers: fixed(1e6), allows: tokenBucket(2, 2), perSecond: 2, handler: handler{7 * ms, spreads["uniform"]}}, Options{}, 1)
		s.run(10 * time.Second)
		return s, s.run(30 * time.Second)
	})
}

func TestRefusalsThatSlowingDownCannotCureAreTolerated(t *testing.T) {
	for _, chance := range []float64{0.01, 0.05, 0.1, 0.3} {
		goal{share: 0.9, wait: 2, refused: 1}.check(t, fmt.Sprint(chance), func(seed uint64) (*simulation, result) {
			app := application{workers: fixed(50), allows: func(s *simulation) bool { return s.Float64() > chance }, handler: handler{100 * ms, spreads["uniform"]}}
			s := start(seed, app, Options{}, 1)
			s.run(20 * time.Second)
			return s.steady()
		})
	}
}

// A broken instance behind a round-robin balancer refuses as regularly as a rate limit does.
func TestRefusalsInStrictTurnAreToleratedToo(t *testing.T) {
	for _, instances := range []int{4, 10, 20, 50} {
		goal{share: 0.9, wait: 2, refused: 1}.check(t, fmt.Sprint(instances), func(seed uint64) (*simulation, result) {
			requests := 0
			app := application{workers: fixed(50), allows: func(*simulation) bool { requests++; return requests%instances != 1 }, handler: handler{100 * ms, spreads["uniform"]}}
			s := start(seed, app, Options{}, 1)
			s.run(time.Minute)
			return s.steady()
		})
	}
}

func TestAColdStartDoesNotSetTheRate(t *testing.T) {
	requests := 0
	app := application{workers: fixed(4), allows: func(*simulation) bool { requests++; return requests%4 != 2 }, handler: handler{4 * time.Second, spreads["even"]}}
	s := start(0, app, Options{}, 1)
	s.run(time.Second)
	s.handler.mean = ms
	if r := s.run(10 * time.Second); r.passed < 1000 {
		t.Errorf("%d passed in the ten seconds after a slow first request", r.passed)
	}
}

func TestAWindowThatGoesUnusedShrinks(t *testing.T) {
	s := start(0, application{workers: fixed(500), handler: handler{100 * ms, spreads["even"]}}, Options{}, 1)
	s.run(5 * time.Second)
	p := s.senders[0].Pace
	p.running = 0
	before := p.Window()
	p.Ask(s.now.Add(10 * time.Minute))
	if before < 500 || p.Window() != 1 {
		t.Errorf("the window went from %d to %d", before, p.Window())
	}
}
