package proxy_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

const (
	upstreamLease = 10 * time.Second
	upstreamDelay = 5 * time.Millisecond // each way
)

// upstream is a source with Google's traits: leases run out, a nack cannot be
// delayed, and taking back a message takes back the later ones of its key.
type upstream struct {
	mu        sync.Mutex
	changed   chan struct{}
	limit     proxy.Limits
	held      proxy.Limits
	ready     []*stored // each key in order
	keys      map[string][]*stored
	out       map[string]*stored // by lease ID
	serial    int
	expired   int
	leases    map[string]int // how often each message was sent, which Google counts as attempts
	letters   []message.Message
	discards  bool // the dead-letter topic has no subscription
	withholds bool
}

type stored struct {
	message.Message
	lease   string
	expires time.Time
	acked   bool
}

func newUpstream() *upstream {
	return &upstream{changed: make(chan struct{}, 1), keys: map[string][]*stored{}, out: map[string]*stored{}, leases: map[string]int{}}
}

// edit runs change under the lock, and wakes Receive.
func (u *upstream) edit(change func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change()
	select {
	case u.changed <- struct{}{}:
	default:
	}
}

func (u *upstream) publish(messages []message.Message) {
	u.edit(func() {
		for _, m := range messages {
			u.serial++
			m.ID, m.PublishTime = strconv.Itoa(u.serial), time.Now()
			s := &stored{Message: m}
			u.ready = append(u.ready, s)
			if m.OrderingKey != "" {
				u.keys[m.OrderingKey] = append(u.keys[m.OrderingKey], s)
			}
		}
	})
}

func (u *upstream) backlog() (n int) {
	u.edit(func() { n = len(u.ready) + len(u.out) })
	return n
}

// revoke takes back the messages that match, as if their leases had run out.
func (u *upstream) revoke(match func(name string) bool) {
	u.edit(func() {
		for _, s := range u.out {
			if match(nameOf(&s.Message)) {
				u.takeBack(s)
			}
		}
	})
}

func (u *upstream) takeBack(s *stored) {
	back := []*stored{s}
	if queue := u.keys[s.OrderingKey]; queue != nil {
		back = queue[slices.Index(queue, s):]
		u.ready = slices.DeleteFunc(u.ready, func(r *stored) bool { return r.OrderingKey == s.OrderingKey })
	}
	for _, s := range back {
		delete(u.out, s.lease)
		s.lease, s.acked = "", false
	}
	u.ready = append(u.ready, back...)
}

func (u *upstream) expire() {
	for _, s := range u.out {
		if time.Now().After(s.expires) {
			u.expired++
			u.takeBack(s)
		}
	}
}

func (u *upstream) Traits() proxy.Traits {
	return proxy.Traits{Lease: upstreamLease, CountsHandBacks: true, Shared: true, WithholdsKeys: u.withholds, SettleDelay: 10 * time.Millisecond}
}

func (u *upstream) Allow(limit proxy.Limits) { u.edit(func() { u.limit = limit }) }

func (u *upstream) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	for ctx.Err() == nil {
		if deliveries := u.lease(); len(deliveries) > 0 {
			time.Sleep(upstreamDelay)
			return deliveries, ctx.Err()
		}
		select {
		case <-u.changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (u *upstream) lease() (deliveries []proxy.Delivery) {
	u.mu.Lock()
	defer u.mu.Unlock()
	responseEnd := u.held.Plus(proxy.Limits{Messages: 1000, Bytes: 1 << 20})
	for len(u.ready) > 0 && !u.held.Reaches(u.limit) && !u.held.Reaches(responseEnd) {
		s := u.ready[0]
		u.ready = u.ready[1:]
		u.serial++
		s.lease, s.expires = strconv.Itoa(u.serial), time.Now().Add(upstreamLease)
		u.out[s.lease] = s
		u.leases[s.ID]++
		lease := proxy.Lease{ID: s.lease, Key: s.OrderingKey, Messages: 1, Bytes: s.Size()}
		u.held = u.held.Plus(lease.Limits)
		deliveries = append(deliveries, proxy.Delivery{Message: s.Clone(), Lease: lease})
	}
	return deliveries
}

func (u *upstream) Settle(_ context.Context, op proxy.Op, d time.Duration, leases []proxy.Lease) (lost []proxy.Lease, _ error) {
	time.Sleep(upstreamDelay)
	u.edit(func() {
		u.expire()
		for _, l := range leases {
			if op != proxy.Extend {
				u.held = u.held.Minus(l.Limits)
			}
			switch s := u.out[l.ID]; {
			case s == nil:
				lost = append(lost, l)
			case op == proxy.Extend:
				s.expires = time.Now().Add(d)
			case op == proxy.Release:
				u.takeBack(s)
			case op == proxy.Retry:
				panic("this broker cannot delay a nack")
			case s.OrderingKey == "":
				delete(u.out, l.ID)
			default: // it is final once the earlier messages of its key are acked too
				delete(u.out, l.ID)
				s.acked = true
				queue := u.keys[s.OrderingKey]
				for len(queue) > 0 && queue[0].acked {
					queue = queue[1:]
				}
				u.keys[s.OrderingKey] = queue
			}
		}
	})
	return lost, nil
}

func (u *upstream) Forward(_ context.Context, _ string, letters []message.Message) (err error) {
	time.Sleep(upstreamDelay)
	u.edit(func() {
		if u.discards {
			err = errors.New("the topic would discard the message")
			return
		}
		for i := range letters {
			u.letters = append(u.letters, letters[i].Clone())
		}
	})
	return err
}
