package seglog

import (
	"slices"
	"sort"
)

const (
	// blockBytes bounds the distance between marks, unless one record is larger.
	blockBytes = 8 << 10
	// maxRecent is how many sealed segments stay open and indexed, at about
	// 50 KiB each. It leaves room for subscriptions at different places.
	maxRecent = 16
)

// A mark locates the record that starts a block.
type mark struct {
	seq    uint64
	offset int64
	millis int64
}

// An index is a segment's marks in order. It is only ever appended to.
type index []mark

// add notes the record at offset, if it would overfill the last block.
func (x index) add(h header, offset int64) index {
	if len(x) > 0 && offset+h.size-x[len(x)-1].offset <= blockBytes {
		return x
	}
	return append(x, mark{h.seq, offset, h.millis})
}

// block returns the position of the last mark at or before seq.
func (x index) block(seq uint64) int {
	return sort.Search(len(x), func(i int) bool { return x[i].seq > seq }) - 1
}

// buildIndex scans the headers of a sealed segment. A mark follows any damage,
// so only the records that are themselves damaged cannot be read.
func buildIndex(f *file, s Segment) (index, error) {
	scan := scanner{file: f, size: s.Bytes}
	x := index{{s.First, fileHeaderSize, s.Oldest.UnixMilli()}}
	for seq, offset := s.First, int64(fileHeaderSize); ; {
		h, at, ok := scan.find(offset, seq)
		if !ok || h.seq >= s.End {
			return x, scan.err
		}
		if at != offset {
			x = append(x, mark{h.seq, at, h.millis})
		} else if seq != s.First {
			x = x.add(h, at)
		}
		seq, offset, scan.sparse = h.seq+1, at+h.size, h.size > 2*blockBytes
	}
}

// A view is a segment as it was at one moment. Its holder releases the file.
type view struct {
	Segment
	file  *file
	index index
}

// boundary returns where block i starts, or the segment's end after the last.
func (v *view) boundary(i int) mark {
	if i < len(v.index) {
		return v.index[i]
	}
	return mark{seq: v.End, offset: v.Bytes}
}

// view returns the segment that holds seq, opening and indexing it if need be.
func (l *Log) view(seq uint64) (view, error) {
	s, v, err := l.lookUp(seq, nil)
	if err != nil || v.file != nil {
		return v, err
	}

	s.loading.Lock()
	defer s.loading.Unlock()
	_, v, err = l.lookUp(seq, nil)
	if err != nil || v.file != nil {
		return v, err
	}
	f, loadErr := l.openFile(v.First)
	if loadErr == nil {
		defer f.release()
		v.index, loadErr = buildIndex(f, v.Segment)
		if loadErr == nil {
			v.file = f
		}
	}
	// A segment retired meanwhile is gone, whatever became of its file.
	if _, v, err = l.lookUp(seq, &v); err != nil {
		return v, err
	}
	return v, loadErr
}

// lookUp finds the segment that holds seq, and gives it what was loaded, if
// anything. The view has no file if the segment is not open.
func (l *Log) lookUp(seq uint64, loaded *view) (*segment, view, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, view{}, ErrClosed
	}
	i := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].End > seq })
	if i == len(l.segments) || seq < l.segments[i].First {
		return nil, view{}, ErrGone
	}
	s := l.segments[i]
	if loaded != nil && loaded.file != nil {
		s.file, s.index = loaded.file, loaded.index
		s.file.users.Add(1)
	}
	if s.file != nil {
		s.file.users.Add(1)
		if s.Sealed {
			l.touch(s)
		}
	}
	return s, view{s.Segment, s.file, s.index}, nil
}

// touch makes an open, sealed segment the last to be closed. It needs mu.
func (l *Log) touch(s *segment) {
	if i := slices.Index(l.recent, s); i >= 0 {
		l.recent = slices.Delete(l.recent, i, i+1)
	} else if len(l.recent) == maxRecent {
		l.recent[0].unload()
		l.recent = slices.Delete(l.recent, 0, 1)
	}
	l.recent = append(l.recent, s)
}

// unload gives up the segment's file and index. It needs Log.mu.
func (s *segment) unload() {
	if s.file != nil {
		s.file.release()
		s.file, s.index = nil, nil
	}
}
