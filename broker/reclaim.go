package broker

import (
	"math"
	"slices"
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
)

// segmentBytes keeps segments small enough that a capped folder frees space in steps.
func segmentBytes(maxBytes int64) int64 {
	if maxBytes == 0 {
		return seglog.DefaultSegmentBytes
	}
	return min(max(maxBytes/8, 4096), seglog.DefaultSegmentBytes)
}

// fittingSegmentBytes treats a small volume like a cap.
func (b *Broker) fittingSegmentBytes() int64 {
	space, err := b.opts.FS.Space(b.dir)
	if err != nil { // keepReserve reports it
		return b.opts.SegmentBytes
	}
	return min(b.opts.SegmentBytes, segmentBytes(space.Total))
}

// Bytes is the size of all logs.
func (b *Broker) Bytes() int64 { return b.bytes.Load() }

// TopicBytes returns the size of each topic's log.
func (b *Broker) TopicBytes() map[string]int64 {
	b.mu.RLock()
	defer b.mu.RUnlock()
	sizes := map[string]int64{}
	for name, t := range b.topics {
		sizes[name] = t.log.Bytes()
	}
	return sizes
}

func (b *Broker) atMaxBytes() bool { return b.opts.MaxBytes > 0 && b.bytes.Load() >= b.opts.MaxBytes }

// recount brings t's share of the broker's size up to date.
func (b *Broker) recount(t *topic) {
	t.counting.Lock()
	defer t.counting.Unlock()
	size := t.log.Bytes() + t.leaving.Load()
	b.bytes.Add(size - t.counted)
	t.counted = size
}

// usualSearch is how many needed segments a checkpoint looks past. The rest wait for the next sweep.
const usualSearch = 64

// retire drops from t's log the segments that nothing can read again.
func (b *Broker) retire(t *topic, now time.Time) {
	if t.log.Bytes() == 0 {
		return
	}
	kept, err := t.keptFrom(now)
	if err != nil {
		b.opts.Log.Error("cannot reclaim disk", "topic", t.name(), "error", err)
		return
	}
	needed := func(span seglog.Span) bool {
		if span.End > kept {
			return true
		}
		for _, s := range t.subscriptions() {
			if s.needs(span) {
				return true
			}
		}
		return slices.ContainsFunc(t.snapshots, func(n *snapshot) bool { return n.unacked.next(span.First) < span.End })
	}
	full := b.atMaxBytes() || b.diskFull.Load()
	if active := t.log.Active(); (t.quiet || full) && active.End > active.First && !needed(active) {
		if err := t.log.Seal(); err != nil {
			b.opts.Log.Error("cannot reclaim disk", "topic", t.name(), "error", err)
		}
	}
	maxKept := usualSearch
	if t.swept || full {
		maxKept = math.MaxInt
	}
	t.swept, t.quiet = false, false
	for _, segment := range t.log.Retire(needed, maxKept) {
		t.listing.noteRetired(segment)
		t.retired = append(t.retired, segment)
		t.leaving.Add(segment.Bytes)
	}
}

// keptFrom is the first message that retention keeps even if it is acked.
func (t *topic) keptFrom(now time.Time) (uint64, error) {
	longest := t.settings.Load().GetMessageRetentionDuration().AsDuration()
	for _, s := range t.subscriptions() {
		if settings := s.Settings(); settings.GetRetainAckedMessages() && !settings.GetDetached() {
			longest = max(longest, settings.GetMessageRetentionDuration().AsDuration())
		}
	}
	if longest == 0 {
		return t.log.End(), nil
	}
	return t.log.SeqAt(now.Add(-longest))
}

func (s *Subscription) needs(span seglog.Span) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.Settings().GetDetached() && s.backlog.next(span.First) < span.End
}

// removeRetired leaves the segments that a backup has yet to copy.
func (b *Broker) removeRetired(t *topic) {
	var free, pinned []seglog.Segment
	var pinnedBytes int64
	for _, s := range t.retired {
		if t.pins[s.First] > 0 {
			pinned, pinnedBytes = append(pinned, s), pinnedBytes+s.Bytes
		} else {
			free = append(free, s)
		}
	}
	if len(free) == 0 {
		return
	}
	if err := t.log.Remove(free); err != nil {
		b.opts.Log.Error("cannot reclaim disk", "topic", t.name(), "error", err)
		return
	}
	t.retired = pinned
	t.leaving.Store(pinnedBytes)
	b.recount(t)
}
