package pubsub

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// A fussySink refuses every seventh message once, and records the rest by key.
type fussySink struct {
	mu      sync.Mutex
	refused map[int]bool
	taken   map[string][]int
}

type fussyBatch struct {
	sink *fussySink
	m    *message.Message
}

func (*fussySink) Shape() proxy.Shape {
	return proxy.Shape{Batch: proxy.Limits{Messages: 1}, Concurrency: 16, Adaptive: true}
}

func (s *fussySink) Open(context.Context) (proxy.Batch, error) { return &fussyBatch{sink: s}, nil }

func (b *fussyBatch) Add(m *message.Message) error {
	b.m = m
	return nil
}

func (b *fussyBatch) Commit() error {
	time.Sleep(time.Millisecond)
	s, n := b.sink, number(b.m.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	if n%7 == 0 && !s.refused[n] {
		s.refused[n] = true
		return &proxy.Refused{Reason: "not now"}
	}
	s.taken[b.m.OrderingKey] = append(s.taken[b.m.OrderingKey], n)
	return nil
}

func TestProxyDeliversEachKeyOnceAndInOrder(t *testing.T) {
	const keys, each = 10, 30
	scenario(t, Options{Ordered: true}, func(r rig) {
		want := map[string][]int{}
		for n := range keys * each {
			key := strconv.Itoa(n % keys)
			r.b.add(n, 1, 10, key)
			want[key] = append(want[key], n)
		}
		sink := &fussySink{refused: map[int]bool{}, taken: map[string][]int{}}
		p := proxy.Start(r.Source, sink, proxy.Options{Subscription: subscription})
		pass(10 * time.Minute)
		p.Drain(r.Context())
		for key := range want {
			if !slices.Equal(sink.taken[key], want[key]) {
				r.Errorf("key %s: got %v", key, sink.taken[key])
			}
		}
		r.want("leases", 0, r.b.leaseCount)
	})
}
