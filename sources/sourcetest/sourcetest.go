// Package sourcetest is the contract that every [proxy.Source] passes.
package sourcetest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

const (
	// patience is how long a message that is due may take.
	patience = 5 * time.Second
	// quiet is how long nothing must arrive to show that nothing will.
	quiet = 300 * time.Millisecond
)

// A Fixture is a source on an empty subscription of its own.
type Fixture struct {
	Source proxy.Source
	// Publish adds messages to the subscription, in order.
	Publish func(messages []message.Message) error
	// DeadLetterTopic keeps what is published to it, and DeadLetters reads that.
	DeadLetterTopic string
	DeadLetters     proxy.Source
	// DiscardingTopic would keep nothing.
	DiscardingTopic string
	// Intents is nil unless the source keeps them.
	Intents proxy.IntentKeeper
}

// A Suite tests one kind of source.
type Suite struct {
	// Open sets up a fixture, which it ends through t.Cleanup.
	Open func(t *testing.T, ordered bool) Fixture
	// FakeTime runs each test under synctest, which rules out real sockets. It
	// adds the checks that have to outwait a lease.
	FakeTime bool
}

// Run runs the contract as subtests of t.
func (s Suite) Run(t *testing.T) {
	for _, c := range contract {
		test := func(t *testing.T) { c.run(rig{t, s.Open(t, c.ordered), s.FakeTime}) }
		t.Run(c.name, func(t *testing.T) {
			if s.FakeTime {
				synctest.Test(t, test)
			} else {
				test(t)
			}
		})
	}
}

type rig struct {
	*testing.T
	Fixture
	fakeTime bool
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// publish sends one message per word. What comes before a colon is its ordering key.
func (r rig) publish(words string) {
	r.Helper()
	var messages []message.Message
	for word := range strings.FieldsSeq(words) {
		m := message.Message{Data: []byte(word)}
		if key, _, found := strings.Cut(word, ":"); found {
			m.OrderingKey = key
		}
		messages = append(messages, m)
	}
	r.must(r.Publish(messages))
}

// A reader calls Receive without pause, as the proxy does.
type reader struct {
	rig
	source  proxy.Source
	arrived chan proxy.Delivery
}

func messages(n int) proxy.Limits { return proxy.Limits{Messages: n, Bytes: 1 << 20} }

func (r rig) read(source proxy.Source, limit proxy.Limits) reader {
	source.Allow(limit)
	arrived, done := make(chan proxy.Delivery, 1000), make(chan struct{})
	r.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for ctx := r.Context(); ctx.Err() == nil; {
			deliveries, err := source.Receive(ctx)
			if err != nil && !errors.Is(err, context.Canceled) {
				r.Errorf("Receive: %v", err)
				return
			}
			for _, d := range deliveries {
				arrived <- d
			}
		}
	}()
	return reader{r, source, arrived}
}

// take waits for n messages.
func (r reader) take(n int) (got []proxy.Delivery) {
	r.Helper()
	for len(got) < n {
		select {
		case d := <-r.arrived:
			got = append(got, d)
		case <-time.After(patience):
			r.Fatalf("got %d messages, want %d", len(got), n)
		}
	}
	return got
}

// exactly waits for n messages, after which no more may come.
func (r reader) exactly(n int) []proxy.Delivery {
	r.Helper()
	got := r.take(n)
	r.silentFor(quiet)
	return got
}

func (r reader) silentFor(d time.Duration) {
	r.Helper()
	select {
	case extra := <-r.arrived:
		r.Fatalf("got %.40q, want nothing more", extra.Data)
	case <-time.After(d):
	}
}

// outwaitLeases checks, where time is free, that nothing comes back by itself.
func (r reader) outwaitLeases() {
	r.Helper()
	if r.fakeTime {
		r.silentFor(2 * r.source.Traits().Lease)
	}
}

func (r reader) expect(word string) proxy.Delivery {
	r.Helper()
	d := r.take(1)[0]
	if string(d.Data) != word {
		r.Fatalf("got %q, want %q", d.Data, word)
	}
	return d
}

func (r reader) settle(op proxy.Op, d time.Duration, deliveries ...proxy.Delivery) {
	r.Helper()
	var leases []proxy.Lease
	for _, d := range deliveries {
		leases = append(leases, d.Lease)
	}
	lost, err := r.source.Settle(r.Context(), op, d, leases)
	if err != nil || len(lost) > 0 {
		r.Fatalf("Settle lost %d leases, with error %v", len(lost), err)
	}
}
