package broker

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/internal/wire"
)

// Exactly-once delivery promises that a message is not sent again before its
// deadline, so its leases are stored with the progress, and taken up after a restart.

// appendLeases encodes the leases as runs, each of which is usually one response.
func (p *pulls) appendLeases(value []byte) []byte {
	seqs := slices.Sorted(maps.Keys(p.leases))
	var run []byte
	for i := 0; i < len(seqs); {
		seq, first, n := seqs[i], p.leases[seqs[i]], uint64(1)
		for i++; i < len(seqs) && seqs[i] == seq+n; i, n = i+1, n+1 {
			if l := p.leases[seq+n]; l.delivery != first.delivery+n || l.expires != first.expires || l.stream != first.stream {
				break
			}
		}
		if first.stream != nil {
			run = wire.AppendVarint(wire.AppendVarint(run[:0], 1, seq), 2, n)
			run = wire.AppendVarint(wire.AppendVarint(run, 3, first.delivery), 4, uint64(first.expires.UnixMilli()+1))
			value = wire.AppendField(value, 1, run)
		}
	}
	return value
}

// readLeases leaves out those that ran out while the broker was down, which spend no attempt.
func (p *pulls) readLeases(value []byte) error {
	now := time.Now()
	return eachItem(value, func(f fields) {
		expires := time.UnixMilli(int64(f[4].number))
		for i := uint64(0); i < f[2].number && expires.After(now); i++ {
			p.leases[f[1].number+i] = lease{delivery: f[3].number + i, expires: expires}
		}
	})
}

// resumeLeases takes the lock. It reads the backlog up to the last lease that
// was stored, which puts each in its ordering key's queue.
func (s *Subscription) resumeLeases() {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.pulls.leases
	if len(stored) == 0 {
		return
	}
	s.pulls.leases = map[uint64]lease{}
	absent := &Stream{s: s, waiter: waiter{signal: wake.New()}}
	var unleased []Ticket
	p := pass{
		room: Unlimited, holder: s.backlog.nextSerial(), perKey: math.MaxInt, budget: math.MaxInt,
		backlog: &s.backlog, filter: s.filter, reader: s.topic.log.Reader(), now: time.Now(),
		take: func(r seglog.Record, t Ticket, _ int) int {
			if l, ok := stored[r.Seq]; ok {
				s.hold(r.Seq, lease{ticket: t, delivery: l.delivery, expires: l.expires, stream: absent})
			} else {
				unleased = append(unleased, t)
			}
			return 0
		},
	}
	defer p.reader.Close()
	p.extendTo(s.topic.log.End())
	last := min(slices.Max(slices.Collect(maps.Keys(stored))), p.horizon-1)
	for seq := p.next(0); seq <= last; seq = p.next(seq + 1) {
		if r, ok := p.read(seq, int(last-seq)); ok {
			p.route(r)
		}
		if p.err != nil { // a reader will meet the error, and report it
			return
		}
		for _, t := range unleased {
			p.release(t)
		}
		unleased, p.cursor = unleased[:0], seq+1
	}
}

// leasesChanged makes the next checkpoint store them, if they are stored at all.
func (s *Subscription) leasesChanged() {
	if s.Settings().GetEnableExactlyOnceDelivery() {
		s.backlog.edits.progress++
	}
}
