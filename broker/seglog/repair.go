package seglog

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sidepost/sidepost/internal/disk"
)

// A Loss is a fault that [Repair] found, and the records that it cost.
type Loss struct {
	Damage
	Lost    Span // may be empty
	AndMore bool // records from Lost.End on may have been there too
}

// A Repairer hears of each fault, and keeps each damaged file, before it is changed.
type Repairer interface {
	Report(Loss)
	SetAside(path string, content []byte) error
}

// Repair verifies the closed log in dir, and rewrites each damaged file with
// what can be read of it. m is the zero Manifest if the stored one is lost.
//
// It returns what the log holds now, which may have new gaps. If changed is
// set, the owner must store that and forget the records in the gaps. Until
// then Repair can be repeated.
func Repair(dir string, m Manifest, r Repairer) (repaired Manifest, changed bool, err error) {
	segments, err := expectedSegments(dir, m)
	if err != nil {
		return m, false, err
	}
	repaired, changed = Manifest{End: m.End, Newest: m.Newest}, m.End == 0
	endKnown := true
	for _, want := range segments {
		if m.End > 0 && want.First > repaired.End {
			r.Report(Loss{Damage: Damage{filepath.Join(dir, fileName(repaired.End)), 0, reasonMissing}, Lost: Span{repaired.End, want.First}})
			changed = true
		}
		s, damaged, err := repairSegment(filepath.Join(dir, fileName(want.First)), want, r)
		if err != nil {
			return m, false, err
		}
		changed, endKnown = changed || damaged, !damaged || want.Sealed
		repaired.End = max(repaired.End, s.End)
		if s.First < s.End {
			repaired.Segments = append(repaired.Segments, s)
		}
		if s.Newest.After(repaired.Newest) {
			repaired.Newest = s.Newest
		}
	}
	if m.End == 0 || !endKnown { // numbers start from the time in µs, and grow more slowly
		repaired.End = max(repaired.End, uint64(time.Now().UnixMicro()))
	}
	return repaired, changed, nil
}

// expectedSegments returns those of m, and an empty one for each later file.
func expectedSegments(dir string, m Manifest) ([]Segment, error) {
	entries, err := disk.OS.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	segments := slices.Clone(m.Segments)
	for _, e := range entries {
		if first, ours := parseFileName(e.Name); ours && first >= m.End && e.Size > fileHeaderSize {
			segments = append(segments, Segment{First: first, End: first})
		}
	}
	return segments, nil
}

// repairSegment returns what the file holds afterwards, as a sealed segment.
func repairSegment(path string, want Segment, r Repairer) (s Segment, damaged bool, err error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		r.Report(Loss{Damage{path, 0, reasonMissing}, want.Span(), !want.Sealed})
		return Segment{}, true, nil
	} else if err != nil {
		return s, false, err
	}
	if err := checkVersion(path, content); err != nil {
		return s, false, err
	}
	found := salvageFile(path, content, want)
	if len(found.losses) == 0 {
		return found.Segment, false, nil
	}
	for _, loss := range found.losses {
		r.Report(loss)
	}
	if err := r.SetAside(path, content); err != nil {
		return s, false, err
	}
	if found.First == found.End {
		return found.Segment, true, os.Remove(path)
	}
	return found.Segment, true, disk.Replace(path, found.content)
}
