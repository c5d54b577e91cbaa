package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

const (
	tickInterval = time.Second
	// faultGrace covers an election, which is no outage.
	faultGrace = 10 * time.Second
	// lossGrace covers a move to another server.
	lossGrace   = 2 * time.Second
	callTimeout = 2 * time.Second
)

// A Source is one replica's [proxy.Source] for a subscription.
type Source struct {
	broker  *Broker
	name    string
	feed    *feed
	mode    mode
	standby atomic.Bool
	limit   atomic.Pointer[proxy.Limits]
	wake    wake.Signal

	stop    context.CancelFunc
	ticking sync.WaitGroup

	mu         sync.Mutex // also guards mode
	held       proxy.Limits
	retention  time.Duration
	decoder    message.Decoder
	fault      error // the last fault, unless the server has answered since
	faultSince time.Time
	failed     bool // the last Receive returned an error
	expired    int  // messages past retention since the last tick
}

// A mode is how replicas divide a subscription: [shared] or [ordered]. Methods
// are called with the source's lock held. Those that take a context may let go
// of it for a while.
type mode interface {
	traits() proxy.Traits
	// take leases what is at hand, asks for more, and says when to look again at the latest.
	take(ctx context.Context, now time.Time) (leased []proxy.Delivery, due time.Time)
	// settle returns the leases that were no longer ours.
	settle(op proxy.Op, d time.Duration, leases []proxy.Lease) (lost []proxy.Lease, err error)
	// pause stops asking for messages until the next take.
	pause(ctx context.Context)
	tick(ctx context.Context)
	close(ctx context.Context) error
}

// Open returns a source for this generation of the subscription. If that is
// ordered, the source leases at most perKey messages of one key at a time.
func (s *Subscription) Open(perKey int) *Source {
	source := &Source{broker: s.broker, name: s.name(), feed: &s.record.Feed, retention: s.retention(), wake: wake.New()}
	source.limit.Store(&proxy.Limits{})
	if s.settings.GetEnableMessageOrdering() {
		source.mode = newOrdered(source, perKey)
	} else {
		source.mode = &shared{Source: source, size: watchBytes}
	}
	var ctx context.Context
	ctx, source.stop = context.WithCancel(context.Background())
	source.ticking.Go(func() { source.tickUntil(ctx) })
	return source
}

func (s *Source) tickUntil(ctx context.Context) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		s.mu.Lock()
		if now := s.broker.Known(s.name); now != nil {
			s.retention = now.retention()
		}
		s.mode.tick(ctx)
		if s.expired > 0 {
			s.broker.log.Warn("unacked messages dropped at the end of their retention", "subscription", s.name, "messages", s.expired)
			s.expired = 0
		}
		s.mu.Unlock()
		s.wake.Send()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// Close gives up whatever the source has not leased out.
func (s *Source) Close() error {
	s.stop()
	s.ticking.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mode.close(ctx)
}

// unlocked runs f without the lock.
func (s *Source) unlocked(f func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}

// Traits implements [proxy.Source].
func (s *Source) Traits() proxy.Traits { return s.mode.traits() }

// Allow implements [proxy.Source].
func (s *Source) Allow(limit proxy.Limits) {
	s.limit.Store(&limit)
	s.wake.Send()
}

// Standby implements [proxy.Sharer]. It takes effect at the next tick.
func (s *Source) Standby(on bool) { s.standby.Store(on) }

func (s *Source) hasRoom() bool { return !s.held.Reaches(*s.limit.Load()) }

// Receive implements [proxy.Source].
func (s *Source) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx.Err() == nil {
		leased, due := s.mode.take(ctx, time.Now())
		outage := s.outage()
		if len(leased) > 0 || (s.failed && outage == nil) {
			s.failed = false
			return leased, nil
		}
		if outage != nil {
			s.failed = true
			return nil, outage
		}
		var delayOver <-chan time.Time
		if !due.IsZero() {
			delayOver = time.After(time.Until(due))
		}
		s.unlocked(func() {
			select {
			case <-s.wake:
			case <-delayOver:
			case <-ctx.Done():
			}
		})
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout/4)
	defer cancel()
	s.mode.pause(grace)
	return nil, ctx.Err()
}

func (s *Source) outage() error {
	if lost := s.broker.lost.Load(); lost != nil {
		s.fault = nil // whatever failed meanwhile only follows from this
		if s.broker.longLost() {
			return lost
		}
	}
	if s.fault != nil && time.Since(s.faultSince) > faultGrace {
		return fmt.Errorf("read stream %s: %w", s.feed.Stream, s.fault)
	}
	return nil
}

// note records a fault, or with nil that the server answers.
func (s *Source) note(err error) {
	if s.fault == nil && err != nil {
		s.faultSince = time.Now()
	}
	s.fault = err
}

// Settle implements [proxy.Source].
func (s *Source) Settle(ctx context.Context, op proxy.Op, d time.Duration, leases []proxy.Lease) ([]proxy.Lease, error) {
	s.mu.Lock()
	if op != proxy.Extend {
		for _, l := range leases {
			s.held = s.held.Minus(l.Limits)
		}
	}
	lost, err := s.mode.settle(op, d, leases)
	s.mu.Unlock()
	s.wake.Send()
	if cause := s.broker.lost.Load(); err != nil && cause != nil {
		err = cause
	}
	return lost, cmp.Or(err, ctx.Err())
}

// Forward implements [proxy.Source].
func (s *Source) Forward(ctx context.Context, topic string, letters []message.Message) error {
	return s.broker.forward(ctx, topic, letters)
}

// What a consumer can be told of a message. The server does not confirm these,
// and one that is lost only brings the message back.
var (
	replyAck        = []byte("+ACK")
	replyNak        = []byte("-NAK")
	replyInProgress = []byte("+WPI")
)

func (s *Source) reply(subject string, what []byte) error {
	return s.broker.conn.Publish(subject, what)
}

// read decodes a stored message. It reports false for one that is not to be
// delivered, which the caller acks: the place of one that a transform dropped,
// or one that the stream keeps only for subscriptions with longer retention.
func (s *Source) read(msg *nats.Msg, seq uint64, stored time.Time, m *message.Message) bool {
	if time.Since(stored) > s.retention {
		s.expired++
		return false
	}
	return s.feed.read(&s.decoder, msg, seq, stored, m)
}
