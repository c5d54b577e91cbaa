package proxy

import (
	"context"
	"time"

	"github.com/sidepost/sidepost/internal/backoff"
)

const readyInterval = time.Second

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
		if err != nil && (first || p.notReady == nil) {
			p.opts.Log.Warn("application not ready; pulling is paused", "error", err)
		} else if err == nil && p.notReady != nil {
			p.opts.Log.Info("application ready")
		}
		if err == nil || p.notReady == nil {
			p.notReadySince = time.Now()
		}
		p.notReady = err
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
		if ctx.Err() != nil || p.evidence.passes > 0 {
			err = nil
		}
		if err != nil && p.status.checkErr == nil {
			p.opts.Log.Error(outageText, "state", StateOf(err), "error", err)
		}
		p.status.checkErr = err
		return err
	})
}
