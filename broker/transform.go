package broker

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/transform"
)

// transformSlice bounds the time spent transforming for one response.
const transformSlice = 100 * time.Millisecond

// A transforming is a leased message on its way through the transforms.
type transforming struct {
	id      ackID
	record  seglog.Record
	key     string
	attempt int

	done bool // else it goes back as it is
	keep bool
	err  error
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
		if !leased[0].done { // transforms are busy
			if err := backoff.Reconnect.Wait(ctx, 1); err != nil {
				return nil, err
			}
		}
	}
}

func (s *Subscription) applyChain(chain *transform.Chain, leased []transforming) {
	var decoder message.Decoder
	size, start := 0, time.Now()
	for i := 0; i < len(leased) && size < responseBytes && time.Since(start) < transformSlice; i++ {
		r := &leased[i]
		var m message.Message
		r.err = decoder.Decode(r.record.Body, &m)
		if r.err == nil {
			s.topic.stamp(&m, r.record)
			r.keep, r.err = chain.Apply(&m)
		}
		if errors.Is(r.err, transform.ErrBusy) {
			return
		}
		r.done, r.record.Body = true, m.AppendContent(nil)
		size += len(r.record.Body)
	}
}

// settleTransformed takes the lock. It acks what the transforms dropped, nacks
// what they failed on, and encodes the rest.
func (st *Stream) settleTransformed(leased []transforming) (response []byte) {
	s := st.s
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.settled()
	now, failedKeys := time.Now(), map[string]bool{}
	for _, r := range leased {
		switch l := s.pulls.leases[r.id.seq]; {
		case l.delivery != r.id.delivery || l.stream == nil: // no longer ours
		case !r.done || failedKeys[r.key]:
			s.takeBack(r.id.seq)
		case r.err != nil:
			s.nack([]uint64{r.id.seq}, deadletter.Cause{Reason: r.err.Error(), Transform: true}, now)
			failedKeys[r.key] = r.key != ""
		case !r.keep:
			s.ack(r.id.seq, l, false)
			s.backlog.filtered++
		default:
			response = s.appendReceived(response, r.id, r.record, r.attempt)
		}
	}
	return response
}
