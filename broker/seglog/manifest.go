package seglog

import (
	"encoding/binary"
	"errors"
	"time"
)

// A Span is the sequence numbers from First up to, but without, End.
type Span struct{ First, End uint64 }

// A Segment describes the synced part of one file. It has at least one record.
type Segment struct {
	First, End     uint64
	Bytes          int64
	Oldest, Newest time.Time // publish times of its first and last records
	Sealed         bool      // it will never grow
}

// Span is the range of the segment's records.
func (s Segment) Span() Span { return Span{s.First, s.End} }

// FileName is that of the segment in its log's folder.
func (s Segment) FileName() string { return fileName(s.First) }

// A Manifest is what a log held at some moment. The log's owner stores it and
// gives it to [Open], which takes it as the least that must be there. That of
// a new log has only End, its first sequence number.
type Manifest struct {
	End      uint64    // the next sequence number
	Newest   time.Time // the last publish time, which outlives its segment
	Segments []Segment // in order, with gaps where some were retired
}

const manifestVersion = 1

var errBadManifest = errors.New("the list of a topic's segments is damaged; run `sidepost repair`")

// Encode returns m as varints, most of them differences from the one before.
func (m Manifest) Encode() []byte {
	b := make([]byte, 0, 24*(1+len(m.Segments)))
	put := func(values ...int64) {
		for _, v := range values {
			b = binary.AppendVarint(b, v)
		}
	}
	put(manifestVersion, int64(m.End), m.Newest.UnixMilli())
	var end uint64
	var millis int64
	for _, s := range m.Segments {
		var sealed int64
		if s.Sealed {
			sealed = 1
		}
		oldest, newest := s.Oldest.UnixMilli(), s.Newest.UnixMilli()
		put(int64(s.First-end), int64(s.End-s.First), s.Bytes, oldest-millis, newest-oldest, sealed)
		end, millis = s.End, newest
	}
	return b
}

// Decode sets m from what Encode returned.
func (m *Manifest) Decode(b []byte) error {
	ok := true
	next := func() int64 {
		v, n := binary.Varint(b)
		ok = ok && n > 0
		b = b[max(n, 0):]
		return v
	}
	version := next()
	*m = Manifest{End: uint64(next()), Newest: timeOf(next())}
	var end uint64
	var millis int64
	for ok && len(b) > 0 {
		gap, count, bytes, pause, duration, sealed := next(), next(), next(), next(), next(), next()
		first, oldest := end+uint64(gap), millis+pause
		end, millis = first+uint64(count), oldest+duration
		ok = ok && gap >= 0 && count > 0 && end <= m.End && bytes > fileHeaderSize
		m.Segments = append(m.Segments, Segment{first, end, bytes, timeOf(oldest), timeOf(millis), sealed != 0})
	}
	if !ok || version != manifestVersion {
		return errBadManifest
	}
	return nil
}

func timeOf(millis int64) time.Time { return time.UnixMilli(millis).UTC() }
