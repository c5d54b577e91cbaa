package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sidepost/sidepost/proxy"
)

// maxAhead bounds the messages that an unordered source has asked for at once.
const maxAhead = 1000

// shared is an unordered subscription. All replicas pull from its one
// consumer, and the server keeps the leases, delays and attempts.
type shared struct {
	*Source
	puller  *puller
	inbox   []proxy.Delivery // each lease's ID is its reply subject
	oldest  time.Time        // since when the inbox has not been empty
	size    int              // of the last puller's requests, which the next goes on with
	average int              // size of recent messages
}

func (s *shared) traits() proxy.Traits {
	wait := s.feed.ackWait()
	return proxy.Traits{Lease: wait, MaxLease: wait, DelaysRetries: true, CountsHandBacks: true, Shared: true, SettleDelay: time.Millisecond}
}

func (s *shared) accept(msg *nats.Msg, meta *nats.MsgMetadata) {
	d := proxy.Delivery{Lease: proxy.Lease{ID: msg.Reply}}
	if !s.read(msg, meta.Sequence.Stream, meta.Timestamp, &d.Message) {
		_ = s.reply(msg.Reply, replyAck) // else it comes again
		return
	}
	d.Attempt, d.Lease.Limits = int(meta.NumDelivered), proxy.Limits{Messages: 1, Bytes: d.Size()}
	s.average = max((cmp.Or(s.average, d.Lease.Bytes)*7+d.Lease.Bytes)/8, 1)
	if len(s.inbox) == 0 {
		s.oldest = time.Now()
	}
	s.inbox = append(s.inbox, d)
}

func (s *shared) take(_ context.Context, now time.Time) ([]proxy.Delivery, time.Time) {
	n := 0
	for ; n < len(s.inbox) && s.hasRoom(); n++ {
		s.held = s.held.Plus(s.inbox[n].Lease.Limits)
	}
	leased := s.inbox[:n:n]
	s.inbox = s.inbox[n:]
	s.refill(now)
	return leased, time.Time{}
}

// refill asks for as much as there is room for.
func (s *shared) refill(now time.Time) {
	if !s.hasRoom() {
		return
	}
	if s.puller == nil {
		var err error
		if s.puller, err = s.newPuller(s.feed.consumer(0), s.accept); err != nil {
			s.note(err)
			return
		}
		s.puller.size = s.size
	}
	if !s.puller.working(now) {
		return
	}
	room, fit := s.limit.Load().Minus(s.held), 1 // until one has shown its size
	if s.average > 0 {
		fit = (room.Bytes-1)/s.average + 1
	}
	// A request is worth making once it is as large as those still open.
	if want := min(room.Messages, fit, maxAhead) - s.puller.open - len(s.inbox); want > 0 && want >= s.puller.open {
		s.puller.request(want, now)
	}
}

func (s *shared) settle(op proxy.Op, d time.Duration, leases []proxy.Lease) ([]proxy.Lease, error) {
	var what []byte
	switch op {
	case proxy.Ack:
		what = replyAck
	case proxy.Extend:
		what = replyInProgress
	case proxy.Retry, proxy.Release:
		what = replyNak
		if d > 0 {
			what = fmt.Appendf(nil, `%s {"delay":%d}`, replyNak, d)
		}
	}
	for _, l := range leases {
		if err := s.reply(l.ID, what); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (s *shared) settleInbox(op proxy.Op) error {
	leases := make([]proxy.Lease, len(s.inbox))
	for i, d := range s.inbox {
		leases[i] = d.Lease
	}
	_, err := s.settle(op, 0, leases)
	return err
}

func (s *shared) pause(ctx context.Context) {
	if p := s.puller; p != nil {
		s.puller, s.size = nil, p.size
		p.drain(ctx)
	}
}

func (s *shared) tick(ctx context.Context) {
	if s.standby.Load() {
		s.pause(ctx)
		_ = s.settleInbox(proxy.Release) // otherwise their leases run out
		s.inbox = nil
	}
	if !s.puller.working(time.Now()) {
		s.puller = nil
	}
	if len(s.inbox) > 0 && time.Since(s.oldest) > tickInterval { // the limit fell while they were on their way
		_ = s.settleInbox(proxy.Extend) // the puller reports a lost connection
	}
}

func (s *shared) close(ctx context.Context) error {
	s.pause(ctx)
	err := s.settleInbox(proxy.Release)
	s.inbox = nil
	return cmp.Or(err, s.broker.conn.FlushWithContext(ctx))
}
