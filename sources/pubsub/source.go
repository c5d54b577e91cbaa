// Package pubsub leases messages from Google Pub/Sub, or from anything that
// speaks its API, over StreamingPull. It needs only the subscriber role.
//
// A goroutine per stream decodes responses into a small inbox, which Receive
// empties. Acks and extensions are unary calls. One mutex guards all state;
// methods expect it to be held unless they are exported, are the body of a
// goroutine or say otherwise, and it is never held across a call to the broker.
package pubsub

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
)

const (
	defaultLease   = 30 * time.Second
	upkeepInterval = time.Second
	closeTimeout   = time.Second
)

// ErrClosed is returned by Receive after Close.
var ErrClosed = errors.New("the Pub/Sub source is closed")

// Options say what to pull, and how.
type Options struct {
	// Subscription is the full resource name.
	Subscription string
	// Ordered keeps each ordering key in order even if the broker does not say
	// that the subscription is ordered.
	Ordered bool
	// MinExtension and MaxExtension bound each extension of a lease. Zero is unset.
	MinExtension, MaxExtension time.Duration
	// MaxMemory, if set, is that of the process, and bounds the streams.
	MaxMemory int64
}

// A Source is a [proxy.Source] for one subscription.
type Source struct {
	conn     grpc.ClientConnInterface
	opts     Options
	lease    time.Duration
	clientID string

	// What the broker says of the subscription.
	ordered, exactlyOnce atomic.Bool

	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup
	replan   wake.Signal // for manage
	arrived  wake.Signal // for Receive
	turnBack wake.Signal // for keepInbox

	topics topicChecks

	mu      sync.Mutex
	changed sync.Cond // the inbox has room again, or a stream's state has changed
	closed  bool
	flow    flow
	health  health
	inbox   inbox
	keys    keys
}

var _ proxy.Source = (*Source)(nil)

// New returns a source that starts to pull at its first Receive.
func New(conn grpc.ClientConnInterface, opts Options) *Source {
	s := &Source{
		conn: conn, opts: opts, clientID: rand.Text(),
		lease:  max(opts.clamp(defaultLease), rules.MinAckDeadline),
		replan: wake.New(), arrived: wake.New(), turnBack: wake.New(),
		flow: flow{breadth: newBreadth(opts.MaxMemory), streams: map[uint64]*stream{}},
		keys: keys{leased: map[string][]leased{}, barriers: map[string]*barrier{}},
	}
	s.changed.L = &s.mu
	s.ordered.Store(opts.Ordered)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.workers.Go(s.manage)
	s.workers.Go(s.keepInbox)
	return s
}

// clamp brings the length of a lease within the settings.
func (o Options) clamp(d time.Duration) time.Duration {
	return min(max(d, o.MinExtension), cmp.Or(o.MaxExtension, rules.MaxAckDeadline), rules.MaxAckDeadline)
}

// Traits implements [proxy.Source].
func (s *Source) Traits() proxy.Traits {
	return proxy.Traits{Lease: s.lease, WithholdsKeys: true, CountsHandBacks: true, Shared: true, SettleDelay: 10 * time.Millisecond}
}

// Receive implements [proxy.Source].
func (s *Source) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ctx.Err() == nil {
		if s.closed {
			return nil, ErrClosed
		}
		if !s.flow.wanted {
			s.flow.wanted = true
			s.replan.Send()
		}
		if changed, err := s.health.report(); changed {
			return nil, err
		}
		if deliveries := s.take(); len(deliveries) > 0 {
			return deliveries, nil
		}
		s.await(ctx)
	}
	return s.stop(), ctx.Err()
}

// await lets go of the lock until Receive has something to look at.
func (s *Source) await(ctx context.Context) {
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-s.arrived:
	case <-ctx.Done():
	}
}

// stop reads every stream to its end, and hands out all that has arrived. It
// lets go of the lock meanwhile.
func (s *Source) stop() []proxy.Delivery {
	s.flow.wanted = false
	s.retireAll()
	for s.flow.count().retiring > 0 {
		s.changed.Wait()
	}
	return s.takeAll()
}

// Close ends the streams and hands back what Receive never returned. Apart from
// that it settles nothing, and it leaves the connection open.
func (s *Source) Close() error {
	s.mu.Lock()
	s.closed = true
	left := s.stop()
	unwanted := s.inbox.takeTurnedBack()
	s.mu.Unlock()
	s.cancel()
	s.arrived.Send()
	s.workers.Wait()

	for _, d := range left {
		unwanted = append(unwanted, d.Lease)
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_, err := s.send(ctx, proxy.Release, 0, unwanted)
	return err
}
