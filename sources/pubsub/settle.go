package pubsub

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/proxy"
)

const (
	// maxAckIDBytes leaves room in a request of 512 KB for its other fields.
	maxAckIDBytes = 511_000
	parallelCalls = 8
	// exactlyOnceExtension is the default least extension where a late one loses the ack.
	exactlyOnceExtension = time.Minute
)

// Field numbers in google.pubsub.v1.
const (
	requestResource = 1 // the subscription or topic of a request
	ackIDs          = 2 // AcknowledgeRequest
	modifySeconds   = 3 // ModifyAckDeadlineRequest
	modifyIDs       = 4
)

// Settle implements [proxy.Source]. Pub/Sub cannot delay a message, so Retry is Release.
func (s *Source) Settle(ctx context.Context, op proxy.Op, d time.Duration, leases []proxy.Lease) ([]proxy.Lease, error) {
	if op == proxy.Extend {
		return s.send(ctx, op, d, leases)
	}
	if op != proxy.Ack {
		s.awaitNoStream()
	}
	lost, err := s.finish(ctx, op, leases)

	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range leases {
		s.flow.out = s.flow.out.Minus(leases[i].Limits)
	}
	s.releaseGrants(leases)
	if len(s.inbox.responses) > 0 {
		s.arrived.Send()
	}
	return lost, err
}

// awaitNoStream keeps what is handed back by a source that wants nothing from
// coming straight back on a retiring stream. It takes the lock, and up to retireTimeout.
func (s *Source) awaitNoStream() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.flow.limit.Messages == 0 && s.flow.count().retiring > 0 {
		s.changed.Wait()
	}
}

// finish acks or hands back leases, keeping their keys in order. It takes the lock.
func (s *Source) finish(ctx context.Context, op proxy.Op, leases []proxy.Lease) ([]proxy.Lease, error) {
	if !s.ordered.Load() {
		return s.send(ctx, op, 0, leases)
	}
	s.mu.Lock()
	if op == proxy.Ack {
		s.keys.ack(leases)
		s.mu.Unlock()
		return s.send(ctx, op, 0, leases)
	}
	// The barriers go up first, as the redelivery may arrive before the call returns.
	later := s.evict(s.keys.handBack(leases))
	s.inbox.handingBack++
	s.mu.Unlock()

	lost, err := s.send(ctx, op, 0, leases)
	_, _ = s.send(ctx, op, 0, later) // at worst their leases run out

	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseGrants(later)
	s.inbox.handingBack--
	s.turnBack.Send()
	return lost, err
}

// send tells the broker of op, in as many requests as it takes. It needs no lock.
func (s *Source) send(ctx context.Context, op proxy.Op, d time.Duration, leases []proxy.Lease) (lost []proxy.Lease, err error) {
	if len(leases) == 0 {
		return nil, nil
	}
	ctx = routed(ctx, "subscription", s.opts.Subscription)
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	if op != proxy.Extend && slices.ContainsFunc(leases, func(l proxy.Lease) bool { return l.Key != "" }) {
		calls.SetLimit(1) // a key's messages must be settled in order
	}
	var mu sync.Mutex
	for chunk := range chunks(leases, len(leases), maxAckIDBytes, idSize) {
		calls.Go(func() error {
			refused, err := s.sendChunk(ctx, op, d, chunk)
			mu.Lock()
			defer mu.Unlock()
			lost = append(lost, refused...)
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return lost, settling.failed(s.opts.Subscription, err)
	}
	return lost, nil
}

func idSize(l *proxy.Lease) int { return wire.FieldSize(len(l.ID)) }

// sendChunk repeats one request until every lease has a final result.
func (s *Source) sendChunk(ctx context.Context, op proxy.Op, d time.Duration, leases []proxy.Lease) (lost []proxy.Lease, err error) {
	var worthRetrying bool
	err = backoff.Reconnect.Retry(ctx, func(error) bool { return worthRetrying }, func() error {
		method, request := s.request(op, d, leases)
		err := s.call(ctx, method, request)
		if err == nil {
			return nil
		}
		// A failure says nothing certain of the IDs that it does not list, so they go again.
		var again []proxy.Lease
		results := resultsByID(err)
		worthRetrying = isTransient(err)
		for _, l := range leases {
			result, listed := results[l.ID]
			worthRetrying = worthRetrying || listed
			if !listed || strings.HasPrefix(result, "TRANSIENT_") {
				again = append(again, l)
			} else {
				lost = append(lost, l)
			}
		}
		leases = again
		if len(again) == 0 {
			return nil
		}
		return err
	})
	return lost, err
}

// resultsByID returns the faults that an exactly-once subscription lists by ack ID.
func resultsByID(err error) map[string]string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetReason() == "EXACTLY_ONCE_ACKID_FAILURE" {
			return info.GetMetadata()
		}
	}
	return nil
}

func (s *Source) request(op proxy.Op, d time.Duration, leases []proxy.Lease) (method string, b wire.Raw) {
	size := wire.FieldSize(len(s.opts.Subscription)) + 3 // and the deadline
	for i := range leases {
		size += idSize(&leases[i])
	}
	b = wire.AppendField(make([]byte, 0, size), requestResource, s.opts.Subscription)
	method, field := pubsubpb.Subscriber_ModifyAckDeadline_FullMethodName, protowire.Number(modifyIDs)
	switch op {
	case proxy.Ack:
		method, field = pubsubpb.Subscriber_Acknowledge_FullMethodName, ackIDs
	case proxy.Extend:
		if s.exactlyOnce.Load() {
			d = max(d, cmp.Or(s.opts.MinExtension, exactlyOnceExtension))
		}
		b = wire.AppendVarint(b, modifySeconds, seconds(s.opts.clamp(d)))
	case proxy.Retry, proxy.Release: // a deadline of zero
	}
	for i := range leases {
		b = wire.AppendField(b, field, leases[i].ID)
	}
	return method, b
}

// seconds rounds d up, and never to zero, which would hand the message back.
func seconds(d time.Duration) uint64 { return uint64(max((d+time.Second-1)/time.Second, 1)) }

// chunks splits items into runs within both limits. An item larger than maxBytes goes alone.
func chunks[T any](items []T, maxCount, maxBytes int, size func(*T) int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for len(items) > 0 {
			n, bytes := 1, size(&items[0])
			for ; n < min(len(items), maxCount); n++ {
				bytes += size(&items[n])
				if bytes > maxBytes {
					break
				}
			}
			if !yield(items[:n]) {
				return
			}
			items = items[n:]
		}
	}
}
