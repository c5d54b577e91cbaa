// Package seglog stores one topic's messages in an append-only log of
// checksummed segment files.
//
// Records have contiguous sequence numbers and publish times that never go
// backwards. Readers see only what is synced. The log keeps no list of its own
// files: its owner stores a [Manifest] together with its other state.
package seglog

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidepost/sidepost/internal/disk"
)

// DefaultSegmentBytes is the default of [Options.SegmentBytes].
const DefaultSegmentBytes = 16 << 20

var (
	// ErrGone means that no retained segment holds a sequence number.
	ErrGone = errors.New("record is not in the log")
	// ErrClosed is returned by a log that was closed.
	ErrClosed = errors.New("log is closed")
)

// Damage says that data which was synced is no longer as it was written.
type Damage struct {
	File   string
	Offset int64
	Reason string
}

const (
	reasonMissing   = "the file is missing"
	reasonCutShort  = "the file was cut short"
	reasonBadHeader = "its header is not valid"
	reasonBadRecord = "a record fails its checksum"
)

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %s; restore it from a backup, or run `sidepost repair` to keep what is intact",
		d.File, d.Offset, d.Reason)
}

// Options adjust a log. The zero value is ready.
type Options struct {
	// FS defaults to [disk.OS].
	FS disk.FS
	// SegmentBytes is the size at which a segment is sealed. A commit is never
	// split, so the last one passes it.
	SegmentBytes int64
	// OnAppend is called after each commit becomes visible and before its
	// Appends return, with no lock held. Calls may overlap.
	OnAppend func()
	// Logger is told of a torn write that [Open] cuts off.
	Logger *slog.Logger
}

// A Log is safe for concurrent use. It starts no goroutine.
//
// Lock order: turn or segment.loading, then queue or mu. No I/O but closing a
// file happens under queue or mu.
type Log struct {
	dir string
	Options

	end   atomic.Uint64 // changes under both turn and mu
	bytes atomic.Int64

	queue   sync.Mutex
	filling *commit // the commit that an Append may still join

	turn   chan struct{} // a first-come lock, held to change files
	active *segment      // takes the next commit; in segments once it has a record
	dirty  bool          // active's file may hold a failed commit past its end

	mu       sync.Mutex
	segments []*segment
	recent   []*segment // the sealed segments that are open, least recently used first
	newest   time.Time  // changes under both turn and mu
	closed   bool       // changes under both turn and mu
}

// A segment's fields are guarded by Log.mu. The holder of the turn may read
// those of the active segment without it.
type segment struct {
	Segment
	file  *file // nil unless active or recent
	index index // set together with file

	loading sync.Mutex // makes readers share one scan
}

func (l *Log) path(first uint64) string { return filepath.Join(l.dir, fileName(first)) }

func (l *Log) takeTurn() { l.turn <- struct{}{} }
func (l *Log) endTurn()  { <-l.turn }

// End is the sequence number after that of the last synced record.
func (l *Log) End() uint64 { return l.end.Load() }

// Bytes is the size of the retained segments.
func (l *Log) Bytes() int64 { return l.bytes.Load() }

// Manifest describes what is synced and retained now.
func (l *Log) Manifest() Manifest { return l.Tail(0) }

// Tail is the manifest without the segments that begin before first.
func (l *Log) Tail(first uint64) Manifest {
	l.mu.Lock()
	defer l.mu.Unlock()
	segments := l.segments[sort.Search(len(l.segments), func(i int) bool { return l.segments[i].First >= first }):]
	m := Manifest{End: l.End(), Newest: l.newest, Segments: make([]Segment, len(segments))}
	for i, s := range segments {
		m.Segments[i] = s.Segment
	}
	return m
}

// Spans returns the retained ranges in order. Neighbouring segments make one range.
func (l *Log) Spans() []Span {
	l.mu.Lock()
	defer l.mu.Unlock()
	var spans []Span
	for _, s := range l.segments {
		if last := len(spans) - 1; last >= 0 && spans[last].End == s.First {
			spans[last].End = s.End
		} else {
			spans = append(spans, s.Span())
		}
	}
	return spans
}

// Active is the range of the segment that is not sealed yet. Without one, it
// is the empty range at End.
func (l *Log) Active() Span {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.segments) - 1; last >= 0 && !l.segments[last].Sealed {
		return l.segments[last].Span()
	}
	return Span{l.End(), l.End()}
}

// Retire drops the sealed segments that are not needed from the log and its
// manifest. Their files stay: store the new manifest, then [Log.Remove] them.
// It begins with the oldest, and gives up once it has kept maxKept.
// No lock is held while needed runs, and calls must not overlap.
func (l *Log) Retire(needed func(Span) bool, maxKept int) (retired []Segment) {
	l.mu.Lock()
	sealed := l.segments // only Retire moves them, and a sealed one's span never changes
	if last := len(sealed) - 1; last >= 0 && !sealed[last].Sealed {
		sealed = sealed[:last]
	}
	l.mu.Unlock()

	var kept, unneeded []*segment
	for _, s := range sealed {
		if len(kept) == maxKept {
			break
		}
		if needed(s.Span()) {
			kept = append(kept, s)
		} else {
			unneeded = append(unneeded, s)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range unneeded {
		retired = append(retired, s.Segment)
		l.bytes.Add(-s.Bytes)
		s.unload()
	}
	l.recent = slices.DeleteFunc(l.recent, func(s *segment) bool { return s.file == nil })
	l.segments = l.segments[len(unneeded):]
	copy(l.segments, kept)
	return retired
}

// Remove deletes the files of retired segments. It may be repeated, and [Open]
// deletes any that a crash leaves behind.
func (l *Log) Remove(segs []Segment) error {
	var errs []error
	for _, s := range segs {
		errs = append(errs, l.FS.Remove(l.path(s.First)))
	}
	return errors.Join(errs...)
}

// Close waits for the commit being written and closes the files. Later appends
// and reads fail with [ErrClosed]; Manifest still works.
func (l *Log) Close() error {
	l.takeTurn()
	defer l.endTurn()
	err := l.rollBack()

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.recent {
		s.unload()
	}
	if l.active != nil {
		l.active.unload()
	}
	l.closed, l.active, l.dirty, l.recent = true, nil, false, nil
	return err
}
