// Package redrive delivers a subscription's dead letters to its destination
// again. They go straight there, so no other subscription sees them twice.
package redrive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sidecar/report"
)

const (
	progressInterval = 100 * time.Millisecond
	// finishTimeout bounds finalizing an open file.
	finishTimeout = 8 * time.Second
	// patience is how long a run waits for a destination that takes nothing.
	patience = 3 * time.Second
	// maxFileLetters closes a file, whose letters are each remembered until then.
	maxFileLetters = 100_000
)

// A Job is one redrive.
type Job struct {
	// Open starts a pass over a subscription of the dead-letter topic.
	Open   func(context.Context) browse.Reader
	Select browse.Selector
	Sink   proxy.Sink
	// Options are those of the subscription whose letters are wanted.
	Options proxy.Options
	// Settle waits until no batch of the letters is in doubt. It returns how many have
	// been found written since it was last called.
	Settle func(context.Context) (written uint64, err error)
	// Ordered says that it keeps each ordering key in order.
	Ordered bool
	// DrainTimeout is how long the deliveries under way get if the run is interrupted.
	DrainTimeout time.Duration
}

// Run tries the letters, and calls progress as it goes. A letter is removed only
// once it is delivered. An error says why some were not even tried.
func (j Job) Run(ctx context.Context, progress func(report.Redrive)) (report.Redrive, error) {
	j.Options.DeadLetterTopic, j.Options.Filter = "", nil
	if j.Sink.Shape().Streams {
		j.Options.Outstanding.Messages = cmp.Or(j.Options.Outstanding.Messages, maxFileLetters)
	}
	delivered, err := j.Settle(ctx)
	if err != nil {
		return report.Redrive{}, err
	}
	for {
		end := j.pass(ctx, func(counts report.Redrive) {
			counts.Delivered += delivered
			progress(counts)
		})
		written, err := j.Settle(ctx)
		end.Delivered, end.postponed, end.err = end.Delivered+written, end.postponed-min(written, end.postponed), cmp.Or(end.err, err)
		stuck := end.Delivered == 0
		if j.Select.Limit > 0 { // what is postponed keeps it above zero
			j.Select.Limit -= end.Delivered
		}
		delivered += end.Delivered
		end.Delivered = delivered
		if end.err != nil || end.postponed == 0 {
			return end.Redrive, end.err
		}
		if stuck {
			return end.Redrive, fmt.Errorf("%d letters could not be sent: %s", end.postponed, cmp.Or(end.LastFailure, "there was no memory for them"))
		}
	}
}

// pass tries each letter once.
func (j *Job) pass(ctx context.Context, progress func(report.Redrive)) state {
	reader := j.Open(ctx)
	source := newSource(j, reader)
	opts := j.Options
	if opts.Intents != nil {
		opts.Intents = letterIntents{opts.Intents, source}
	}
	p := proxy.Start(source, j.Sink, opts)
	var lastFailure string
	look := func() (state, proxy.Status) {
		now, status := source.state(), p.Status()
		if n := len(status.Failures); n > 0 {
			lastFailure = status.Failures[n-1].Reason
		} else if status.Down {
			lastFailure = cmp.Or(status.Problem, lastFailure)
		}
		now.LastFailure = lastFailure
		return now, status
	}

	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	var err error
	grace, workedAt := finishTimeout, time.Now()
	for finished := false; !finished && err == nil; {
		select {
		case <-ctx.Done():
			grace, err = j.DrainTimeout, context.Cause(ctx)
		case <-ticker.C:
			now, status := look()
			progress(now.Redrive)
			if now.idle {
				p.Flush()
			}
			if !stalled(status) {
				workedAt = time.Now()
			} else if time.Since(workedAt) >= patience {
				err = errors.New(status.Problem)
			}
			finished = now.finished
		}
	}

	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	p.Drain(finishing)
	end, _ := look()
	end.err = errors.Join(err, end.err, reader.Close())
	return end
}

// stalled reports whether the destination takes nothing. A run of letters that
// still fail is no stall, since those behind it may pass.
func stalled(status proxy.Status) bool {
	refusals := !status.Down && (status.State == proxy.StateSchemaMismatch || status.State == proxy.StateFailing)
	return status.State != proxy.StateActive && !refusals
}
