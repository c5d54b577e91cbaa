package pull

import (
	"context"
	"slices"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/deadletter"
)

// A ledger is the messages that a desk has on lease from its source.
type ledger struct {
	leases       map[uint64]*lease // by serial
	lines        map[string]*line  // by ordering key
	ready        []*line
	held, unsent proxy.Limits
	acks         []proxy.Lease // for the next flush
	// rewound has the keys that were handed back during the current Receive, which may yet bring later messages of theirs.
	rewound map[string]bool
}

func newLedger() ledger {
	return ledger{leases: map[uint64]*lease{}, lines: map[string]*line{}, rewound: map[string]bool{}}
}

type lease struct {
	proxy.Lease
	// message is nil once it is sent, unless its next failure would make it a dead letter.
	message *message.Message
	attempt int
	serial  uint64
	line    *line
	renewed time.Time

	sent    bool
	stream  *Stream // whose flow control it counts against, until it is settled
	expires time.Time
	acked   bool // but an earlier message of its key is not
}

// A line is the leases of one key, or a single one that has no key. The first
// few are out in one response, and the others wait until all of those are settled.
type line struct {
	leases []*lease
	out    int
	listed bool // it is in ready
}

func (d *desk) admit(deliveries []proxy.Delivery, now time.Time) {
	var overtaking []proxy.Lease
	for i := range deliveries {
		delivery := &deliveries[i]
		key := delivery.Lease.Key
		if d.rewound[key] {
			overtaking = append(overtaking, delivery.Lease)
			continue
		}
		l := &lease{Lease: delivery.Lease, message: new(delivery.Message), attempt: delivery.Attempt, serial: d.server.serial.Add(1), line: d.lines[key], renewed: now}
		if l.line == nil {
			l.line = &line{}
		}
		if key != "" {
			d.lines[key] = l.line
		}
		l.line.leases, d.leases[l.serial] = append(l.line.leases, l), l
		d.held, d.unsent = d.held.Plus(l.Limits), d.unsent.Plus(l.Limits)
		d.relist(l.line, key)
	}
	if len(overtaking) > 0 {
		_, _ = d.source.Settle(context.Background(), proxy.Release, 0, overtaking) // that of a key cannot fail
	}
}

// relist lists a line that has something to send, and deletes one that is empty.
func (d *desk) relist(k *line, key string) {
	switch {
	case len(k.leases) == 0:
		delete(d.lines, key)
	case k.out == 0 && !k.listed:
		k.listed, d.ready = true, append(d.ready, k)
	}
}

// free gives a lease's room back to its stream.
func (l *lease) free() {
	if l.stream != nil {
		l.stream.held = l.stream.held.Minus(l.Limits)
		l.stream = nil
	}
}

func (d *desk) forget(l *lease) {
	l.free()
	delete(d.leases, l.serial)
	if d.held = d.held.Minus(l.Limits); !l.sent {
		d.unsent = d.unsent.Minus(l.Limits)
	}
}

// holds reports false for a lease that has ended, perhaps with an earlier one of its key.
func (d *desk) holds(l *lease) bool { return d.leases[l.serial] != nil }

// settle takes the lock.
func (d *desk) settle(what settlement) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.follow(d.server.broker.Known(d.name))
	now, acked := time.Now(), 0
	for _, serial := range what.Serials {
		switch l := d.leases[serial]; {
		case l == nil || l.stream == nil:
		case what.Ack:
			d.ack(l)
			acked++
		case what.Seconds == 0:
			d.nack(l, deadletter.Cause{})
		default:
			l.expires = now.Add(time.Duration(what.Seconds * float64(time.Second)))
		}
	}
	d.stats.Acked += uint64(acked)
	d.stats.Rate.Add(acked, now)
	d.flush()
}

// ack is final only after the earlier ones of the key: if one of those fails, this message returns too.
func (d *desk) ack(l *lease) {
	l.free()
	l.acked = true
	k := l.line
	for k.out > 0 && k.leases[0].acked {
		d.forget(k.leases[0])
		d.acks = append(d.acks, k.leases[0].Lease)
		k.leases[0], k.leases, k.out = nil, k.leases[1:], k.out-1
	}
	d.relist(k, l.Key)
}

// nack spends an attempt.
func (d *desk) nack(l *lease, cause deadletter.Cause) {
	if !d.holds(l) {
		return
	}
	d.stats.Nacked++
	if l.message != nil && d.isLastAttempt(l) && d.ended == nil {
		l.free()
		d.queueLetter(letter{l, deadletter.Letter(l.message, d.name, l.attempt, cause)})
		return
	}
	d.retry(l, cause.Transform)
}

func (d *desk) isLastAttempt(l *lease) bool {
	policy := d.sub.Settings().GetDeadLetterPolicy()
	return policy != nil && l.attempt >= int(policy.GetMaxDeliveryAttempts())
}

// retry backs off even without a retry policy if the failure was ours, since no client paces those.
func (d *desk) retry(l *lease, ours bool) {
	delay := rules.RetryBackoff(d.sub.Settings().GetRetryPolicy()).Delay(l.attempt)
	if ours {
		delay = max(delay, rules.PushBackoff.Delay(l.attempt))
	}
	d.handBack(l, proxy.Retry, delay)
}

// handBack returns a message to the source, and releases the later ones of its key.
func (d *desk) handBack(l *lease, op proxy.Op, delay time.Duration) {
	if !d.holds(l) {
		return
	}
	k := l.line
	i := slices.Index(k.leases, l)
	var leases []proxy.Lease
	for _, later := range k.leases[i:] {
		d.forget(later)
		leases = append(leases, later.Lease)
	}
	k.leases, k.out = slices.Delete(k.leases, i, len(k.leases)), min(k.out, i)
	d.relist(k, l.Key)
	if l.Key != "" {
		d.rewound[l.Key] = true
	}
	d.allow() // first, or the source would fill the room that this makes
	// If these fail, the source's leases run out.
	_, _ = d.source.Settle(context.Background(), op, delay, leases[:1])
	_, _ = d.source.Settle(context.Background(), proxy.Release, 0, leases[1:])
}
