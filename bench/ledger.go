package main

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// ledger checks a run: every message must arrive intact before it is acked.
type ledger struct {
	limits     limits // of the stand-ins that write to it
	order      order
	arrived    []atomic.Bool
	unacked    atomic.Int64
	duplicates atomic.Int64
	// verdict gets nil once all are acked, or else the first violation.
	verdict chan error
	// onFirst, if set, is called when the first message is consumed.
	onFirst func()
	// ackOnArrival is for a source whose acks the harness cannot see.
	ackOnArrival bool
	noteSize     func() int
	// begin returns the time of its first call.
	begin func() time.Time
}

func newLedger(o order, count int) *ledger {
	l := &ledger{order: o, arrived: make([]atomic.Bool, count), verdict: make(chan error, 1), begin: sync.OnceValue(time.Now)}
	l.noteSize = sync.OnceValue(func() int { return len(o.fields().Note) })
	l.unacked.Store(int64(count))
	return l
}

func (l *ledger) arrive(payload []byte) { l.record(l.order.numberOf(payload)) }

// record notes that message n has arrived, and whether it was intact. It reports
// whether the message is new.
func (l *ledger) record(n int, intact bool) bool {
	if !intact || n >= len(l.arrived) {
		l.end(errors.New("the destination got a payload that was never published"))
		return false
	}
	repeated := l.arrived[n].Swap(true)
	if repeated {
		l.duplicates.Add(1)
	} else if l.ackOnArrival {
		l.ack(n)
	}
	return !repeated
}

// consume notes a delivery that is acked at once. It has one caller at a time.
func (l *ledger) consume(payload []byte) {
	if l.onFirst != nil {
		l.onFirst()
		l.onFirst = nil
	}
	if n, intact := l.order.numberOf(payload); l.record(n, intact) {
		l.ack(n)
	}
}

// ack is called once for each message.
func (l *ledger) ack(n int) {
	if !l.arrived[n].Load() {
		l.end(fmt.Errorf("message %d was acked before it reached the destination", n))
	}
	if l.unacked.Add(-1) == 0 {
		l.end(nil)
	}
}

// stopped fails the run, unless it is over.
func (l *ledger) stopped(who string, err error) {
	l.end(errors.Join(errors.New(who+" stopped early"), err))
}

// end gives the verdict, unless one has been given.
func (l *ledger) end(err error) {
	select {
	case l.verdict <- err:
	default:
	}
}
