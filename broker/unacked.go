package broker

import "github.com/RoaringBitmap/roaring/v2/roaring64"

// unacked is a set of sequence numbers that grows with its topic: those in set,
// and all from horizon on. A run of any length takes a few bytes.
type unacked struct {
	set     *roaring64.Bitmap
	horizon uint64
}

// extendTo moves the horizon up to end. Membership does not change.
func (u *unacked) extendTo(end uint64) {
	if end > u.horizon {
		u.set.AddRange(u.horizon, end)
		u.horizon = end
	}
}

// next returns the first member at or after seq.
func (u *unacked) next(seq uint64) uint64 {
	if seq >= u.horizon || u.set.Contains(seq) {
		return seq
	}
	members := u.set.Iterator()
	members.AdvanceIfNeeded(seq)
	if members.HasNext() {
		return members.Next()
	}
	return u.horizon
}

// between returns a new set of the members from first up to end.
func (u *unacked) between(first, end uint64) *roaring64.Bitmap {
	members := roaring64.New()
	if lowest := max(first, u.next(0)); lowest < end {
		members.AddRange(lowest, end)
		all := unacked{u.set.Clone(), u.horizon}
		all.extendTo(end)
		members.And(all.set)
	}
	return members
}
