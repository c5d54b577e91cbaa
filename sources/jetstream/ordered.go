package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/sidepost/sidepost/internal/timeq"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

const (
	// A partition reads partitionAhead messages ahead, and up to maxWaiting when
	// those cannot be sent, in search of other keys. A slow one may also use
	// what the others leave of theirs.
	partitionAhead = 256
	maxWaiting     = 10_000
	// slowTicks is how long a slow partition needs at least to deliver what it has read.
	slowTicks = 10
	// payloadBudget bounds the payloads that wait. Others are read again when their turn comes.
	payloadBudget = 16 << 20
	takeBytes     = 4 << 20
	// orderedLease is short so that the proxy soon hears of a lost partition.
	orderedLease = 3 * time.Second
)

// ordered is an ordered subscription. JetStream redelivers out of order, so a
// replica reads only the partitions that it owns, never naks, and keeps each
// key's queue, delays and attempts itself.
type ordered struct {
	*Source
	*orderBuckets // nil until a tick has found them
	perKey        int
	replica       string

	partitions map[int]*partition // that this replica owns

	ready    []*keyQueue
	delayed  timeq.Queue[*keyQueue]
	out      map[uint64]*entry // by lease index
	serial   uint64
	payloads int // bytes held by waiting entries
}

// An entry is a message that was read and is not acked.
type entry struct {
	queue    *keyQueue
	seq      uint64
	reply    string
	size     int
	payload  *message.Message // nil if it is out, or must be read again
	failures int
	due      time.Time
	index    uint64 // of its lease, while it is out
}

// A keyQueue is the entries of one key, or a single one that has no key. The
// first few are out on lease.
type keyQueue struct {
	partition *partition
	name      string
	entries   []*entry
	out       int
	listed    bool // it is in ready or delayed
}

func newOrdered(s *Source, perKey int) *ordered {
	return &ordered{Source: s, perKey: perKey, replica: rand.Text(), partitions: map[int]*partition{}, out: map[uint64]*entry{}}
}

func (o *ordered) traits() proxy.Traits {
	return proxy.Traits{Lease: orderedLease, MaxLease: orderedLease, DelaysRetries: true, Shared: true, SettleDelay: time.Millisecond}
}

// add queues a message that p has not seen before.
func (o *ordered) add(p *partition, msg *nats.Msg, meta *nats.MsgMetadata, failures int) {
	m := &message.Message{}
	if !o.read(msg, meta.Sequence.Stream, meta.Timestamp, m) {
		_ = o.reply(msg.Reply, replyAck) // else it comes again, and is acked then
		return
	}
	k := p.keys[m.OrderingKey]
	if k == nil {
		k = (&keyQueue{partition: p, name: strings.Clone(m.OrderingKey)})
		if k.name != "" {
			p.keys[k.name] = k
		}
	}
	e := &entry{queue: k, seq: meta.Sequence.Stream, reply: msg.Reply, size: m.Size(), failures: failures}
	if o.payloads < payloadBudget && len(k.entries) < maxWaiting {
		e.payload, o.payloads = m, o.payloads+e.size
	}
	k.entries, p.entries[e.seq] = append(k.entries, e), e
	o.reschedule(k)
}

// reschedule lists k as ready if it has a message to send, and deletes k if it is empty.
func (o *ordered) reschedule(k *keyQueue) {
	if len(k.entries) == 0 && k.partition.keys[k.name] == k {
		delete(k.partition.keys, k.name)
	} else if !k.listed && k.out < min(len(k.entries), o.perKey) {
		k.listed = true
		o.ready = append(o.ready, k)
	}
}

func (o *ordered) take(ctx context.Context, now time.Time) ([]proxy.Delivery, time.Time) {
	for k, ok := o.delayed.PopDue(now); ok; k, ok = o.delayed.PopDue(now) {
		k.listed = false
		o.reschedule(k)
	}
	var leased []proxy.Delivery
	var unread []int
	start := o.held.Bytes
	open := func() bool { return o.hasRoom() && o.held.Bytes-start < takeBytes }
	for len(o.ready) > 0 && open() {
		k := o.ready[0]
		o.ready[0], o.ready, k.listed = nil, o.ready[1:], false
		if !k.partition.sending(now) {
			k.partition.passedOver = true
			continue
		}
		for ; k.out < min(len(k.entries), o.perKey) && open(); k.out++ {
			e := k.entries[k.out]
			if e.due.After(now) {
				k.listed = true
				o.delayed.Push(e.due, k)
				break
			}
			if e.payload == nil {
				unread = append(unread, len(leased))
			}
			leased = append(leased, o.lease(e))
		}
		o.reschedule(k)
	}
	o.refill(now)
	if len(unread) > 0 {
		leased = o.readAgain(ctx, leased, unread)
	}
	return leased, o.delayed.Next()
}

func (o *ordered) lease(e *entry) (d proxy.Delivery) {
	o.serial++
	e.index, o.out[o.serial] = o.serial, e
	e.queue.partition.out++
	if e.payload != nil {
		d.Message = *e.payload
		o.dropPayload(e)
	}
	d.Attempt = e.failures + 1
	d.Lease = proxy.Lease{Key: e.queue.name, Index: e.index, Messages: 1, Bytes: e.size}
	o.held = o.held.Plus(d.Lease.Limits)
	return d
}

func (o *ordered) dropPayload(e *entry) {
	if e.payload != nil {
		e.payload, o.payloads = nil, o.payloads-e.size
	}
}

// readAgain fills in the deliveries at the given positions from the stream. If
// it cannot, it takes all of them back, so that none overtakes.
func (o *ordered) readAgain(ctx context.Context, leased []proxy.Delivery, unread []int) []proxy.Delivery {
	undo := func(op proxy.Op, d proxy.Delivery) {
		o.held = o.held.Minus(d.Lease.Limits)
		_, _ = o.settle(op, 0, []proxy.Lease{d.Lease}) // a lost ack is sent again when the message is
	}
	for _, i := range unread {
		d := &leased[i]
		e := o.out[d.Lease.Index]
		if e == nil { // its partition was lost meanwhile
			continue
		}
		found, err := o.get(ctx, e.seq)
		if err != nil && !errors.Is(err, js.ErrMsgNotFound) {
			o.note(err)
			for _, d := range leased {
				undo(proxy.Release, d)
			}
			return nil
		}
		if err != nil {
			o.expired++
		}
		if err != nil || !o.read(found.Msg, e.seq, found.time, &d.Message) {
			undo(proxy.Ack, *d)
			d.Lease = proxy.Lease{}
		}
		d.Attempt = e.failures + 1
	}
	return slices.DeleteFunc(leased, func(d proxy.Delivery) bool {
		if o.out[d.Lease.Index] != nil {
			return false
		}
		o.held = o.held.Minus(d.Lease.Limits)
		return true
	})
}

func (o *ordered) get(ctx context.Context, seq uint64) (found stored, err error) {
	o.unlocked(func() {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		found, err = o.broker.get(ctx, o.feed.Stream, getRequest{Sequence: seq})
	})
	return found, err
}

// refill asks for no more than would fit the budget for payloads, unless nothing can be sent.
func (o *ordered) refill(now time.Time) {
	starved, coming, spare := len(o.ready) == 0 && o.hasRoom(), 0, partitions*maxWaiting
	for _, p := range o.partitions {
		spare -= len(p.entries)
		if p.puller.working(now) {
			coming += p.puller.claimed
		}
	}
	for _, p := range o.partitions {
		waiting := len(p.entries) - p.out
		short := waiting < partitionAhead && o.payloads+coming < payloadBudget/2
		searching := starved && coming < payloadBudget/2 && spare > 0 && (waiting < maxWaiting || p.slow)
		if (short || searching) && p.sending(now) && p.puller.working(now) && p.puller.open == 0 {
			coming -= p.puller.claimed
			p.puller.request(partitionAhead, now)
			coming += p.puller.claimed
		}
	}
}

func (o *ordered) settle(op proxy.Op, d time.Duration, leases []proxy.Lease) (lost []proxy.Lease, err error) {
	now := time.Now()
	for _, l := range leases {
		e := o.out[l.Index]
		switch {
		case e == nil && (op == proxy.Ack || op == proxy.Extend), e != nil && op == proxy.Extend && !e.queue.partition.owned(now):
			lost = append(lost, l)
		case e == nil || op == proxy.Extend:
		case op == proxy.Ack:
			o.remove(e)
			err = cmp.Or(err, o.reply(e.reply, replyAck))
		case op == proxy.Retry:
			e.failures++
			e.queue.partition.changed = true
			fallthrough
		default:
			if d > 0 {
				e.due = now.Add(d)
			}
			o.rewind(e)
		}
	}
	return lost, err
}

func (o *ordered) endLease(e *entry) {
	delete(o.out, e.index)
	e.queue.out--
	e.queue.partition.out--
}

func (o *ordered) remove(e *entry) {
	k := e.queue
	o.endLease(e)
	if i := slices.Index(k.entries, e); i == 0 {
		k.entries[0], k.entries = nil, k.entries[1:]
	} else {
		k.entries = slices.Delete(k.entries, i, i+1)
	}
	delete(k.partition.entries, e.seq)
	k.partition.changed = true
	k.partition.acked++
	o.reschedule(k)
}

// rewind takes back e and the later entries of its key.
func (o *ordered) rewind(e *entry) {
	k := e.queue
	for _, later := range k.entries[slices.Index(k.entries, e):k.out] {
		o.endLease(later)
	}
	o.reschedule(k)
}

// pause has nothing to do: nobody else could be given these partitions' messages.
func (o *ordered) pause(context.Context) {}
