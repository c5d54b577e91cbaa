package seglog

import (
	"hash/crc32"
	"slices"
)

// A salvage is a segment file built from the intact records of another. Empty
// records, which are never delivered, stand for those lost between them.
type salvage struct {
	Segment
	content []byte
	seed    uint32
	losses  []Loss
}

func salvageFile(path string, content []byte, want Segment) *salvage {
	s := &salvage{First: want.First, End: want.First, Bytes: fileHeaderSize, Sealed: true}
	lose := func(offset int64, reason string, end uint64, andMore bool) {
		s.losses = append(s.losses, Loss{Damage{path, offset, reason}, Span{s.End, max(s.End, end)}, andMore})
	}
	size := int64(len(content))
	var ok bool
	s.seed, ok = parseFileHeader(content, want.First)
	if !ok {
		s.seed = recoverSeed(content, want.First)
		lose(0, reasonBadHeader, 0, false)
	}
	s.content = slices.Grow(fileHeader(want.First, s.seed), len(content))

	scan := scanner{file: &file{seed: s.seed}, size: size, window: content}
	offset := min(fileHeaderSize, size) // the end of the last intact record
	for from := offset; ; {
		h, at, ok := scan.find(from, s.End)
		if !ok || want.Sealed && h.seq >= want.End {
			break
		}
		body, intact := h.body(content[at:])
		from = at + 1
		if !intact {
			continue
		}
		if at != offset || h.seq != s.End {
			lose(offset, reasonBadRecord, h.seq, false)
		}
		for s.End < h.seq {
			s.append(nil, h.millis)
		}
		s.append(body, h.millis)
		offset, from = at+h.size, at+h.size
	}

	switch {
	case size < want.Bytes && (s.End < want.End || offset < size):
		lose(offset, reasonCutShort, want.End, !want.Sealed)
	case s.End < want.End || offset < size:
		lose(offset, reasonBadRecord, want.End, !want.Sealed)
	case size < want.Bytes:
		lose(size, "an interrupted repair has rewritten it", 0, false)
	}
	return s
}

// append makes each record a commit of its own, as the whole file is synced.
func (s *salvage) append(body []byte, millis int64) {
	s.content = append(append(s.content, make([]byte, headerSize)...), body...)
	record := s.content[s.Bytes:]
	describeBody(record)
	s.add(stamp(record, s.seed, s.End, millis, true))
}

// recoverSeed works out a file's seed from its records. Whatever has a
// plausible number and an intact body implies one, and most bytes win.
func recoverSeed(content []byte, first uint64) (seed uint32) {
	votes := map[uint32]int64{}
	for at := int64(fileHeaderSize); at+headerSize <= int64(len(content)); at++ {
		b := content[at:]
		h := decodeHeader(b)
		if h.seq-first > uint64(at/headerSize) {
			continue
		}
		if _, intact := h.body(b); intact {
			implied := seedOf(le.Uint32(b), b[4:headerSize])
			votes[implied] += h.size
			if votes[implied] > votes[seed] {
				seed = implied
			}
			at += h.size - 1
		}
	}
	return seed
}

// seedOf runs the checksum backwards, to the seed with which b has sum.
func seedOf(sum uint32, b []byte) uint32 {
	state := ^sum
	for _, c := range slices.Backward(b) {
		for range 8 {
			if state>>31 == 1 {
				state = (state^crc32.Castagnoli)<<1 | 1
			} else {
				state <<= 1
			}
		}
		state ^= uint32(c)
	}
	return ^state
}
