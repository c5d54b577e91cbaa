// Package recycle reuses the memory that payloads pass through. Left to the
// collector, it would cost more than everything else that a large message does.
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

// A Buffer is memory that goes back to the pool when its last user releases it.
type Buffer struct {
	bytes *[]byte
	users atomic.Int32
}

// New returns a buffer of this length, with the caller as its one user.
func New(length int) *Buffer {
	b := &Buffer{bytes: Pool{}.Get(length)}
	b.users.Store(1)
	return b
}

// Bytes is valid until the last release.
func (b *Buffer) Bytes() []byte { return *b.bytes }

// Share adds a user, and returns b. The caller must be one already.
func (b *Buffer) Share() *Buffer {
	b.users.Add(1)
	return b
}

// Release ends one user's claim. It does nothing to a nil Buffer.
func (b *Buffer) Release() {
	if b != nil && b.users.Add(-1) == 0 {
		Pool{}.Put(b.bytes)
	}
}
