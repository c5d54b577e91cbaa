package broker

import (
	"encoding/binary"
	"iter"
)

// A keyQueue is the unacked messages of one ordering key that the subscription
// has read so far. A prefix of them is out on lease, all with one holder.
//
//	before   head ... (out) ... | ... (waiting) ... last
//
// It keeps only the gaps between sequence numbers, a byte or two per message.
type keyQueue struct {
	name   string
	gaps   []byte // uvarints
	before uint64 // the sequence number that the first gap counts from
	last   uint64

	out      int    // messages on lease
	outBytes int    // the length of their part of gaps
	lastOut  uint64 // the last leased sequence number; equal to before if there is none
	index    uint64 // the ticket index of the head
	holder   uint64 // zero after a hand-back: nothing more is leased until every lease has ended

	listed bool // it is among the backlog's ready keys
	holds  int  // backoffs and dead letters in progress; nothing is leased while there are any
}

func (k *keyQueue) push(seq uint64) {
	k.gaps = binary.AppendUvarint(k.gaps, seq-k.last)
	k.last = seq
}

func (k *keyQueue) hasWaiting() bool { return k.outBytes < len(k.gaps) }

// nextWaiting is the message that lease would take.
func (k *keyQueue) nextWaiting() uint64 {
	gap, _ := binary.Uvarint(k.gaps[k.outBytes:])
	return k.lastOut + gap
}

// lease moves the next waiting message out, and returns its ticket index.
func (k *keyQueue) lease() uint64 {
	gap, n := binary.Uvarint(k.gaps[k.outBytes:])
	k.lastOut += gap
	k.outBytes += n
	k.out++
	return k.index + uint64(k.out-1)
}

// head is the oldest message. The queue must not be empty.
func (k *keyQueue) head() uint64 {
	gap, _ := binary.Uvarint(k.gaps)
	return k.before + gap
}

// pop forgets the head, which is out.
func (k *keyQueue) pop() {
	gap, n := binary.Uvarint(k.gaps)
	k.gaps, k.before = k.gaps[n:], k.before+gap
	k.outBytes -= n
	k.out--
	k.index++
}

// leased yields the ticket index and sequence number of each message that is out.
func (k *keyQueue) leased() iter.Seq2[uint64, uint64] {
	return func(yield func(uint64, uint64) bool) {
		seq, index := k.before, k.index
		for gaps := k.gaps[:k.outBytes]; len(gaps) > 0; index++ {
			gap, n := binary.Uvarint(gaps)
			gaps, seq = gaps[n:], seq+gap
			if !yield(index, seq) {
				return
			}
		}
	}
}

// rewind makes the leased messages from the given ticket index on wait again.
func (k *keyQueue) rewind(index uint64) {
	keep := int(max(index, k.index) - k.index)
	k.out, k.outBytes, k.lastOut, k.holder = 0, 0, k.before, 0
	for range keep {
		k.lease()
	}
}

// covers reports whether any of count tickets from index is for a message that is out.
func (k *keyQueue) covers(index uint64, count int) bool {
	return k.out > 0 && index < k.index+uint64(k.out) && index+uint64(count) > k.index
}
