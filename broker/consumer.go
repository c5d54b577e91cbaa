package broker

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
)

// consumeBatch is the most that one Lease returns.
var consumeBatch = Room{Messages: 1000, Bytes: 1 << 20}

// arenaBytes bounds a buffer that several payloads share, all of which one slow message keeps in use.
const arenaBytes = 256 << 10

// A Consumer reads a subscription from inside the process. Since it cannot
// die without the broker, its leases have no deadline and cost the broker no
// memory. It must settle every ticket exactly once.
type Consumer struct {
	s      *Subscription
	epoch  uint64
	holder uint64
	perKey int
	limit  atomic.Pointer[Room] // nil until Allow
	flow   flow
	waiter waiter
}

// Consume returns a consumer that holds at most perKey messages of one
// ordering key at a time. It leases nothing until Allow.
func (s *Subscription) Consume(perKey int) *Consumer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Consumer{s: s, epoch: s.backlog.epoch, holder: s.backlog.nextSerial(), perKey: perKey, waiter: waiter{signal: wake.New()}}
}

// Allow sets how much may be leased and unsettled, by [message.Message.Size].
// It does not take the subscription's lock, which is held across disk reads.
func (c *Consumer) Allow(limit Room) {
	c.limit.Store(&limit)
	c.waiter.signal.Send()
}

// Lease waits for messages, and passes each to take, which must not call the
// broker. It may keep the message until it releases the memory, which holds
// the Data. Expect is a guess at how many there will be.
func (c *Consumer) Lease(ctx context.Context, take func(m *message.Message, memory *recycle.Shared, t Ticket, expect int)) error {
	var (
		decoder message.Decoder
		m       message.Message
		digits  [20]byte
		arena   *recycle.Shared
		free    []byte // the rest of arena
		expect  int
		room    Room
	)
	keep := func(r seglog.Record, t Ticket, attempt int) int {
		if expect == 0 {
			expect = c.s.expect(room, r)
		}
		if err := decoder.Decode(r.Body, &m); err != nil {
			panic(err) // the log encoded it, and its checksum holds
		}
		m.ID, m.PublishTime, m.Attempt = wire.Text(strconv.AppendUint(digits[:0], c.s.topic.messageID(r.Seq), 10)), r.Time, attempt
		decoder.Detach(&m)
		n := len(m.Data)
		if arena == nil || n > len(free) {
			arena.Release()
			free = recycle.Get(max(n, n*min(expect, arenaBytes/max(n, 1))))
			arena = recycle.Share(free)
		}
		m.Data, free = append(free[:0:n], m.Data...), free[n:]
		take(&m, arena.Claim(), t, expect)
		size := m.Size()
		c.flow.add(1, size)
		return size
	}
	defer func() { arena.Release() }()
	return c.s.await(ctx, &c.waiter, func() (pass, error) {
		if limit := c.limit.Load(); limit != nil {
			c.flow.limit = *limit
		}
		room = c.flow.room(consumeBatch)
		if c.epoch != c.s.backlog.epoch {
			room = Room{}
		}
		return pass{room: room, holder: c.holder, perKey: c.perKey, take: keep}, nil
	})
}

// Ack settles messages as delivered. Bytes is their total size.
func (c *Consumer) Ack(tickets []Ticket, bytes int) {
	now := time.Now()
	c.settle(tickets, bytes, func(t Ticket) {
		c.s.backlog.ack(t)
		c.s.active = now
	})
}

// Retry hands back messages that failed, to return after the delay.
func (c *Consumer) Retry(tickets []Ticket, bytes int, delay time.Duration) {
	c.handBack(tickets, bytes, 1, delay)
}

// Release hands back messages without counting an attempt, to return after the delay.
func (c *Consumer) Release(tickets []Ticket, bytes int, delay time.Duration) {
	c.handBack(tickets, bytes, 0, delay)
}

func (c *Consumer) handBack(tickets []Ticket, bytes, attempts int, delay time.Duration) {
	b, now := &c.s.backlog, time.Now()
	c.settle(tickets, bytes, func(t Ticket) {
		if attempts > 0 || delay > 0 {
			b.each(t, func(seq uint64) { b.fail(seq, attempts, t.Key != "", now, delay) })
		}
		b.release(t)
	})
}

// TroubleSince returns what KeepTroubleSince was last given, by any consumer.
func (c *Consumer) TroubleSince() time.Time {
	if millis := c.s.troubleSince.Load(); millis > 0 {
		return time.UnixMilli(millis)
	}
	return time.Time{}
}

// KeepTroubleSince stores since when nothing could be delivered, with the next
// checkpoint. The zero time clears it. Like Allow, it takes no lock.
func (c *Consumer) KeepTroubleSince(since time.Time) {
	if millis := max(since.UnixMilli(), 0); c.s.troubleSince.Swap(millis) != millis {
		c.s.broker.dirty.Send()
	}
}

func (c *Consumer) settle(tickets []Ticket, bytes int, apply func(Ticket)) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	c.flow.add(0, -bytes)
	for _, t := range tickets {
		c.flow.add(-t.Count, 0)
		apply(t)
	}
	c.waiter.signal.Send()
	s.settled()
}

// Valid reports whether a ticket still holds: a seek or retention can end it.
func (c *Consumer) Valid(t Ticket) bool {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return c.s.usable() == nil && c.s.backlog.valid(t)
}
