package broker

import "github.com/sidepost/sidepost/broker/seglog"

const (
	// A manifest of up to smallManifest segments is stored whole at each checkpoint.
	smallManifest = 8
	// A larger one is amended instead, until the amendment names more than maxAmended.
	maxAmended = 64
)

// A listing is what a topic knows of its stored manifest. The zero value has it stored whole.
type listing struct {
	sealedEnd uint64
	retired   []uint64 // the segments in it that are gone
}

func (l *listing) noteRetired(s seglog.Segment) {
	if s.First < l.sealedEnd {
		l.retired = append(l.retired, s.First)
	}
}

// unsavedManifest returns the writes that describe t's log, and a function to call once they are stored.
func (t *topic) unsavedManifest() (writes []write, markSaved func()) {
	tail := t.log.Tail(t.listing.sealedEnd)
	if t.listing.sealedEnd > 0 && len(t.listing.retired)+len(tail.Segments) <= maxAmended {
		amendment := seglog.Amendment{Retired: t.listing.retired, Tail: tail}
		return []write{{amendmentsBucket, t.id, amendment.Encode()}}, func() { t.savedEnd = tail.End }
	}
	whole := t.log.Manifest()
	t.listing = listing{} // a write that fails may have been stored all the same
	return []write{{manifestsBucket, t.id, whole.Encode()}, {amendmentsBucket, t.id, nil}}, func() {
		t.savedEnd = whole.End
		if len(whole.Segments) > smallManifest {
			t.listing.sealedEnd = whole.SealedEnd()
		}
	}
}
