package seglog

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync/atomic"

	"github.com/sidepost/sidepost/internal/disk"
)

// A file is an open segment file. It closes when its last user releases it.
type file struct {
	disk.File
	path  string
	seed  uint32
	users atomic.Int32
}

func newFile(f disk.File, path string, seed uint32) *file {
	opened := &file{File: f, path: path, seed: seed}
	opened.users.Store(1)
	return opened
}

// openFile opens an existing segment and checks its header.
func (l *Log) openFile(first uint64) (*file, error) {
	path := l.path(first)
	opened, err := l.FS.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missing(path)
	} else if err != nil {
		return nil, err
	}
	f := newFile(opened, path, 0)
	b, err := f.read(nil, 0, fileHeaderSize)
	if err == nil {
		var ok bool
		f.seed, ok = parseFileHeader(b, first)
		if ok {
			return f, nil
		}
		if err = checkVersion(path, b); err == nil {
			err = &Damage{path, 0, reasonBadHeader}
		}
	}
	f.release()
	return nil, err
}

func missing(path string) error              { return &Damage{path, 0, reasonMissing} }
func cutShort(path string, size int64) error { return &Damage{path, size, reasonCutShort} }

func (f *file) release() {
	if f.users.Add(-1) == 0 {
		_ = f.Close() // whatever matters was synced
	}
}

// read returns the bytes from start to end, in buf if they fit.
func (f *file) read(buf []byte, start, end int64) ([]byte, error) {
	buf = slices.Grow(buf[:0], int(end-start))[:end-start]
	n, err := f.ReadAt(buf, start)
	switch {
	case n == len(buf):
		return buf, nil
	case errors.Is(err, io.EOF):
		return buf[:n], cutShort(f.path, start+int64(n))
	default:
		return buf[:n], err
	}
}

// cut durably ends the file at size.
func (f *file) cut(size int64) error {
	if err := f.Truncate(size); err != nil {
		return err
	}
	return f.Sync()
}

// A scanner walks forwards through the first size bytes of a file. After a
// failed read it finds nothing, and err says why.
type scanner struct {
	file *file
	size int64
	err  error

	sparse bool // the last record was large, so a read should not fetch the next one whole
	window []byte
	start  int64 // of window in the file
}

// peek returns n or more bytes from offset on, or nil if there are fewer.
func (s *scanner) peek(offset, n int64) []byte {
	if s.err != nil || offset+n > s.size {
		return nil
	}
	if offset+n > s.start+int64(len(s.window)) {
		ahead := int64(windowBytes)
		if s.sparse {
			ahead = blockBytes / 2
		}
		s.start = offset
		s.window, s.err = s.file.read(s.window, offset, min(offset+max(n, ahead), s.size))
		if s.err != nil {
			return nil
		}
	}
	return s.window[offset-s.start:]
}

// record reports whether the whole of record seq is intact at offset.
func (s *scanner) record(offset int64, seq uint64) (header, bool) {
	h, ok := parseHeader(s.peek(offset, headerSize), s.file.seed)
	if !ok || h.seq != seq {
		return h, false
	}
	_, ok = h.body(s.peek(offset, h.size))
	return h, ok
}

// find returns the first intact header, from offset on, that is numbered seq
// or later. It steps over damage a byte at a time.
func (s *scanner) find(offset int64, seq uint64) (h header, at int64, ok bool) {
	for at = offset; ; at++ {
		b := s.peek(at, headerSize)
		if b == nil {
			return header{}, 0, false
		}
		// The range rules out checksums that match by chance.
		h, ok = parseHeader(b, s.file.seed)
		if ok && h.seq >= seq && h.seq-seq <= uint64(s.size/headerSize) {
			return h, at, true
		}
	}
}
