package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

// The refusals of an HTTP endpoint.
var (
	got422 = &proxy.Refused{Reason: "422", Class: proxy.Class4xx}
	got429 = &proxy.Refused{Reason: "429", Class: proxy.Class4xx, Sign: proxy.Busy, RetryAfter: time.Second}
	got500 = &proxy.Refused{Reason: "500", Class: proxy.Class5xx, Sign: proxy.Strained}
	got503 = &proxy.Refused{Reason: "503", Class: proxy.Class5xx, Sign: proxy.Busy}
	hungUp = &proxy.Refused{Reason: "no reply", Class: proxy.ClassUnreachable, Sign: proxy.Down}
)

const handlerTime = 50 * time.Millisecond

// answers is an application with no limit on its workers.
func answers(reply func(name string) *proxy.Refused) func(context.Context, []string) error {
	return func(ctx context.Context, names []string) error {
		if refused := reply(names[0]); refused != nil {
			time.Sleep(time.Millisecond)
			return refused
		}
		return takes(handlerTime)(ctx, names)
	}
}

// until refuses everything for a time.
func (r *rig) until(end time.Duration, refused *proxy.Refused) func(context.Context, []string) error {
	fixed := time.Now().Add(end)
	return answers(func(string) *proxy.Refused {
		if time.Now().Before(fixed) {
			return refused
		}
		return nil
	})
}

func refusesBad(refused *proxy.Refused) func(context.Context, []string) error {
	return answers(func(name string) *proxy.Refused {
		if isBad(name) {
			return refused
		}
		return nil
	})
}

// overKeys spreads names over so many ordering keys, or leaves them unordered if that is zero.
func overKeys(keys int, names []string) []string {
	for i := 0; keys > 0 && i < len(names); i++ {
		names[i] = fmt.Sprintf("k%d/%s", i%keys, names[i])
	}
	return names
}

// withAndWithoutOrder runs a test on both brokers, unordered and with 100 keys.
func withAndWithoutOrder(t *testing.T, test func(r *rig, keys int)) {
	for _, keys := range []int{0, 100} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) { onBoth(t, func(r *rig) { test(r, keys) }) })
	}
}

func (r *rig) onlyBadAreDeadLettered() {
	r.Helper()
	for _, name := range r.published {
		if isBad(name) != (r.forwarded[name] > 0) {
			r.Errorf("%s was delivered %d times and dead-lettered %d times", name, r.commits[name], r.forwarded[name])
		}
	}
}

func TestBacklogSurvivesABadDeploy(t *testing.T) {
	withAndWithoutOrder(t, func(r *rig, keys int) {
		r.onCommit = r.until(2*time.Minute, got500)
		r.publish(overKeys(keys, series("m", 3000))...)
		r.start(push, deadLetters)
		r.pass(4 * time.Second)
		equal(r, "state at first", r.Status().State, proxy.StateActive)
		r.pass(2 * time.Second)
		equal(r, "state", r.Status().State, proxy.StateFailing)
		equal(r, "it gives the reason", strings.HasSuffix(r.Status().Problem, ": 500"), true)
		equal(r, "limit", r.Status().LimitedBy, proxy.LimitProbing)
		r.pass(2*time.Minute - 6*time.Second)
		r.finishOnce(20 * time.Second)
		between(r, "dead letters", len(r.forwarded), 0, 2)
		equal(r, "state afterwards", r.Status().State, proxy.StateActive)
	})
}

func TestSlowTrafficSurvivesABadDeploy(t *testing.T) {
	withAndWithoutOrder(t, func(r *rig, keys int) {
		r.onCommit = r.until(2*time.Minute, got500)
		r.start(push, deadLetters)
		for _, name := range overKeys(keys, series("m", 240)) {
			r.publish(name)
			r.pass(500 * time.Millisecond)
		}
		r.finishOnce(15 * time.Second)
		between(r, "dead letters", len(r.forwarded), 0, 2)
	})
}

func TestRestartDoesNotHurryABadDeploy(t *testing.T) {
	onEmbedded(t, func(r *rig) {
		r.onCommit = r.until(5*time.Minute, got500)
		r.publish(series("m", 40)...)
		for range 10 {
			r.start(push, deadLetters)
			r.pass(30 * time.Second)
			equal(r, "state", r.Status().State, proxy.StateFailing)
			r.stop(time.Second)
		}
		r.start(push, deadLetters)
		r.finishOnce(15 * time.Second)
		between(r, "dead letters", len(r.forwarded), 0, 2)
	})
}

func TestStoppedApplicationBehindAProxyIsAnOutage(t *testing.T) {
	for _, refused := range []*proxy.Refused{got503, hungUp} {
		t.Run(refused.Reason, func(t *testing.T) {
			withAndWithoutOrder(t, func(r *rig, keys int) {
				r.onCommit = r.until(time.Hour, refused)
				r.publish(overKeys(keys, series("m", 200))...)
				r.start(push, deadLetters)
				r.pass(time.Hour)
				status := r.Status()
				equal(r, "state", status.State, proxy.StateFailing)
				equal(r, "down", status.Down, true)
				between(r, "requests", int(status.Outcomes[refused.Class]), 300, 450)
				r.finishOnce(20 * time.Second)
				equal(r, "dead letters", len(r.forwarded), 0)
			})
		})
	}
}

func TestBadMessagesAreStillDeadLettered(t *testing.T) {
	for name, c := range map[string]struct {
		messages []string
		refused  *proxy.Refused
		within   time.Duration
	}{
		"one":                   {[]string{"bad"}, got500, 2500 * time.Millisecond},
		"two":                   {series("bad", 2), got500, 2500 * time.Millisecond},
		"ten alone":             {series("bad", 10), got500, time.Minute},
		"a run among good ones": {slices.Concat(series("m", 100), series("bad", 60), series("n", 100)), got500, time.Minute},
		"one that gets 429":     {slices.Concat(series("m", 100), []string{"bad"}, series("n", 1000)), got429, 7 * time.Second},
		"one 429 alone":         {[]string{"bad"}, got429, 7 * time.Second},
		"three that get 502":    {series("bad", 3), hungUp, 3 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutOrder(t, func(r *rig, keys int) {
				r.onCommit = refusesBad(c.refused)
				r.publish(overKeys(keys, slices.Clone(c.messages))...)
				r.start(push, deadLetters)
				r.finishOnce(c.within)
				r.onlyBadAreDeadLettered()
			})
		})
	}
}

func TestManyBadMessagesDoNotSlowTheRest(t *testing.T) {
	onBoth(t, func(r *rig) {
		names, random := series("m", 10_000), rand.New(rand.NewPCG(1, 0))
		for i := range names {
			if random.IntN(10) < 3 {
				names[i] += "bad"
			}
		}
		shape := push
		shape.Concurrency = 50 // a thousand a second
		r.onCommit = refusesBad(got422)
		r.publish(names...)
		r.start(shape, deadLetters)
		r.finishOnce(12 * time.Second)
		r.onlyBadAreDeadLettered()
	})
}

func TestMessagesThatCrashTheApplicationAreFound(t *testing.T) {
	withAndWithoutOrder(t, func(r *rig, keys int) {
		var mu sync.Mutex
		var downUntil time.Time
		isDown := func() bool {
			mu.Lock()
			defer mu.Unlock()
			return time.Now().Before(downUntil)
		}
		r.onCommit = func(_ context.Context, names []string) error {
			if isDown() {
				return errors.New("connection refused")
			}
			for range 5 {
				time.Sleep(handlerTime / 5)
				if isBad(names[0]) {
					mu.Lock()
					downUntil = time.Now().Add(2 * time.Second)
					mu.Unlock()
				}
				if isDown() {
					return hungUp
				}
			}
			return nil
		}
		names := series("m", 600)
		names[150], names[151], names[400] = "bad0", "bad1", "bad2"
		r.publish(overKeys(keys, names)...)
		r.start(push, deadLetters)
		r.finishOnce(3 * time.Minute)
		r.onlyBadAreDeadLettered()
	})
}

func TestRefusalsSlowTheSubscriptionAndSpendNoAttempts(t *testing.T) {
	twoAtATime := func(*rig) func(context.Context, []string) error {
		workers := make(chan struct{}, 2)
		return func(ctx context.Context, names []string) error {
			select {
			case workers <- struct{}{}:
				defer func() { <-workers }()
				return takes(handlerTime)(ctx, names)
			default:
				time.Sleep(time.Millisecond)
				return got429
			}
		}
	}
	perSecond := func(limit int) func(*rig) func(context.Context, []string) error {
		return func(r *rig) func(context.Context, []string) error {
			counts := map[int64]int{}
			return answers(func(string) *proxy.Refused {
				r.mu.Lock()
				defer r.mu.Unlock()
				if counts[time.Now().Unix()]++; counts[time.Now().Unix()] > limit {
					return got429
				}
				return nil
			})
		}
	}
	for name, c := range map[string]struct {
		application        func(*rig) func(context.Context, []string) error
		messages, capacity int
	}{
		"two at a time": {twoAtATime, 2000, 40},
		"100 a second":  {perSecond(100), 6000, 100},
		"2 a second":    {perSecond(2), 1000, 2},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutOrder(t, func(r *rig, keys int) {
				r.onCommit = c.application(r)
				r.publish(overKeys(keys, series("m", c.messages))...)
				r.start(push, deadLetters)
				r.finishOnce(time.Duration(c.messages/c.capacity) * time.Second * 10 / 9)
				equal(r, "dead letters", len(r.forwarded), 0)
				between(r, "refused", int(r.Status().Outcomes[proxy.Class4xx]), 1, c.messages/9)
			})
		})
	}
}

func TestStateShowsWhenSidepostRefusesEverything(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.onAdd = refuseOnAdd
		r.start(appends, deadLetters)
		for _, name := range series("bad", 10) {
			r.publish(name)
			r.pass(time.Second)
		}
		equal(r, "problem", r.Status().Problem, "every message is refused: no good")
		r.publish("good")
		r.finishOnce(5 * time.Second)
		equal(r, "state", r.Status().State, proxy.StateActive)
		r.onlyBadAreDeadLettered()
	})
}

func TestTimeoutGivesTheRemedyThatFitsItsCause(t *testing.T) {
	for remedy, usual := range map[string]time.Duration{
		"look at what this message makes the handler do": handlerTime,
		"leaves little to spare":                         8 * time.Second,
	} {
		onEmbedded(t, func(r *rig) {
			shape := push
			shape.Timeout = 10 * time.Second
			r.onCommit = func(ctx context.Context, names []string) error {
				if !isBad(names[0]) {
					return takes(usual)(ctx, names)
				}
				time.Sleep(shape.Timeout)
				return &proxy.Refused{Reason: "no reply", Class: proxy.ClassDeadlineExceeded}
			}
			r.publish("a", "b", "bad")
			r.start(shape, deadLetters)
			r.finishOnce(2 * time.Minute)
			if reason := r.Status().Failures[0].Reason; !strings.Contains(reason, remedy) {
				r.Errorf("got %q, want %q in it", reason, remedy)
			}
		})
	}
}
