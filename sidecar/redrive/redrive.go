// Package redrive delivers a subscription's dead letters to its destination
// again. They go straight there, so no other subscription sees them twice.
package redrive

import (
	"context"
	"errors"
	"time"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/report"
)

const (
	progressInterval = 100 * time.Millisecond
	// finishTimeout bounds each last step: finalizing an open file, and handing letters back.
	finishTimeout = 8 * time.Second
	// patience is how long a run waits for a destination that takes nothing.
	patience = 3 * time.Second
	// maxSetAside bounds the letters that one run can hold without delivering them.
	maxSetAside = 100_000
)

// A Job is one redrive.
type Job struct {
	// Letters reads a subscription of the dead-letter topic.
	Letters proxy.Source
	// Quiet is how long Letters must yield nothing to count as empty.
	Quiet time.Duration
	Sink  proxy.Sink
	// Options are those of the subscription whose letters are wanted.
	Options proxy.Options
	// DrainTimeout is how long the deliveries under way get if the run is interrupted.
	DrainTimeout time.Duration
}

// Run tries each letter once, and calls progress as it goes. A letter is acked
// only once it is delivered; the others are handed back at the end.
func (j Job) Run(ctx context.Context, progress func(report.Redrive)) (report.Redrive, error) {
	source := newSource(j.Letters, j.Options.Subscription)
	j.Options.DeadLetterTopic, j.Options.Filter = "", nil
	p := proxy.Start(source, j.Sink, j.Options)
	snapshot := func() report.Redrive {
		counts := source.snapshot()
		if failures := p.Status().Failures; len(failures) > 0 {
			counts.LastFailure = failures[len(failures)-1].Reason
		}
		return counts
	}

	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	var err error
	grace, watch := finishTimeout, watch{job: j, source: source, workedAt: time.Now()}
	for done := false; !done && err == nil; {
		select {
		case <-ctx.Done():
			grace, err = j.DrainTimeout, errors.New("interrupted")
		case <-ticker.C:
			progress(snapshot())
			source.extendSetAside(ctx)
			done, err = watch.finished(p.Status())
		}
	}

	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	p.Drain(finishing)
	err = errors.Join(err, source.handBack(context.WithoutCancel(ctx)))
	return snapshot(), err
}

// A watch decides when a run is over.
type watch struct {
	job                 Job
	source              *source
	workedAt, stalledAt time.Time
}

func (w *watch) finished(status proxy.Status) (bool, error) {
	// A run of letters that still fail must not keep those behind it from being tried.
	refusals := status.State == proxy.StateSchemaMismatch && status.Outcomes[proxy.ClassUnreachable] == 0 ||
		status.State == proxy.StateFailing && !status.Down
	if status.State != proxy.StateActive && !refusals {
		w.stalledAt = time.Now()
		if time.Since(w.workedAt) < patience {
			return false, nil
		}
		return false, errors.New(status.Problem)
	}
	w.workedAt = time.Now()
	idle, setAside := w.source.idle()
	if setAside >= maxSetAside {
		return false, errors.New("too many letters failed or belong to other subscriptions; deal with those first")
	}
	// An open file holds its messages until the drain finalizes it.
	return min(idle, time.Since(w.stalledAt)) >= w.job.Quiet && (status.Outstanding.Messages == 0 || w.job.Sink.Shape().Streams), nil
}
