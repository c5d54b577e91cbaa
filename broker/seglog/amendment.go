package seglog

import (
	"slices"
)

// An Amendment is what has changed since a manifest was stored. Storing it in
// place of a new manifest costs the same however many segments there are.
type Amendment struct {
	// Retired has the first sequence number of each listed segment that is gone.
	Retired []uint64
	// Tail is the log from the manifest's [Manifest.SealedEnd] on.
	Tail Manifest
}

// SealedEnd is where the part of the log begins that may still grow.
func (m Manifest) SealedEnd() uint64 {
	if last := len(m.Segments) - 1; last >= 0 && !m.Segments[last].Sealed {
		return m.Segments[last].First
	}
	return m.End
}

// Amend brings m up to date with what [Amendment.Encode] returned. Nil changes nothing.
func (m *Manifest) Amend(b []byte) error {
	if b == nil {
		return nil
	}
	if len(b) < 8 || le.Uint64(b) >= uint64(len(b)/8) {
		return errBadManifest
	}
	retired := map[uint64]bool{}
	for range le.Uint64(b) {
		b = b[8:]
		retired[le.Uint64(b)] = true
	}
	var tail Manifest
	if err := tail.Decode(b[8:]); err != nil {
		return err
	}
	kept := slices.DeleteFunc(m.Segments, func(s Segment) bool { return !s.Sealed || retired[s.First] })
	*m = Manifest{tail.End, tail.Newest, append(kept, tail.Segments...)}
	return nil
}

// Encode returns the count of the retired and their numbers, in eight bytes each, and then the tail.
func (a Amendment) Encode() []byte {
	b := le.AppendUint64(nil, uint64(len(a.Retired)))
	for _, first := range a.Retired {
		b = le.AppendUint64(b, first)
	}
	return append(b, a.Tail.Encode()...)
}
