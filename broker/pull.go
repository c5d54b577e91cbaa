package broker

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/handout"
	"github.com/sidepost/sidepost/rules/relation"
)

// maxLeases bounds what clients without flow control can hold of one subscription.
const maxLeases = 500_000

// A Stream is one client's Pull or StreamingPull. Its leases outlive it.
type Stream struct {
	s        *Subscription
	flow     flow
	waiter   waiter
	deadline time.Duration
	perKey   int
	settings *pubsubpb.Subscription // that the current Next began with
}

// OpenStream starts to serve a pull client. Deadline is the length of each
// first lease, and limit what the client may hold.
func (s *Subscription) OpenStream(limit Room, deadline time.Duration) (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.pullable(); err != nil {
		return nil, err
	}
	s.streams++
	s.active = time.Now()
	// One key that is slow or stuck must leave the client room for the others.
	return &Stream{s: s, flow: flow{limit: limit}, waiter: waiter{signal: wake.New()}, deadline: deadline, perKey: max(limit.Messages/4, 1)}, nil
}

func (s *Subscription) pullable() error {
	return cmp.Or(s.usable(), relation.CheckPullable(s.Settings()))
}

// Close ends the stream.
func (st *Stream) Close() {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.s.streams--
	st.s.active = time.Now()
}

// SetDeadline changes the length of later first leases.
func (st *Stream) SetDeadline(deadline time.Duration) {
	st.s.mu.Lock()
	defer st.s.mu.Unlock()
	st.deadline = deadline
}

// Next waits for messages and leases at most the given number. It returns them
// encoded as the received_messages field, which PullResponse and
// StreamingPullResponse share, so a stored message is never decoded on its way out.
// The caller owns the result, and may recycle it.
func (st *Stream) Next(ctx context.Context, most int) ([]byte, error) {
	for {
		st.s.mu.Lock()
		st.settings = st.s.Settings()
		compile := st.s.transforms
		st.s.mu.Unlock()
		chain, err := compile()
		var response []byte
		switch {
		case err != nil:
		case chain != nil:
			response, err = st.nextTransformed(ctx, most, chain)
		default:
			err = st.lease(ctx, most, func(id ackID, r seglog.Record, _ Ticket, attempt int, room Room) {
				if response == nil {
					response = recycle.Get(st.s.expect(room, r) * (len(r.Body) + handout.Overhead))[:0]
				}
				response = st.s.appendReceived(response, id, r, attempt)
			})
		}
		if err == nil && st.settings.GetEnableExactlyOnceDelivery() {
			// If the leases cannot be stored, neither can acks; delivering still lets the client see that.
			_ = st.s.broker.Sync()
		}
		if !errors.Is(err, errUpdated) {
			return response, err
		}
	}
}

// errUpdated starts Next again, so that a waiting pull follows new settings.
var errUpdated = errors.New("the subscription was updated")

// lease waits for messages and passes each to take, under the lock, with the
// attempt to show and the room that there was for all.
func (st *Stream) lease(ctx context.Context, most int, take func(ackID, seglog.Record, Ticket, int, Room)) error {
	var (
		s       = st.s
		room    Room
		expires time.Time
	)
	grant := func(r seglog.Record, t Ticket, attempt int) int {
		if st.settings.GetDeadLetterPolicy() == nil {
			attempt = 0
		}
		take(s.grant(st, r, t, expires), r, t, attempt, room)
		return len(r.Body)
	}
	return s.await(ctx, &st.waiter, func() (pass, error) {
		if s.Settings() != st.settings {
			return pass{}, errUpdated
		}
		s.pulls.atLimit = len(s.pulls.leases) >= maxLeases || s.pulls.atLimit
		room, expires = st.flow.room(Room{min(most, maxLeases-len(s.pulls.leases)), handout.ResponseBytes}), time.Now().Add(st.deadline)
		// A holder for this response alone: a key has one batch out at a time.
		return pass{room: room, holder: s.backlog.nextSerial(), perKey: st.perKey, take: grant}, s.pullable()
	})
}

func (s *Subscription) appendReceived(b []byte, id ackID, r seglog.Record, attempt int) []byte {
	var digits [20]byte
	var scratch [48]byte
	var ackID [ackIDLength]byte
	stamp := message.AppendStamp(scratch[:0], strconv.AppendUint(digits[:0], s.topic.messageID(r.Seq), 10), r.Time)
	return handout.AppendReceived(b, id.append(ackID[:0]), attempt, r.Body, stamp)
}
