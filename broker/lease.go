package broker

import (
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/rules/deadletter"
)

const (
	// expiryPrecision bounds how often all leases are searched for expired ones.
	expiryPrecision = 100 * time.Millisecond
	// maxWinners bounds the redelivered messages whose winning ack is remembered.
	maxWinners = 50_000
)

// pulls is the messages that are out with pull clients.
type pulls struct {
	leases  map[uint64]lease // by sequence number
	atLimit bool             // a client has found maxLeases of them
	// Deliveries are numbered from the time, so none repeats one from before a restart.
	lastDelivery uint64
	voidThrough  uint64 // deliveries up to here were before the last seek
	// winners tells a repeated exactly-once ack from the late ack of an earlier delivery.
	winners map[uint64]uint64

	timer  *time.Timer
	wakeAt time.Time

	letters    []letter // waiting to be forwarded
	forwarding bool
	stats      Stats
}

type lease struct {
	ticket   Ticket
	delivery uint64
	expires  time.Time
	stream   *Stream // whose flow control it counts against; nil once settled
	size     int
	acked    bool // but an earlier message of its key is not
}

func newPulls() pulls {
	return pulls{leases: map[uint64]lease{}, winners: map[uint64]uint64{}, lastDelivery: uint64(time.Now().UnixNano())}
}

func (p *pulls) stopTimer() {
	if p.timer != nil {
		p.timer.Stop()
	}
}

// free gives a lease's room back to its stream.
func (l *lease) free() {
	if l.stream != nil {
		l.stream.flow.add(-1, -l.size)
		l.stream.waiter.signal.Send()
		l.stream = nil
	}
}

func (p *pulls) drop(seq uint64) {
	l := p.leases[seq]
	l.free()
	delete(p.leases, seq)
}

// noteWinner notes which delivery acked a message. Zero says that none did.
func (p *pulls) noteWinner(seq, delivery uint64) {
	if len(p.winners) >= maxWinners {
		clear(p.winners)
	}
	p.winners[seq] = delivery
}

// grant puts a message on lease to a stream.
func (s *Subscription) grant(st *Stream, r seglog.Record, t Ticket, expires time.Time) ackID {
	s.pulls.lastDelivery++
	s.hold(r.Seq, lease{ticket: t, delivery: s.pulls.lastDelivery, expires: expires, stream: st, size: len(r.Body)})
	s.leasesChanged()
	return ackID{s.id, r.Seq, s.pulls.lastDelivery}
}

func (s *Subscription) hold(seq uint64, l lease) {
	s.pulls.leases[seq] = l
	l.stream.flow.add(1, l.size)
	s.expireBy(l.expires)
}

// takeBack ends a message's lease, and those of the later messages of its key.
func (s *Subscription) takeBack(seq uint64) {
	l, leased := s.pulls.leases[seq]
	if !leased {
		return
	}
	s.pulls.drop(seq)
	if k := s.backlog.keyOf(l.ticket); k != nil {
		for index, later := range k.leased() {
			if index > l.ticket.Index {
				s.pulls.drop(later)
			}
		}
	}
	s.backlog.release(l.ticket)
}

// expireBy makes sure that expire runs by t.
func (s *Subscription) expireBy(t time.Time) {
	p := &s.pulls
	if !p.wakeAt.IsZero() && !t.Before(p.wakeAt) {
		return
	}
	p.wakeAt = t
	if p.timer == nil {
		p.timer = time.AfterFunc(time.Until(t), s.expire)
	} else {
		p.timer.Reset(time.Until(t))
	}
}

// expire takes the lock, and nacks the leases that have run out.
func (s *Subscription) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pulls.wakeAt = time.Time{}
	if s.usable() != nil {
		return
	}
	now := time.Now()
	var overdue []uint64
	var next time.Time
	for seq, l := range s.pulls.leases {
		switch {
		case l.stream == nil:
		case !l.expires.After(now):
			overdue = append(overdue, seq)
		case next.IsZero() || l.expires.Before(next):
			next = l.expires
		}
	}
	if !next.IsZero() {
		s.expireBy(now.Add(max(next.Sub(now), expiryPrecision)))
	}
	if len(overdue) > 0 {
		s.nack(overdue, deadletter.Cause{}, now)
		s.settled()
	}
}
