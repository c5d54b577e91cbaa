package pubsub

import (
	"cmp"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

const (
	// streamRate is what Google carries on one stream, in bytes a second.
	streamRate = 10e6
	maxBreadth = 16
	// streamMemory is how much of the process's memory allows one stream. It takes about a sixth of that.
	streamMemory = 16 << 20
	// minGrant is the fewest messages that are worth a stream of their own.
	minGrant     = 8
	sampleLength = 250 * time.Millisecond
	// narrowDelay is how long half of the streams must have been enough.
	narrowDelay = 10 * time.Second
)

// breadth is among how many streams the limit is divided. It grows while each
// carries about all that Google lets it, so it stops at what the destination takes.
type breadth struct {
	streams, most int

	sampleStart  time.Time
	bytes        int // received in this sample
	largest      int // message of this sample
	lastNeededAt time.Time
}

func newBreadth(maxMemory int64) breadth {
	return breadth{streams: 1, most: int(min(cmp.Or(maxMemory/streamMemory, maxBreadth), maxBreadth)), sampleStart: time.Now()}
}

// received counts a response, and reports whether it is time to adjust.
func (b *breadth) received(deliveries []proxy.Delivery, bytes int, now time.Time) bool {
	b.bytes += bytes
	for i := range deliveries {
		b.largest = max(b.largest, deliveries[i].Lease.Bytes)
	}
	return now.Sub(b.sampleStart) >= sampleLength
}

// adjust reports whether the number of streams has changed. Spare ones may be open too.
func (b *breadth) adjust(limit proxy.Limits, open int, now time.Time) bool {
	elapsed := now.Sub(b.sampleStart)
	if elapsed < sampleLength {
		return false
	}
	before, load := b.streams, float64(b.bytes)/elapsed.Seconds()/float64(max(b.streams, open))/streamRate
	// A stream may pass its grant by one message, so a grant must be worth several.
	fits := func(streams int) bool {
		return limit.Messages/streams >= minGrant && limit.Bytes/streams >= 2*b.largest
	}
	switch {
	case load > 1.5: // this broker has no such limit
	case load > 0.7: // each change replaces the streams, so it takes a long step
		for b.streams < 4*before && 2*b.streams <= b.most && fits(2*b.streams) {
			b.streams *= 2
		}
	case b.bytes == 0 && now.Sub(b.lastNeededAt) >= narrowDelay:
		b.streams = 1
	case b.streams > 1 && (now.Sub(b.lastNeededAt) >= narrowDelay && load < 0.25 || !fits(b.streams)):
		b.streams /= 2
	}
	if load >= 0.25 {
		b.lastNeededAt = now
	}
	b.sampleStart, b.bytes, b.largest = now, 0, 0
	return b.streams != before
}

// part returns one stream's part of a limit, rounded up.
func (b *breadth) part(limit proxy.Limits) proxy.Limits {
	return proxy.Limits{Messages: (limit.Messages-1)/b.streams + 1, Bytes: (limit.Bytes-1)/b.streams + 1}
}
