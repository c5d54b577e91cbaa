package seglog

import (
	"reflect"
	"testing"
)

func TestStoredAmendmentKeepsItsMeaning(t *testing.T) {
	const stored = "\x01\x00\x00\x00\x00\x00\x00\x00" + "\x01\x00\x00\x00\x00\x00\x00\x00" + "\x02\x0a\x00" + "\x06\x04\x64\x00\x00\x00"
	segment := func(first, end uint64, sealed bool) Segment {
		return Segment{first, end, 50, timeOf(0), timeOf(0), sealed}
	}
	tail := Manifest{5, timeOf(0), []Segment{segment(3, 5, false)}}
	if got := (Amendment{Retired: []uint64{1}, Tail: tail}).Encode(); string(got) != stored {
		t.Errorf("it is written as %q", got)
	}
	m := Manifest{4, timeOf(0), []Segment{segment(1, 2, true), segment(2, 3, true), segment(3, 4, false)}}
	want := Manifest{5, timeOf(0), []Segment{segment(2, 3, true), segment(3, 5, false)}}
	if err := m.Amend([]byte(stored)); err != nil || !reflect.DeepEqual(m, want) {
		t.Errorf("got %v, %v", m, err)
	}
	for _, cut := range []int{0, 7, 15, 16, len(stored) - 1} {
		if m.Amend([]byte(stored)[:cut]) == nil {
			t.Errorf("its first %d bytes pass", cut)
		}
	}
}
