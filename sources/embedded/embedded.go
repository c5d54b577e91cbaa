// Package embedded is the source for Sidepost's own broker. It is a function
// call away, so nothing is encoded, and handing back spends no attempt.
package embedded

import (
	"context"
	"errors"
	"strconv"
	"time"

	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// A Source reads one subscription of a broker.
type Source struct {
	broker   *broker.Broker
	consumer *broker.Consumer
	failed   bool // the last Receive returned an error
}

// New returns a source that leases at most perKey messages of one ordering key
// at a time. That should be what the sink takes in one batch: any more could
// only wait, in room that other keys could use.
func New(b *broker.Broker, s *broker.Subscription, perKey int) *Source {
	return &Source{broker: b, consumer: s.Consume(perKey)}
}

// Traits implements [proxy.Source]. Leases here do not run out; extending one
// only finds out whether a seek or retention has ended it.
func (s *Source) Traits() proxy.Traits {
	return proxy.Traits{Lease: 10 * time.Second, DelaysRetries: true, JoinsLeases: true, SettleDelay: time.Millisecond}
}

// Allow implements [proxy.Source].
func (s *Source) Allow(limit proxy.Limits) { s.consumer.Allow(broker.Room(limit)) }

// TroubleSince implements [proxy.TroubleKeeper].
func (s *Source) TroubleSince() time.Time { return s.consumer.TroubleSince() }

// KeepTroubleSince implements [proxy.TroubleKeeper].
func (s *Source) KeepTroubleSince(since time.Time) { s.consumer.KeepTroubleSince(since) }

// Receive implements [proxy.Source].
func (s *Source) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	wait := ctx
	if s.failed { // do not wait, so that the caller learns at once that it works again
		var cancel context.CancelFunc
		wait, cancel = context.WithCancel(ctx)
		cancel()
	}
	var deliveries []proxy.Delivery
	var epoch string
	err := s.consumer.Lease(wait, func(m *message.Message, memory *recycle.Shared, t broker.Ticket, expect int) {
		if deliveries == nil {
			deliveries, epoch = make([]proxy.Delivery, 0, expect), strconv.FormatUint(t.Epoch, 10)
		}
		lease := proxy.Lease{ID: epoch, Key: t.Key, Index: t.Index, Messages: 1, Bytes: m.Size()}
		deliveries = append(deliveries, proxy.Delivery{Message: *m, Lease: lease, Memory: memory})
	})
	s.failed = err != nil && !errors.Is(err, wait.Err())
	if s.failed {
		return nil, plain(err)
	}
	return deliveries, ctx.Err()
}

// Settle implements [proxy.Source].
func (s *Source) Settle(_ context.Context, op proxy.Op, d time.Duration, leases []proxy.Lease) (lost []proxy.Lease, err error) {
	bytes := 0
	for _, l := range leases {
		bytes += l.Bytes
		if op == proxy.Extend && !s.consumer.Valid(ticketOf(l)) {
			lost = append(lost, l)
		}
	}
	switch op {
	case proxy.Ack:
		s.consumer.Ack(ticketsOf(leases), bytes)
	case proxy.Retry:
		s.consumer.Retry(ticketsOf(leases), bytes, d)
	case proxy.Release:
		s.consumer.Release(ticketsOf(leases), bytes, d)
	case proxy.Extend:
	}
	return lost, nil
}

func ticketOf(l proxy.Lease) broker.Ticket {
	epoch, _ := strconv.ParseUint(l.ID, 10, 64) // zero is no epoch
	return broker.Ticket{Epoch: epoch, Key: l.Key, Index: l.Index, Count: l.Messages}
}

// ticketsOf joins the leases that follow each other.
func ticketsOf(leases []proxy.Lease) (tickets []broker.Ticket) {
	for _, l := range leases {
		t := ticketOf(l)
		if n := len(tickets) - 1; n >= 0 && follows(t, tickets[n]) {
			tickets[n].Count += t.Count
		} else {
			tickets = append(tickets, t)
		}
	}
	return tickets
}

func follows(t, previous broker.Ticket) bool {
	return t.Index == previous.Index+uint64(previous.Count) && t.Key == previous.Key && t.Epoch == previous.Epoch
}

// Forward implements [proxy.Source].
func (s *Source) Forward(_ context.Context, topic string, letters []message.Message) error {
	return forwardError(s.broker.Forward(topic, letters))
}

func forwardError(err error) error {
	if discarded, ok := errors.AsType[*broker.Discarded](err); ok {
		refused := &proxy.Refused{Reason: err.Error(), Guilty: map[int]string{}}
		for _, i := range discarded.Letters {
			refused.Guilty[i] = refused.Reason
		}
		return refused
	} else if err != nil {
		return plain(err)
	}
	return nil
}

// plain drops the gRPC code from one of the broker's errors.
func plain(err error) error { return errors.New(status.Convert(err).Message()) }

// Close has nothing to give up: a consumer holds only what it has leased.
func (s *Source) Close() error { return nil }
