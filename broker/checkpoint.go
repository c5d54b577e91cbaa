package broker

import (
	"context"
	"time"
)

const (
	// checkpointDelay is about how much progress a crash can undo.
	checkpointDelay = 100 * time.Millisecond
	// A subscription's failures are stored as one value, of about 20 bytes each.
	// It waits one more checkpointDelay for each failuresPerDelay that it holds,
	// which keeps its writes under 1 MB/s.
	failuresPerDelay = 4000
)

// maintain checkpoints after changes and sweeps by the clock, until ctx ends.
// It holds the disk reserve while it runs.
func (b *Broker) maintain(ctx context.Context) {
	sweep := time.NewTimer(0)
	defer sweep.Stop()
	defer func() { _ = b.reserved().Release() }()
	failing, unreserved := false, false // each is logged only when it begins
	for {
		err := b.keepReserve()
		if err != nil && !unreserved {
			b.opts.Log.Warn("cannot reserve space; a full disk would have no room for dead letters", "error", err)
		}
		unreserved = err != nil

		select {
		case <-ctx.Done():
			return
		case <-sweep.C:
			b.sweep(time.Now())
			sweep.Reset(sweepInterval)
		case <-b.dirty:
			select {
			case <-time.After(checkpointDelay):
			case <-ctx.Done():
				return
			}
		}
		b.filterAhead()
		err = b.Sync()
		if err != nil {
			b.dirty.Send()
			if !failing {
				b.opts.Log.Error("cannot save progress; after a crash, more messages would be delivered again", "error", err)
			}
		}
		failing = err != nil
	}
}

// Sync returns once all acks made before the call are durable. Callers that
// wait at the same time share a checkpoint.
func (b *Broker) Sync() error {
	before := b.checkpoints.Load()
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.saved > before {
		return nil
	}
	return b.checkpoint(nil)
}

// checkpoint stores the given writes and all unsaved progress in one
// transaction, then deletes the segments that this has made useless.
//
// Its order gives recovery two invariants. A stored manifest lacks a segment
// only if the progress beside it has no need of that segment, and stored
// progress never reaches past the end of the manifest beside it.
func (b *Broker) checkpoint(changes []write) error {
	number, now := b.checkpoints.Add(1), time.Now()
	for _, t := range b.logs {
		b.retire(t, now)
	}
	var writes []write
	var onSuccess []func()
	for _, s := range b.subscriptions {
		if unsaved, markSaved := s.unsaved(); len(unsaved) > 0 {
			writes, onSuccess = append(writes, unsaved...), append(onSuccess, markSaved)
		}
	}
	for _, t := range b.logs {
		if t.log.End() == t.savedEnd && len(t.retired) == 0 {
			continue
		}
		manifest, markSaved := t.unsavedManifest()
		writes = append(writes, manifest...)
		onSuccess = append(onSuccess, func() {
			markSaved()
			b.removeRetired(t)
		})
	}
	writes = append(writes, changes...)
	if len(writes) > 0 {
		if err := b.store(writes...); err != nil {
			return err
		}
	}
	for _, f := range onSuccess {
		f()
	}
	b.saved = number
	return nil
}

// change stores changes to resources and then, under mu, applies them.
func (b *Broker) change(apply func(), writes ...write) error {
	if err := b.checkpoint(writes); err != nil {
		return err
	}
	b.announce(apply)
	return nil
}

func (b *Broker) announce(apply func()) {
	b.mu.Lock()
	apply()
	b.mu.Unlock()
	b.changes.Send()
	b.dirty.Send() // it may have freed segments
}

// unsaved takes the lock. It returns what has changed since the last
// checkpoint, and a function to call once that is stored.
func (s *Subscription) unsaved() (writes []write, markSaved func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edits, idle, trouble := s.backlog.edits, s.idle(), s.troubleSince.Load()
	if edits.progress != s.savedEdits.progress || idle != s.savedIdle || trouble != s.savedTrouble {
		writes = append(writes, s.progressWrite())
	}
	if edits.intents != s.savedEdits.intents {
		writes = append(writes, s.intentsWrite())
	}
	failuresSavedAt := s.failuresSavedAt
	switch wait := time.Duration(len(s.backlog.failures)/failuresPerDelay) * checkpointDelay; {
	case edits.failures == s.savedEdits.failures:
	case s.ended == nil && time.Since(failuresSavedAt) < wait:
		edits.failures = s.savedEdits.failures
		s.broker.dirty.Send()
	default:
		writes, failuresSavedAt = append(writes, s.failuresWrite()), time.Now()
	}
	if len(writes) == 0 {
		return nil, nil
	}
	return writes, func() {
		s.savedEdits, s.savedIdle, s.savedTrouble, s.failuresSavedAt = edits, idle, trouble, failuresSavedAt
	}
}
