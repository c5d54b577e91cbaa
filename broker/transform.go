package broker

import (
	"bytes"
	"context"
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/handout"
	"github.com/sidepost/sidepost/rules/transform"
)

// A transforming is a leased message on its way through the transforms.
type transforming struct {
	id      ackID
	record  seglog.Record
	key     string
	attempt int

	verdict handout.Verdict
	err     error
}

// nextTransformed is Next for a subscription with transforms. They run without
// the lock, on copies, and the client sees only what comes out of them.
func (st *Stream) nextTransformed(ctx context.Context, most int, chain *transform.Chain) ([]byte, error) {
	for {
		var leased []transforming
		err := st.lease(ctx, most, func(id ackID, r seglog.Record, t Ticket, attempt int, _ Room) {
			r.Body = bytes.Clone(r.Body)
			leased = append(leased, transforming{id: id, record: r, key: t.Key, attempt: attempt})
		})
		if err != nil {
			return nil, err
		}
		st.s.applyChain(chain, leased)
		if response := st.settleTransformed(leased); response != nil {
			return response, nil
		}
		if leased[0].verdict == handout.Back {
			if err := backoff.Reconnect.Wait(ctx, 1); err != nil {
				return nil, err
			}
		}
	}
}

func (s *Subscription) applyChain(chain *transform.Chain, leased []transforming) {
	var decoder message.Decoder
	sieve := handout.Sieve{Chain: chain}
	for i := range leased {
		r := &leased[i]
		var m message.Message
		if r.err = decoder.Decode(r.record.Body, &m); r.err != nil {
			r.verdict = handout.Fail
			return
		}
		s.topic.stamp(&m, r.record)
		if r.verdict, r.err = sieve.Pass(&m, r.key); r.verdict == handout.Send {
			r.record.Body = m.AppendContent(nil)
		}
	}
}

// settleTransformed takes the lock. It acks what the transforms dropped, nacks
// what they failed on, and encodes the rest.
func (st *Stream) settleTransformed(leased []transforming) (response []byte) {
	s := st.s
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.settled()
	now := time.Now()
	for _, r := range leased {
		switch l := s.pulls.leases[r.id.seq]; {
		case l.delivery != r.id.delivery || l.stream == nil: // no longer ours
		case r.verdict == handout.Back:
			s.takeBack(r.id.seq)
		case r.verdict == handout.Fail:
			s.nack([]uint64{r.id.seq}, deadletter.Cause{Reason: r.err.Error(), Transform: true}, now)
		case r.verdict == handout.Drop:
			s.ack(r.id.seq, l, false)
			s.backlog.filtered++
		default:
			response = s.appendReceived(response, r.id, r.record, r.attempt)
		}
	}
	return response
}
