package broker

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/filter"
)

// passBytes bounds how much of the log is read under one hold of a
// subscription's lock. A record counts for at least recordCost.
const (
	passBytes  = 4 << 20
	recordCost = 512
)

// Room is an amount of messages.
type Room struct{ Messages, Bytes int }

// Unlimited is the room of a reader without flow control.
var Unlimited = Room{math.MaxInt, math.MaxInt}

// flow is one reader's flow control.
type flow struct{ limit, held Room }

// room is what may be leased now, up to most.
func (f *flow) room(most Room) Room {
	return Room{min(f.limit.Messages-f.held.Messages, most.Messages), min(f.limit.Bytes-f.held.Bytes, most.Bytes)}
}

func (f *flow) add(messages, bytes int) {
	f.held.Messages += messages
	f.held.Bytes += bytes
}

// A pass is one search for messages to lease, under the subscription's lock.
type pass struct {
	room   Room
	holder uint64 // a key with messages on lease gives more only to the same holder
	perKey int
	// take is given each leased record, valid only during the call, with its
	// attempt. It returns the size to count.
	take func(r seglog.Record, t Ticket, attempt int) (size int)

	*backlog
	filter  *filter.Filter
	reader  *seglog.Reader
	decoder message.Decoder
	now     time.Time
	cutoff  time.Time // of retention
	budget  int
	taken   int
	err     error
}

// await runs passes until one leases something. Plan sets up each pass, under
// the lock. One pass runs even if ctx has already ended.
func (s *Subscription) await(ctx context.Context, w *waiter, plan func() (pass, error)) error {
	defer s.waiters.leave(w)
	for {
		s.waiters.getInLine(w)
		p, due, err := s.runPass(plan)
		if p.taken > 0 || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if p.budget <= 0 {
			continue
		}
		if !p.hasRoom() {
			s.waiters.stepAside(w)
		}
		var delayOver <-chan time.Time
		if !due.IsZero() {
			delayOver = time.After(time.Until(due))
		}
		select {
		case <-w.signal:
		case <-delayOver:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// runPass takes the lock, and also returns when the next delay ends.
func (s *Subscription) runPass(plan func() (pass, error)) (p pass, due time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return p, due, err
	}
	if p, err = plan(); err != nil {
		return p, due, err
	}
	if s.Paused() || s.withheld() {
		p.room = Room{}
	}
	b := &s.backlog
	p.filter, p.backlog, p.budget, p.now = s.filter, b, passBytes, time.Now()
	if !p.hasRoom() {
		return p, due, nil
	}
	s.broker.reading <- struct{}{}
	defer func() { <-s.broker.reading }()
	p.cutoff, p.reader = p.now.Add(-s.retention()), s.topic.log.Reader()
	defer p.reader.Close()
	before := b.edits
	b.extendTo(s.topic.log.End())
	b.resume(p.now)

	// Taking turns keeps a message that fails again and again from starving the rest.
	if b.unreadFirst {
		p.takeUnread()
	}
	p.takeReturned()
	p.takeKeys()
	p.takeUnread()
	if p.taken > 0 {
		b.unreadFirst = !b.unreadFirst
	}

	if b.edits != before {
		s.broker.dirty.Send()
	}
	if p.taken == 0 && p.err != nil { // otherwise the next pass meets the same error, and reports it
		err = readError(p.err)
	}
	return p, b.nextDue(), err
}

func readError(err error) error {
	if errors.Is(err, seglog.ErrClosed) {
		return ErrClosed
	}
	if _, damaged := errors.AsType[*seglog.Damage](err); damaged {
		return status.Error(codes.DataLoss, err.Error())
	}
	return status.Errorf(codes.Unavailable, "read the log: %v", err)
}

func (p *pass) hasRoom() bool {
	return p.room.Messages > 0 && p.room.Bytes > 0 && p.budget > 0 && p.err == nil
}

// read returns a record that is fit to deliver. Otherwise it has dropped the
// message or set p.err.
func (p *pass) read(seq uint64, ahead int) (r seglog.Record, ok bool) {
	r, p.err = p.reader.Read(seq, ahead)
	if p.err != nil {
		return r, false
	}
	p.budget -= max(len(r.Body), recordCost)
	if len(r.Body) == 0 || r.Time.Before(p.cutoff) {
		p.remove(seq)
		if len(r.Body) > 0 {
			p.expired++
		}
		return r, false
	}
	return r, true
}

// delayIfNotDue reports whether a failed message is still in its backoff, and if so schedules its return.
func (p *pass) delayIfNotDue(seq uint64, k *keyQueue) bool {
	f, failed := p.failures[seq]
	if !failed || f.dueMilli <= p.now.UnixMilli() {
		return false
	}
	p.delayed.Push(time.UnixMilli(f.dueMilli), delay{seq, k})
	if k != nil {
		k.holds++
	}
	return true
}

func (p *pass) leaseRecord(r seglog.Record, k *keyQueue) {
	t := Ticket{Epoch: p.epoch, Index: r.Seq, Count: 1}
	if k != nil {
		if k.out == 0 { // start a new range of indexes, which no earlier ticket covers
			k.index, k.holder = p.nextSerial()<<32, p.holder
		}
		t.Key, t.Index = k.name, k.lease()
	}
	p.room.Bytes -= p.take(r, t, p.failures[r.Seq].count+1)
	p.room.Messages--
	p.taken++
}

// takeReturned leases unordered messages that were handed back.
func (p *pass) takeReturned() {
	for p.hasRoom() && !p.returned.IsEmpty() {
		seq := p.returned.Minimum()
		if p.set.Contains(seq) && !p.delayIfNotDue(seq, nil) {
			ahead := 0
			if p.returned.Contains(seq + 1) {
				ahead = p.room.Messages
			}
			if r, ok := p.read(seq, ahead); ok {
				p.leaseRecord(r, nil)
			} else if p.err != nil {
				return
			}
		}
		p.returned.Remove(seq)
	}
}

func (p *pass) mayLease(k *keyQueue) bool {
	return k.holds == 0 && k.hasWaiting() && (k.out == 0 || (k.holder == p.holder && k.out < p.perKey))
}

// takeKeys leases the waiting messages of ordering keys.
func (p *pass) takeKeys() {
	for p.hasRoom() && len(p.readyKeys) > 0 {
		k := p.readyKeys[0]
		p.readyKeys[0], p.readyKeys, k.listed = nil, p.readyKeys[1:], false
		for p.hasRoom() && p.mayLease(k) {
			p.takeNext(k)
		}
		// A key that is blocked is rescheduled by whatever unblocks it.
		if p.mayLease(k) || !k.hasWaiting() {
			p.reschedule(k)
		}
	}
}

func (p *pass) takeNext(k *keyQueue) {
	seq := k.nextWaiting()
	if p.set.Contains(seq) {
		if p.delayIfNotDue(seq, k) {
			return
		}
		ahead := 0
		if seq == k.lastOut+1 { // the key's messages are consecutive here, so read ahead
			ahead = min(p.room.Messages, p.perKey-k.out) - 1
		}
		if r, ok := p.read(seq, ahead); ok {
			p.leaseRecord(r, k)
			return
		} else if p.err != nil {
			return
		}
	}
	k.lease()
	if k.out == 1 { // the message was acked or expired, so skip it
		k.pop()
	}
}

// takeUnread reads on from the cursor.
func (p *pass) takeUnread() {
	for skipped := 0; p.hasRoom(); {
		seq := p.next(p.cursor)
		if seq >= p.horizon {
			return
		}
		// The more messages a pass has skipped, the further it is likely to read.
		taken := p.taken
		if r, ok := p.read(seq, min(p.room.Messages, math.MaxInt32)-1+skipped); ok {
			p.route(r)
		}
		if p.err != nil {
			return
		}
		p.cursor = seq + 1
		if p.taken == taken {
			skipped++
		}
	}
}

// route leases a message that is read for the first time, or queues it behind its key or its delay.
func (p *pass) route(r seglog.Record) {
	var m message.Message
	if (p.ordered || p.filter != nil) && !p.applyFilter(r, &m) {
		return
	}
	if m.OrderingKey == "" || !p.ordered {
		if !p.delayIfNotDue(r.Seq, nil) {
			p.leaseRecord(r, nil)
		}
		return
	}
	k := p.keys[m.OrderingKey]
	if k == nil {
		k = &keyQueue{name: strings.Clone(m.OrderingKey), before: r.Seq, last: r.Seq, lastOut: r.Seq}
		p.keys[k.name] = k
	}
	next := !k.hasWaiting()
	k.push(r.Seq)
	if next && p.mayLease(k) && !p.delayIfNotDue(r.Seq, k) {
		p.leaseRecord(r, k)
	}
}

// expect guesses how many messages a pass will lease, from its room and its first.
func (s *Subscription) expect(room Room, first seglog.Record) int {
	return min(room.Messages, room.Bytes/len(first.Body)+1, int(s.backlog.horizon-first.Seq))
}
