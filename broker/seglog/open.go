package seglog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"

	"github.com/sidepost/sidepost/internal/disk"
)

// Open recovers the log in dir, whose parent folder must exist. The first
// Append makes dir itself.
//
// m may be stale. Open keeps whatever was written after it, less a last commit
// that a crash tore, and deletes the segments below m.End that m does not
// list. If synced data is missing or corrupt it returns a [*Damage] and changes
// nothing; in segments that m says are sealed, only Read finds corruption.
func Open(dir string, m Manifest, o Options) (*Log, error) {
	l := &Log{dir: filepath.Clean(dir), Options: o.withDefaults(), turn: make(chan struct{}, 1), newest: m.Newest}
	l.end.Store(m.End)
	if err := l.recover(m); err != nil {
		return nil, errors.Join(fmt.Errorf("open log: %w", err), l.Close())
	}
	return l, nil
}

func (o Options) withDefaults() Options {
	o.FS = cmp.Or(o.FS, disk.OS)
	o.SegmentBytes = cmp.Or(o.SegmentBytes, DefaultSegmentBytes)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	return o
}

// A suspect is a file that may have grown since the manifest was taken.
type suspect struct {
	synced Span // what the manifest vouches for
	size   int64
}

// recover needs no lock, since the log is not shared yet.
func (l *Log) recover(m Manifest) error {
	entries, err := l.FS.List(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	unlisted := make(map[string]int64, len(entries))
	for _, e := range entries {
		unlisted[e.Name] = e.Size
	}

	var suspects []suspect
	for _, s := range m.Segments {
		size, found := unlisted[fileName(s.First)]
		delete(unlisted, fileName(s.First))
		switch {
		case !found:
			return missing(l.path(s.First))
		case size < s.Bytes:
			return cutShort(l.path(s.First), size)
		case s.Sealed:
			l.adopt(&segment{Segment: s})
		default:
			suspects = append(suspects, suspect{s.Span(), size})
		}
	}
	var leftovers []Segment
	for _, e := range entries {
		first, ours := parseFileName(e.Name)
		if _, found := unlisted[e.Name]; !ours || !found {
			continue
		}
		if first < m.End || e.Size <= fileHeaderSize { // retired, or never used
			leftovers = append(leftovers, Segment{First: first})
		} else {
			suspects = append(suspects, suspect{Span{first, first}, e.Size})
		}
	}

	for i, s := range suspects {
		if s.synced.End != l.End() {
			return missing(l.path(l.End()))
		}
		if err := l.replay(s, i == len(suspects)-1); err != nil {
			return err
		}
	}
	if len(suspects) > 0 {
		if err := l.FS.SyncDir(l.dir); err != nil {
			return err
		}
	}
	return l.Remove(leftovers)
}

// replay scans a file and adopts its records. They may have reached only the
// page cache before the process died, so it syncs them before readers see them.
func (l *Log) replay(found suspect, last bool) error {
	first := found.synced.First
	f, err := l.openFile(first)
	if err != nil {
		return err
	}
	s := &segment{First: first, End: first, Bytes: fileHeaderSize, file: f}
	l.active = s // for Close to release

	scan := scanner{file: f, size: found.size}
	for {
		h, ok := scan.record(s.Bytes, s.End)
		if !ok {
			break
		}
		s.index = s.index.add(h, s.Bytes)
		s.add(h)
	}
	// A file is complete before the next is made, so only the last can be torn.
	damaged := s.End < found.synced.End || s.Bytes < found.size && (!last || scan.commitFollows(s.Bytes, s.End))
	if scan.err != nil {
		return scan.err
	}
	if damaged {
		return badRecord(f.path, s.Bytes, s.End)
	}
	if s.Bytes < found.size {
		l.Logger.Warn("cutting off the end of a log, as a write that a crash left unfinished", "file", f.path, "offset", s.Bytes, "bytes", found.size-s.Bytes)
	}
	if err := f.cut(s.Bytes); err != nil {
		return err
	}

	if s.First < s.End {
		l.adopt(s)
		l.end.Store(s.End)
		if !last || s.Bytes >= l.SegmentBytes {
			l.sealActive()
		}
	}
	return nil
}

func (l *Log) adopt(s *segment) {
	l.segments = append(l.segments, s)
	l.bytes.Add(s.Bytes)
	if s.Newest.After(l.newest) {
		l.newest = s.Newest
	}
}

// commitFollows reports whether a commit starts after the bad record seq at offset.
func (s *scanner) commitFollows(offset int64, seq uint64) bool {
	for {
		h, at, ok := s.find(offset, seq+1)
		if !ok || h.startsCommit {
			return ok
		}
		offset, seq = at+h.size, h.seq
	}
}
