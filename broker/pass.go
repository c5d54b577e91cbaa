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

// A pass is one attempt to lease messages, under the subscription's lock.
type pass struct {
	room   Room
	holder uint64 // a key that is out goes on only to the same holder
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

// await runs passes until one leases something. Each is set up by plan, under
// the lock. If ctx has already ended, there is still one.
func (s *Subscription) await(ctx context.Context, plan func() (pass, error)) error {
	for {
		changed := s.wake.next()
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
		var delayOver <-chan time.Time
		if !due.IsZero() {
			delayOver = time.After(time.Until(due))
		}
		select {
		case <-changed:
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
	b := &s.backlog
	p.filter, p.backlog, p.budget, p.now = s.filter, b, passBytes, time.Now()
	if !p.open() {
		return p, due, nil
	}
	p.cutoff, p.reader = p.now.Add(-s.retention()), s.topic.log.Reader()
	defer p.reader.Close()
	before := b.edits
	b.reach(s.topic.log.End())
	b.resume(p.now)

	// Taking turns keeps a message that fails again and again from starving the rest.
	if b.freshFirst {
		p.takeUnread()
	}
	p.takeReturned()
	p.takeKeys()
	p.takeUnread()
	if p.taken > 0 {
		b.freshFirst = !b.freshFirst
	}

	if b.edits != before {
		s.broker.dirty.Send()
	}
	if p.taken == 0 && p.err != nil { // else the next pass meets it again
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

func (p *pass) open() bool {
	return p.room.Messages > 0 && p.room.Bytes > 0 && p.budget > 0 && p.err == nil
}

// read returns a record that is fit to deliver. Otherwise it has dropped the
// message or set p.err.
func (p *pass) read(seq uint64, ahead int) (r seglog.Record, ok bool) {
	if r, p.err = p.reader.Read(seq, ahead); p.err != nil {
		return r, false
	}
	p.budget -= max(len(r.Body), recordCost)
	if len(r.Body) == 0 || r.Time.Before(p.cutoff) {
		if p.remove(seq); len(r.Body) > 0 {
			p.expired++
		}
		return r, false
	}
	return r, true
}

// postponed reports whether a failed message must wait longer, and if so delays it.
func (p *pass) postponed(seq uint64, k *keyQueue) bool {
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

func (p *pass) give(r seglog.Record, k *keyQueue) {
	t := Ticket{Epoch: p.epoch, Index: r.Seq, Count: 1}
	if k != nil {
		if k.out == 0 { // new indexes, so that no old ticket fits
			k.index, k.holder = p.nextSerial()<<32, p.holder
		}
		t.Key, t.Index = k.name, k.lease()
	}
	p.room.Bytes -= p.take(r, t, p.failures[r.Seq].count+1)
	p.room.Messages--
	p.taken++
}

func (p *pass) takeReturned() {
	for p.open() && !p.again.IsEmpty() {
		seq := p.again.Minimum()
		if p.set.Contains(seq) && !p.postponed(seq, nil) {
			ahead := 0
			if p.again.Contains(seq + 1) {
				ahead = p.room.Messages
			}
			if r, ok := p.read(seq, ahead); ok {
				p.give(r, nil)
			} else if p.err != nil {
				return
			}
		}
		p.again.Remove(seq)
	}
}

func (p *pass) mayLease(k *keyQueue) bool {
	return k.holds == 0 && k.hasWaiting() && (k.out == 0 || (k.holder == p.holder && k.out < p.perKey))
}

func (p *pass) takeKeys() {
	for p.open() && len(p.readyKeys) > 0 {
		k := p.readyKeys[0]
		p.readyKeys[0], p.readyKeys, k.listed = nil, p.readyKeys[1:], false
		for p.open() && p.mayLease(k) {
			p.takeNext(k)
		}
		// A key that cannot go on is listed again by whatever frees it.
		if p.mayLease(k) || !k.hasWaiting() {
			p.review(k)
		}
	}
}

func (p *pass) takeNext(k *keyQueue) {
	seq := k.nextWaiting()
	if p.set.Contains(seq) {
		if p.postponed(seq, k) {
			return
		}
		ahead := 0
		if seq == k.lastOut+1 { // the key has the log to itself here
			ahead = min(p.room.Messages, p.perKey-k.out) - 1
		}
		if r, ok := p.read(seq, ahead); ok {
			p.give(r, k)
			return
		} else if p.err != nil {
			return
		}
	}
	if k.lease(); k.out == 1 { // it was dropped, so pass over it
		k.pop()
	}
}

func (p *pass) takeUnread() {
	for skipped := 0; p.open(); {
		seq := p.next(p.cursor)
		if seq >= p.horizon {
			return
		}
		// The more it has had to pass over, the further it is likely to read.
		taken := p.taken
		if r, ok := p.read(seq, min(p.room.Messages, math.MaxInt32)-1+skipped); ok {
			p.sort(r)
		}
		if p.err != nil {
			return
		}
		if p.cursor = seq + 1; p.taken == taken {
			skipped++
		}
	}
}

// sort leases a message that is read for the first time, or files it to wait.
func (p *pass) sort(r seglog.Record) {
	var m message.Message
	if (p.ordered || p.filter != nil) && !p.applyFilter(r, &m) {
		return
	}
	if m.OrderingKey == "" || !p.ordered {
		if !p.postponed(r.Seq, nil) {
			p.give(r, nil)
		}
		return
	}
	k := p.keys[m.OrderingKey]
	if k == nil {
		k = &keyQueue{name: strings.Clone(m.OrderingKey), before: r.Seq, last: r.Seq, lastOut: r.Seq}
		p.keys[k.name] = k
	}
	next := !k.hasWaiting()
	if k.push(r.Seq); next && p.mayLease(k) && !p.postponed(r.Seq, k) {
		p.give(r, k)
	}
}

// expect guesses how many messages a pass will lease, from its room and its first.
func (s *Subscription) expect(room Room, first seglog.Record) int {
	return min(room.Messages, room.Bytes/len(first.Body)+1, int(s.backlog.horizon-first.Seq))
}
