package pull

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/handout"
)

const (
	// Messages trickle in from the server, so a response waits for more until they pause for gatherPause, or for gatherLimit in all.
	gatherPause, gatherLimit = time.Millisecond, 10 * time.Millisecond
	// A client that will not wait still gives the source this long to look, and to take partitions.
	lookTime, orderedLookTime = 250 * time.Millisecond, 2500 * time.Millisecond
)

// A Stream is one client's Pull or StreamingPull. Its leases outlive it.
type Stream struct {
	desk  *desk
	woken wake.Signal

	// Under desk.mu:
	limit, held proxy.Limits
	most        int // messages in the next response
	deadline    time.Duration
}

func (d *desk) join(limit broker.Room, deadline time.Duration) *Stream {
	d.streams++
	d.source.Standby(false)
	d.joined.Send()
	return &Stream{desk: d, woken: wake.New(), limit: proxy.Limits(limit), deadline: deadline}
}

// Close ends the stream.
func (st *Stream) Close() {
	d := st.desk
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastClient = time.Now()
	if d.streams--; d.streams == 0 { // the client's next call may go to another replica
		d.interrupt()
	}
}

// SetDeadline changes the length of later first leases.
func (st *Stream) SetDeadline(deadline time.Duration) {
	st.desk.mu.Lock()
	defer st.desk.mu.Unlock()
	st.deadline = deadline
}

func (st *Stream) hasRoom() bool { return !st.held.Reaches(st.limit) }

// room is what its next response may have, up to a size.
func (st *Stream) room(bytes int) proxy.Limits {
	left := st.limit.Minus(st.held)
	return proxy.Limits{Messages: min(left.Messages, st.most), Bytes: min(left.Bytes, bytes)}
}

// Next waits for messages and leases at most the given number. It returns them
// encoded as the received_messages field. The caller owns the result, and may recycle it.
func (st *Stream) Next(ctx context.Context, most int) ([]byte, error) {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), st.desk.lookTime())
		defer cancel()
	}
	for {
		r, err := st.await(ctx, most)
		if err != nil {
			return nil, err
		}
		if encoded, err := r.encode(ctx); len(encoded) > 0 || err != nil {
			return encoded, err
		}
	}
}

// lookTime takes the lock.
func (d *desk) lookTime() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sub.Settings().GetEnableMessageOrdering() {
		return orderedLookTime
	}
	return lookTime
}

// await takes the lock.
func (st *Stream) await(ctx context.Context, most int) (*response, error) {
	d := st.desk
	d.mu.Lock()
	defer d.mu.Unlock()
	st.most, d.waiting = most, append(d.waiting, st)
	defer func() {
		d.waiting = slices.DeleteFunc(d.waiting, func(other *Stream) bool { return other == st })
		d.flush()
	}()
	for {
		if err := cmp.Or(d.ended, ctx.Err()); err != nil {
			return nil, err
		}
		if len(d.ready) > 0 && st.hasRoom() && !d.sub.Paused() {
			st.gather()
			if r := st.grant(); len(r.items) > 0 {
				return r, nil
			}
			continue
		}
		if d.outage != nil {
			return nil, d.outage
		}
		d.allow()
		d.mu.Unlock()
		select {
		case <-st.woken:
		case <-d.over.Done():
		case <-ctx.Done():
		}
		d.mu.Lock()
	}
}

// gather lets go of the lock for a moment, unless there is enough for a full response.
func (st *Stream) gather() {
	d := st.desk
	for began, seen := time.Now(), 0; d.unsent.Messages > seen && !d.unsent.Reaches(st.room(handout.ResponseBytes)) && time.Since(began) < gatherLimit; {
		seen = d.unsent.Messages
		d.allow()
		d.mu.Unlock()
		time.Sleep(gatherPause)
		d.mu.Lock()
	}
}

// grant leases what is ready to the client.
func (st *Stream) grant() *response {
	d := st.desk
	r := &response{desk: d, rules: d.rules, countsAttempts: d.sub.Settings().GetDeadLetterPolicy() != nil}
	room, expires := st.room(handout.ResponseBytes), time.Now().Add(st.deadline)
	// One key that is slow or stuck must leave the client room for the others.
	ofOneKey := max(st.limit.Messages/4, 1)
	for len(d.ready) > 0 && !r.size.Reaches(room) {
		k := d.ready[0]
		d.ready[0], d.ready, k.listed = nil, d.ready[1:], false
		for ; k.out < min(len(k.leases), ofOneKey) && !r.size.Reaches(room); k.out++ {
			l := k.leases[k.out]
			r.items, r.size = append(r.items, item{lease: l, message: l.message}), r.size.Plus(l.Limits)
			l.sent, l.stream, l.expires = true, st, expires
			if !d.isLastAttempt(l) {
				l.message = nil
			}
		}
	}
	st.held, d.unsent = st.held.Plus(r.size), d.unsent.Minus(r.size)
	return r
}

// takeBack undoes the grant of the last message that is out of its line.
func (d *desk) takeBack(l *lease, m *message.Message) {
	l.free()
	l.sent, l.message, d.unsent = false, m, d.unsent.Plus(l.Limits)
	l.line.out--
	d.relist(l.line, l.Key)
}
