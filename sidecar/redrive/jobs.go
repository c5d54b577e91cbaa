package redrive

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sidepost/sidepost/sidecar/report"
)

// Jobs keeps each subscription's latest redrive, and lets only one thing at a time
// work on its dead letters. The zero value is ready.
type Jobs struct {
	mu     sync.Mutex
	busy   map[string]context.CancelCauseFunc // by subscription
	latest map[string]report.Redrive
}

// ErrBusy says that another redrive or deletion is running.
var ErrBusy = errors.New("a redrive or a deletion of this subscription's dead letters is running; " +
	"wait for it, or use --watch or --cancel of `sidepost redrive`")

// Claim reserves a subscription's letters until release. The context ends on Cancel.
func (j *Jobs) Claim(ctx context.Context, subscription string) (_ context.Context, release func(), err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.busy[subscription] != nil {
		return nil, nil, ErrBusy
	}
	if j.busy == nil {
		j.busy, j.latest = map[string]context.CancelCauseFunc{}, map[string]report.Redrive{}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	j.busy[subscription] = cancel
	return ctx, func() {
		cancel(nil)
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.busy, subscription)
	}, nil
}

// Start runs a job that reads the subscription named from, until it or ctx ends, and then calls ended.
func (j *Jobs) Start(ctx context.Context, job Job, from string, ended func(report.Redrive)) (report.Redrive, error) {
	subscription := job.Options.Subscription
	ctx, release, err := j.Claim(ctx, subscription)
	if err != nil {
		return report.Redrive{}, err
	}
	started := time.Now()
	record := func(counts report.Redrive) report.Redrive {
		counts.From, counts.Started = from, started
		j.mu.Lock()
		defer j.mu.Unlock()
		if !j.latest[subscription].Started.After(started) { // its successor may have begun
			j.latest[subscription] = counts
		}
		return counts
	}
	first := record(report.Redrive{})
	go func() {
		end, err := job.Run(ctx, func(counts report.Redrive) { record(counts) })
		end.Finish(err)
		release() // first, so that whoever sees the end can start another
		ended(record(end))
	}()
	return first, nil
}

// Latest returns a subscription's running or last redrive, or nil.
func (j *Jobs) Latest(subscription string) *report.Redrive {
	j.mu.Lock()
	defer j.mu.Unlock()
	if counts, found := j.latest[subscription]; found {
		return &counts
	}
	return nil
}

// Cancel tells whatever has claimed a subscription's letters to end, and reports whether anything has.
func (j *Jobs) Cancel(subscription string, cause error) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	cancel := j.busy[subscription]
	if cancel != nil {
		cancel(cause)
	}
	return cancel != nil
}
