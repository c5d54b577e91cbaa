package pubsub

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/proxy"
)

const (
	keepaliveInterval = 30 * time.Second
	// answerTimeout is how long an answer to a keepalive may take, from a broker that answers them.
	answerTimeout = 15 * time.Second
	// proofDelay is how long a silent stream must last to show that a broker works, if it answers no keepalives.
	proofDelay = 2 * time.Second
	// retireTimeout is how long a half-closed stream has to end.
	retireTimeout = time.Second
)

var (
	errMute  = status.Error(codes.Unavailable, "the broker does not answer keepalives")
	errEnded = status.Error(codes.Unavailable, "the broker ended the stream")
)

type streamState int

const (
	open     streamState = iota
	retiring             // half-closed, and being read to its end
	ended
)

// A stream is one StreamingPull call.
type stream struct {
	id      uint64       // the Index of its leases
	grant   proxy.Limits // the part of limit that the broker enforces on this stream
	limit   proxy.Limits // the source's limit when the stream opened
	retired chan struct{}
	cancel  context.CancelCauseFunc

	// Source.mu guards the rest.
	state     streamState
	held      proxy.Limits // received on it and unsettled
	started   bool         // it has a connection
	working   bool         // it has shown that the broker works
	responses int

	// How long it has waited for room in the inbox, over its last window of bytes.
	blockedAt  time.Time // zero unless it is waiting now
	blockedFor time.Duration
	windowUsed int
}

func (s *Source) open(grant proxy.Limits, now time.Time) {
	f := &s.flow
	f.lastID++
	ctx, cancel := context.WithCancelCause(routed(s.ctx, "subscription", s.opts.Subscription))
	st := &stream{id: f.lastID, grant: grant, limit: f.limit, retired: make(chan struct{}), cancel: cancel}
	f.streams[st.id], f.opened = st, now
	s.workers.Go(func() {
		err := s.pull(ctx, st)
		if errors.Is(context.Cause(ctx), errMute) {
			err = errMute
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if st.state == open {
			s.health.fail(pulling.failed(s.opts.Subscription, err), err, st.working)
		}
		st.state = ended
		f.forgetIfSettled(st)
		s.changed.Broadcast()
		s.replan.Send()
		s.arrived.Send()
	})
}

// retire asks the broker to end a stream. Cancelling it instead would strand
// the messages in transit until their leases ran out.
func (s *Source) retire(st *stream) {
	if st.state != open {
		return
	}
	st.state = retiring
	close(st.retired)
	s.changed.Broadcast()
	if !st.started {
		st.cancel(nil)
	}
}

// pull reads a stream until it ends, and returns why. It takes the lock.
func (s *Source) pull(ctx context.Context, st *stream) error {
	var sender sync.WaitGroup
	defer sender.Wait()
	defer st.cancel(nil)

	desc := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	call, err := s.conn.NewStream(ctx, desc, pubsubpb.Subscriber_StreamingPull_FullMethodName, rawCodec)
	if err != nil {
		return err
	}
	s.mu.Lock()
	st.started = true
	s.mu.Unlock()
	sender.Go(func() { s.sendAndWatch(ctx, st, call) })

	for {
		var response wire.Recycled
		if err := call.RecvMsg(&response); errors.Is(err, io.EOF) {
			return errEnded
		} else if err != nil {
			return err
		}
		deliveries, err := s.decode(response, st.id)
		if err != nil {
			return status.Errorf(codes.DataLoss, "cannot read the response: %v", err)
		}
		s.accept(st, deliveries, len(response))
	}
}

// accept puts a response in the inbox, then waits until that has room. It takes the lock.
func (s *Source) accept(st *stream, deliveries []proxy.Delivery, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st.responses++
	s.markWorking(st)
	if len(deliveries) == 0 {
		s.health.answersKeepalives = true
		return
	}
	if s.flow.breadth.received(deliveries, size, time.Now()) {
		s.replan.Send()
	}
	s.store(st, deliveries)

	st.windowUsed += size
	if st.windowUsed >= streamWindow {
		st.windowUsed, st.blockedFor = 0, 0
	}
	if s.inbox.full() {
		st.blockedAt = time.Now()
		for s.inbox.full() && st.state == open {
			s.changed.Wait()
		}
		st.blockedFor += time.Since(st.blockedAt)
		st.blockedAt = time.Time{}
	}
	if s.inbox.size.Bytes > maxInboxBytes {
		st.cancel(nil) // the broker ignores the half-close
	}
}

func (s *Source) markWorking(st *stream) {
	if !st.working {
		st.working = true
		s.health.succeed()
		s.replan.Send()
		s.arrived.Send()
	}
}

// sendAndWatch is a stream's sending side and its watchdog. It ignores failed sends,
// whose cause the reader gets.
func (s *Source) sendAndWatch(ctx context.Context, st *stream, call grpc.ClientStream) {
	sleep := func(d time.Duration) (stillOpen bool) {
		select {
		case <-time.After(d):
			return true
		case <-st.retired:
		case <-ctx.Done():
		}
		return false
	}
	_ = call.SendMsg(&pubsubpb.StreamingPullRequest{
		Subscription:             s.opts.Subscription,
		StreamAckDeadlineSeconds: int32(seconds(s.lease)),
		ClientId:                 s.clientID,
		MaxOutstandingMessages:   int64(st.grant.Messages),
		MaxOutstandingBytes:      int64(st.grant.Bytes),
		ProtocolVersion:          1,
	})
	for heard := 0; ; {
		_ = call.SendMsg(new(wire.Raw))
		if !sleep(proofDelay) {
			break
		}
		s.mu.Lock()
		if !s.health.answersKeepalives {
			s.markWorking(st)
		}
		s.mu.Unlock()

		if !sleep(answerTimeout - proofDelay) {
			break
		}
		s.mu.Lock()
		// The answer may be behind messages that wait to be read.
		if s.health.answersKeepalives && st.responses == heard && st.blockedAt.IsZero() {
			st.cancel(errMute)
		}
		s.mu.Unlock()

		if !sleep(keepaliveInterval - answerTimeout) {
			break
		}
		s.mu.Lock()
		heard = st.responses
		s.mu.Unlock()
	}

	_ = call.CloseSend()
	select {
	case <-time.After(retireTimeout):
		st.cancel(nil)
	case <-ctx.Done():
	}
}
