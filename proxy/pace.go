package proxy

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/rules"
)

const (
	// An adaptive window starts at startWindow and gains one per success, so it
	// doubles each round trip. It loses up to failureCost per failure, which
	// holds an overloaded endpoint at about 5% refusals.
	startWindow = 8
	minWindow   = 4
	failureCost = 20
	// More connections make a fast endpoint no faster, so the window stops at
	// baseWindow plus what targetRate needs at the endpoint's latency.
	baseWindow = 64
	targetRate = 15_000
	// Growth slows an endpoint with handshakes, which would call for more growth.
	// So at baseWindow, and each fourfold of it, the window rests this many rounds.
	restRounds = 2

	// failureStreak first attempts that fail with no success between them pause the subscription.
	failureStreak = 20

	readyInterval = time.Second

	outageText = "destination unavailable; messages wait and spend no attempts"
)

// pace decides when the next batch may start.
type pace struct {
	adaptive  bool
	window    int
	maxWindow int
	peak      int           // most batches at once since the last relax
	latency   time.Duration // moving average
	rested    int           // successes for which growth has waited

	limiter   *rate.Limiter // nil without a rate limit
	notBefore time.Time
	streak    int
	pause     time.Duration

	outage   error // nil while the destination works
	probes   int   // failed since the outage began
	notReady error
}

func newPace(shape Shape, rateLimit float64) pace {
	p := pace{adaptive: shape.Adaptive, maxWindow: max(shape.Concurrency, 1)}
	p.window = p.maxWindow
	if p.adaptive {
		p.window = min(startWindow, p.maxWindow)
	}
	if rateLimit > 0 {
		// Timers are too coarse for high rates, so 10 ms of requests may go together.
		p.limiter = rate.NewLimiter(rate.Limit(rateLimit), max(1, int(rateLimit/100)))
	}
	return p
}

// mayStart reports whether a batch can start now. If only time stands in the
// way, it sets the alarm.
func (p *Proxy) mayStart(now time.Time) bool {
	window := p.pace.window
	if p.pace.outage != nil {
		window = 1
	}
	if len(p.queue.turns) == 0 || p.running >= window || p.filling != nil || p.draining || p.pace.notReady != nil {
		return false
	}
	if now.Before(p.pace.notBefore) {
		p.wakeAt(p.pace.notBefore)
		return false
	}
	if l := p.pace.limiter; l != nil {
		if short := 1 - l.TokensAt(now); short > 0 {
			p.wakeAt(now.Add(time.Duration(short/float64(l.Limit())*float64(time.Second)) + 1))
			return false
		}
	}
	return true
}

func (p *pace) started(running int, now time.Time) {
	p.peak = max(p.peak, running)
	if p.limiter != nil {
		p.limiter.ReserveN(now, 1)
	}
}

func (p *pace) succeeded(latency time.Duration, running int) {
	p.streak, p.pause, p.notBefore = 0, 0, time.Time{}
	if !p.adaptive {
		return
	}
	p.latency += (latency - p.latency) / 16
	switch ceiling := min(p.maxWindow, baseWindow+int(p.latency.Seconds()*targetRate)); {
	case p.window > ceiling:
		p.window--
	case p.window < ceiling && running*2 > p.window:
		p.grow()
	}
}

func (p *pace) grow() {
	if p.window == baseWindow || p.window == 4*baseWindow || p.window == 16*baseWindow {
		if p.rested < restRounds*p.window {
			p.rested++
			return
		}
		p.rested = 0
	}
	p.window++
}

// failed counts a message's first failure. Its later ones say nothing new
// about the destination, and delay only that message.
func (p *pace) failed(now time.Time) {
	if !p.adaptive || now.Before(p.notBefore) {
		return
	}
	p.window = max(p.window-min(failureCost, p.window/2), min(minWindow, p.maxWindow))
	p.streak++
	if p.streak%failureStreak == 0 {
		p.pause = min(max(p.pause*3/2, rules.PushBackoff.Min), rules.PushBackoff.Max)
		p.notBefore = now.Add(p.pause)
	}
}

// shrinkIdle shrinks a window that was not used, so that a later burst starts gently.
func (p *pace) shrinkIdle(running int) (rested bool) {
	if p.adaptive && p.window > startWindow && p.peak*2 < p.window {
		p.window = max(startWindow, p.window*3/4)
	}
	p.peak = running
	return !p.adaptive || p.window <= startWindow
}

// noteOutage stops deliveries, apart from one probe at a time.
func (p *Proxy) noteOutage(b *batch, err error, now time.Time) {
	p.status.Outcomes[ClassUnreachable]++
	if p.pace.outage != nil && !b.probe { // it was under way when the outage began
		return
	}
	if p.pace.outage == nil || p.pace.outage.Error() != err.Error() {
		p.opts.Log.Error(outageText, "state", stateOf(err), "error", err)
	}
	p.pace.outage = err
	p.pace.probes++
	p.pace.notBefore = now.Add(backoff.Reconnect.Delay(p.pace.probes))
	if p.pace.adaptive {
		p.pace.window = min(startWindow, p.pace.maxWindow)
	}
}

// endOutage resumes deliveries, since the destination has answered.
func (p *Proxy) endOutage() {
	if p.pace.outage != nil {
		p.opts.Log.Info("destination available again")
		p.pace.outage, p.pace.probes, p.pace.notBefore = nil, 0, time.Time{}
	}
}

// pollReady follows the application's readiness until ctx ends.
func (p *Proxy) pollReady(ctx context.Context) {
	ticker := time.NewTicker(readyInterval)
	defer ticker.Stop()
	for first := true; ; first = false {
		err := p.opts.Ready(ctx)
		if ctx.Err() != nil {
			return
		}
		p.mu.Lock()
		if err != nil && (first || p.pace.notReady == nil) {
			p.opts.Log.Warn("application not ready; pulling is paused", "error", err)
		} else if err == nil && p.pace.notReady != nil {
			p.opts.Log.Info("application ready")
		}
		p.pace.notReady = err
		p.advance(time.Now())
		p.mu.Unlock()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// awaitDestination shows what Check finds, until it or a batch succeeds.
func (p *Proxy) awaitDestination(ctx context.Context) {
	_ = backoff.Reconnect.Retry(ctx, backoff.Always, func() error { // the status keeps the error
		err := p.opts.Check(ctx)
		p.mu.Lock()
		defer p.mu.Unlock()
		if ctx.Err() != nil || p.status.Batches > 0 {
			err = nil
		}
		if err != nil && p.status.checkErr == nil {
			p.opts.Log.Error(outageText, "state", stateOf(err), "error", err)
		}
		p.status.checkErr = err
		return err
	})
}
