package proxy

import (
	"hash/maphash"
	"time"
)

const (
	maxStripes = 8
	// stripeBytes go to one stripe in a row, so that neighbouring leases still join.
	stripeBytes = 256 << 10
	// stripeTrial is how long a doubling takes to show its effect.
	stripeTrial = 200 * time.Millisecond
	// stripeMemory is how long no batch must have waited before the stripes are halved.
	stripeMemory = time.Minute
)

// stripes deals a route's messages among several lanes, and so among batches that fill at
// once, while one upload cannot carry them. A key keeps to one stripe until their number changes.
type stripes struct {
	count             int
	seed              maphash.Seed
	dealt             uint // bytes
	grownAt, waitedAt time.Time
}

// stripeOf chooses the stripe of a new message.
func (p *Proxy) stripeOf(it *item, now time.Time) int {
	s := &p.stripes
	switch {
	case s.count == 1:
		return 0
	case p.crowded():
		s.count = 1
	case now.Sub(s.waitedAt) >= stripeMemory:
		s.count, s.waitedAt = s.count/2, now
	}
	if it.key != nil {
		return int(maphash.String(s.seed, it.key.name) % uint64(s.count))
	}
	s.dealt += uint(it.Lease.Bytes)
	return int(s.dealt / stripeBytes % uint(s.count))
}

// fitStripes follows some calls of Add that have waited so long for the destination.
func (p *Proxy) fitStripes(waited time.Duration, now time.Time) {
	s, q := &p.stripes, &p.queue
	if waited < farLatency/2 || p.hasRoom() {
		return
	}
	s.waitedAt = now
	routes := max((len(q.filling)+len(q.waiting))/s.count, 1)
	if s.count < maxStripes && now.Sub(s.grownAt) >= stripeTrial && 2*s.count*routes <= p.maxFilling() {
		s.count, s.grownAt = 2*s.count, now
	}
}
