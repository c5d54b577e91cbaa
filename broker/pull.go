package broker

import (
	"context"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
)

const (
	// maxLeases bounds what clients without flow control can hold of one subscription.
	maxLeases = 500_000
	// responseBytes closes a response. Some clients take only 4 MiB from an emulator.
	responseBytes = 1 << 20
)

// A Stream is one client's Pull or StreamingPull. Its leases outlive it.
type Stream struct {
	s        *Subscription
	flow     flow
	deadline time.Duration
	perKey   int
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
	return &Stream{s: s, flow: flow{limit: limit}, deadline: deadline, perKey: max(limit.Messages/4, 1)}, nil
}

func (s *Subscription) pullable() error {
	if err := s.usable(); err != nil {
		return err
	}
	if config.HasDestination(s.Settings()) {
		return status.Errorf(codes.FailedPrecondition, "%s is a push or export subscription; clear its destination to pull from it", s.name)
	}
	return nil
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
func (st *Stream) Next(ctx context.Context, most int) ([]byte, error) {
	var (
		s        = st.s
		response []byte
		room     Room
		expires  time.Time
		counted  bool
	)
	take := func(r seglog.Record, t Ticket, attempt int) int {
		if response == nil {
			response = slices.Grow(response, s.expect(room, r)*(len(r.Body)+receivedOverhead))
		}
		id := s.lease(st, r, t, expires)
		if !counted {
			attempt = 0
		}
		response = appendReceived(response, id, r, attempt)
		return len(r.Body)
	}
	err := s.await(ctx, func() (pass, error) {
		room = st.flow.room(Room{min(most, maxLeases-len(s.pulls.leases)), responseBytes})
		expires, counted = time.Now().Add(st.deadline), s.Settings().GetDeadLetterPolicy() != nil
		// A holder for this response alone: a key has one batch out at a time.
		return pass{room: room, holder: s.backlog.nextSerial(), perKey: st.perKey, take: take}, s.pullable()
	})
	return response, err
}

// receivedOverhead is about what appendReceived adds to a stored message.
const receivedOverhead = 100

// appendReceived appends one ReceivedMessage as field 1.
func appendReceived(b []byte, id ackID, r seglog.Record, attempt int) []byte {
	var digits [20]byte
	var scratch [48]byte
	stamp := message.AppendStamp(scratch[:0], strconv.AppendUint(digits[:0], r.Seq, 10), r.Time)
	size := wire.FieldSize(ackIDLength) + wire.FieldSize(len(r.Body)+len(stamp))
	if attempt > 0 {
		size += 1 + protowire.SizeVarint(uint64(attempt))
	}
	b = wire.AppendHeader(b, 1, size)
	b = id.append(wire.AppendHeader(b, 1, ackIDLength))
	b = wire.AppendHeader(b, 2, len(r.Body)+len(stamp))
	b = append(append(b, r.Body...), stamp...)
	if attempt > 0 {
		b = wire.AppendVarint(b, 3, uint64(attempt))
	}
	return b
}
