package seglog

import (
	"errors"
	"fmt"
	"sort"
	"time"

	"github.com/sidepost/sidepost/internal/recycle"
)

// windowBytes is the most that one read fetches, unless one record is larger.
const windowBytes = 256 << 10

// A Record is one stored message.
type Record struct {
	Seq  uint64
	Time time.Time
	// Body is what [message.Message.AppendContent] wrote. It is valid until the
	// reader's next Read or Close.
	Body []byte
}

// A Reader reads records through a window of whole blocks. One goroutine uses
// it, briefly. It holds no lock and no file between calls.
type Reader struct {
	log *Log

	window []byte
	blocks index  // of the window; empty if there is none
	end    uint64 // the first record past the window
	path   string
	seed   uint32

	next   uint64 // the record after the one last read
	offset int64  // where that starts in the file
}

// Reader returns a reader, which the caller closes.
func (l *Log) Reader() *Reader { return &Reader{log: l} }

// Close recycles the window. The reader must not be used again.
func (r *Reader) Close() {
	recycle.Put(r.window)
	*r = Reader{}
}

// Read returns record seq, or [ErrGone], or a [*Damage] if its checksum fails.
// If it must go to the file, it also fetches up to ahead following records.
func (r *Reader) Read(seq uint64, ahead int) (Record, error) {
	if len(r.blocks) == 0 || seq < r.blocks[0].seq || seq >= r.end {
		if err := r.fill(seq, ahead); err != nil {
			return Record{}, err
		}
	}
	if seq != r.next {
		m := r.blocks[r.blocks.block(seq)]
		r.next, r.offset = m.seq, m.offset
	}
	for {
		b := r.window[min(r.offset-r.blocks[0].offset, int64(len(r.window))):]
		h, ok := parseHeader(b, r.seed)
		if ok && h.seq == r.next && h.seq < seq {
			r.next, r.offset = r.next+1, r.offset+h.size
			continue
		}
		var body []byte
		ok = ok && h.seq == seq
		if ok {
			body, ok = h.body(b)
		}
		if !ok {
			return Record{}, badRecord(r.path, r.offset, r.next)
		}
		r.next, r.offset = seq+1, r.offset+h.size
		return Record{seq, timeOf(h.millis), body}, nil
	}
}

func badRecord(path string, offset int64, seq uint64) error {
	return &Damage{path, offset, fmt.Sprintf("record %d fails its checksum", seq)}
}

// fill moves the window to start at the block that holds seq.
func (r *Reader) fill(seq uint64, ahead int) error {
	r.blocks = nil
	v, err := r.log.view(seq)
	if err != nil {
		return err
	}
	defer v.file.release()

	from := v.index.block(seq)
	start, to := v.index[from], from+1
	last := seq + uint64(max(ahead, 0))
	for to < len(v.index) && v.index[to].seq <= last && v.boundary(to+1).offset-start.offset <= windowBytes {
		to++
	}
	end := v.boundary(to)
	if size := int(end.offset - start.offset); size > cap(r.window) {
		recycle.Put(r.window)
		r.window = recycle.Get(size)
	}
	if r.window, err = v.file.read(r.window, start.offset, end.offset); err != nil {
		return err
	}
	r.blocks, r.end, r.path, r.seed = v.index[from:to], end.seq, v.file.path, v.file.seed
	r.next, r.offset = start.seq, start.offset
	return nil
}

// SeqAt returns the first retained record published at or after t, or End if
// there is none. It reads a file only if t falls inside a segment.
func (l *Log) SeqAt(t time.Time) (uint64, error) {
	for {
		seq, exact := l.segmentAt(t)
		if exact {
			return seq, nil
		}
		seq, err := l.searchSegment(seq, t)
		if !errors.Is(err, ErrGone) { // else it was retired meanwhile
			return seq, err
		}
	}
}

// segmentAt returns the start of the first segment that reaches t, and whether
// that is already the answer to SeqAt.
func (l *Log) segmentAt(t time.Time) (seq uint64, exact bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := sort.Search(len(l.segments), func(i int) bool { return !l.segments[i].Newest.Before(t) })
	if i == len(l.segments) {
		return l.End(), true
	}
	return l.segments[i].First, !l.segments[i].Oldest.Before(t)
}

// searchSegment finds t in a segment whose first record is older and last is not.
func (l *Log) searchSegment(first uint64, t time.Time) (uint64, error) {
	v, err := l.view(first)
	if err != nil {
		return 0, err
	}
	v.file.release()
	after := sort.Search(len(v.index), func(i int) bool { return !timeOf(v.index[i].millis).Before(t) })
	end := v.boundary(after).seq

	r := l.Reader()
	defer r.Close()
	for seq := v.index[max(after-1, 0)].seq; seq < end; seq++ {
		if record, err := r.Read(seq, 0); err != nil || !record.Time.Before(t) {
			return record.Seq, err
		}
	}
	return end, nil
}
