// Package recycle reuses the memory that payloads pass through. Left to the
// collector, it would be about a third of what a large message costs.
//
// Memory that is never given back is simply collected.
package recycle

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// smallest is the capacity of the first size class.
const smallest = 256

// classes holds four sizes for each doubling, so at most a fifth of a buffer is unused.
var classes [4 * bits.UintSize]sync.Pool

// classOf returns the least class that holds size bytes, and its capacity.
func classOf(size int) (class, capacity int) {
	last := uint(max(size, smallest) - 1)
	shift := bits.Len(last) - 3
	quarters := int(last >> shift) // from 4 to 7
	return 4*shift + quarters, (quarters + 1) << shift
}

// Pool is a gRPC buffer pool. Unlike gRPC's own it does not clear what it hands
// out, so every byte must be written before it is read.
type Pool struct{}

// Get returns a buffer of this length.
func (Pool) Get(length int) *[]byte {
	class, capacity := classOf(length)
	b, ok := classes[class].Get().(*[]byte)
	if !ok {
		b = new(make([]byte, capacity))
	}
	*b = (*b)[:length]
	return b
}

// Put takes a buffer back. Nothing may use it afterwards.
func (Pool) Put(b *[]byte) {
	if class, capacity := classOf(cap(*b)); capacity == cap(*b) {
		spoil((*b)[:capacity])
		classes[class].Put(b)
	}
}

// Get is [Pool.Get] for a plain slice.
func Get(length int) []byte { return *Pool{}.Get(length) }

// Put is [Pool.Put] for a plain slice, which may be nil or have grown.
func Put(b []byte) { Pool{}.Put(&b) }

// Shared is memory that goes back to the pool when its last user releases it.
type Shared struct {
	bytes []byte
	users atomic.Int32
}

// Share takes over b, with the caller as its one user.
func Share(b []byte) *Shared {
	s := &Shared{bytes: b}
	s.users.Store(1)
	return s
}

// Claim adds a user, and returns s. The caller must be one already.
func (s *Shared) Claim() *Shared {
	s.users.Add(1)
	return s
}

// Release ends one user's claim. It does nothing to nil.
func (s *Shared) Release() {
	if s != nil && s.users.Add(-1) == 0 {
		Put(s.bytes)
	}
}
