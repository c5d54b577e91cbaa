// Package sinktest checks a sink against the contract of proxy.Sink.
package sinktest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// patience is how long a call that should be prompt may take on a busy machine.
const patience = 10 * time.Second

// A Suite makes sinks in front of destinations in three conditions. Each
// function is called for one subtest and cleans up after it. The destination
// must accept messages whose data is like {"n":1}.
type Suite struct {
	// Working returns a sink, and a function that lists the data of the
	// messages that its destination holds, in any order.
	Working func(t *testing.T) (sink proxy.Sink, arrived func() []string)
	// Stalled returns a sink whose destination never answers a write, and a
	// channel that is ready once a write has reached it. It is nil for a
	// destination that cannot stall, such as a folder.
	Stalled func(t *testing.T) (sink proxy.Sink, reached <-chan struct{})
	// Dead returns a sink whose destination cannot be used at all.
	Dead func(t *testing.T) proxy.Sink
}

// Message returns the nth message that the suite sends.
func Message(n int) *message.Message {
	return &message.Message{
		ID:          strconv.Itoa(n),
		Data:        fmt.Appendf(nil, `{"n":%d}`, n),
		PublishTime: time.Date(2026, 3, 4, 5, 6, 7, 89e6, time.UTC),
	}
}

// Send delivers messages as one batch. Like the proxy, it overwrites each
// payload as soon as the contract allows.
func Send(ctx context.Context, sink proxy.Sink, messages ...*message.Message) error {
	batch, err := sink.Open(ctx)
	if err != nil {
		return err
	}
	for _, m := range messages {
		lent := m.Clone()
		defer clear(lent.Data)
		if err := batch.Add(&lent); err != nil {
			return err
		}
		if sink.Shape().Streams {
			clear(lent.Data)
		}
	}
	return batch.Commit()
}

// WantOutage fails the test unless err is an error that spends no attempt.
func WantOutage(t *testing.T, err error) {
	t.Helper()
	if _, refused := errors.AsType[*proxy.Refused](err); refused || err == nil || errors.Is(err, proxy.ErrFull) {
		t.Fatalf("got %T (%v), want an outage", err, err)
	}
}

// Run runs the suite.
func (s Suite) Run(t *testing.T) {
	t.Run("committed messages arrive", func(t *testing.T) { s.deliver(t, 1) })
	t.Run("concurrent batches arrive", func(t *testing.T) { s.deliver(t, 8) })
	t.Run("a cancelled batch is not delivered", s.cancelBeforeCommit)
	if s.Stalled != nil {
		t.Run("cancelling ends a stalled batch", s.cancelStalled)
	}
	t.Run("a named batch is settled", s.settle)
	t.Run("a dead destination is an outage", func(t *testing.T) {
		WantOutage(t, Send(t.Context(), s.Dead(t), Message(1)))
	})
}

// deliver has each worker commit several batches in turn on one context.
func (s Suite) deliver(t *testing.T, workers int) {
	sink, arrived := s.Working(t)
	shape := sink.Shape()
	if shape.Concurrency < 1 {
		t.Fatalf("Shape().Concurrency = %d, want at least 1", shape.Concurrency)
	}
	size := 3
	if shape.Batch.Messages > 0 {
		size = min(size, shape.Batch.Messages)
	}
	var want []string
	var wg sync.WaitGroup
	for range min(workers, shape.Concurrency) {
		var messages []*message.Message
		for range 4 * size {
			m := Message(len(want) + 1)
			messages, want = append(messages, m), append(want, string(m.Data))
		}
		wg.Go(func() {
			for batch := range slices.Chunk(messages, size) {
				if err := Send(t.Context(), sink, batch...); err != nil {
					t.Errorf("batch from message %s: %v", batch[0].ID, err)
				}
			}
		})
	}
	wg.Wait()
	slices.Sort(want)
	if got := slices.Sorted(slices.Values(arrived())); !slices.Equal(got, want) {
		t.Errorf("the destination has %q, want %q", got, want)
	}
}

func (s Suite) cancelBeforeCommit(t *testing.T) {
	sink, arrived := s.Working(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	batch, err := sink.Open(ctx)
	if err != nil {
		t.Fatal(err)
	}
	if err := batch.Add(Message(1)); err != nil {
		t.Fatal(err)
	}
	cancel()
	WantOutage(t, batch.Commit())

	next := Message(2)
	if err := Send(t.Context(), sink, next); err != nil {
		t.Fatalf("the next batch: %v", err)
	}
	if got := arrived(); !slices.Equal(got, []string{string(next.Data)}) {
		t.Errorf("the destination has %q, want only %s", got, next.Data)
	}
}

func (s Suite) cancelStalled(t *testing.T) {
	sink, reached := s.Stalled(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- Send(ctx, sink, Message(1)) }()
	select {
	case <-reached:
	case err := <-result:
		t.Fatalf("the batch ended before it was cancelled: %v", err)
	}
	cancel()
	select {
	case err := <-result:
		WantOutage(t, err)
	case <-time.After(patience):
		t.Fatal("the batch outlived its context")
	}
}
