package proxy

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/rules"
)

const (
	keepInterval  = time.Second
	extendTimeout = 4 * time.Second
)

var (
	errLost    = errors.New("the lease was lost")
	errOverdue = errors.New("the destination did not answer within SIDEPOST_MAX_EXTENSION")
)

// A term is when a group of leases expires, and when to extend it.
type term struct{ renew, expires time.Time }

func newTerm(start time.Time, length time.Duration) term {
	expires := start.Add(length)
	return term{expires.Add(-min(length/2, 15*time.Second)), expires}
}

func (t term) sooner(other term) term {
	if t.expires.IsZero() || (!other.expires.IsZero() && other.expires.Before(t.expires)) {
		return other
	}
	return t
}

func (t term) due(now time.Time) bool { return !t.expires.IsZero() && !now.Before(t.renew) }

// A receipt is the messages of one Receive. Their leases are extended together.
type receipt struct {
	items    []item
	live     int
	received time.Time
	term     term
}

// leases tracks what needs extending, and how long messages tend to be held.
type leases struct {
	receipts map[*receipt]struct{}
	wake     wake.Signal
	// holds counts recent messages by the whole seconds for which they were held.
	holds [rules.MaxAckDeadline/time.Second + 1]uint32
}

func (l *leases) open(deliveries []Delivery, now time.Time, length time.Duration) *receipt {
	r := &receipt{items: make([]item, len(deliveries)), live: len(deliveries), received: now, term: newTerm(now, length)}
	for i := range deliveries {
		r.items[i].Delivery, r.items[i].receipt = &deliveries[i], r
	}
	l.receipts[r] = struct{}{}
	l.wake.Send()
	return r
}

// close forgets a settled message, and releases its payload.
func (l *leases) close(it *item, now time.Time) {
	r := it.receipt
	l.holds[min(now.Sub(r.received), rules.MaxAckDeadline).Abs()/time.Second]++
	it.Memory.Release()
	*it.Delivery = Delivery{}
	it.Delivery = nil
	r.live--
	if r.live == 0 {
		delete(l.receipts, r)
	}
}

// usualHold is the 99th percentile of recent holds. Each call ages them.
func (l *leases) usualHold() time.Duration {
	var total uint32
	for _, n := range l.holds {
		total += n
	}
	var usual int
	var seen uint32
	for seconds, n := range l.holds {
		if seen < total-total/100 {
			usual = seconds + 1
		}
		seen += n
		if total > 1000 {
			l.holds[seconds] /= 2
		}
	}
	return time.Duration(usual) * time.Second
}

// keepLeases does the upkeep that goes by the clock, and sleeps while there is none.
func (p *Proxy) keepLeases(ctx context.Context) {
	timer := time.NewTimer(keepInterval)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		p.mu.Lock()
		p.extendDue(ctx)
		now := time.Now()
		for b := range p.batches {
			// The extra interval lets a push timeout of the same length come first.
			if b.open && now.Sub(b.started) > p.opts.MaxExtension+keepInterval {
				b.cancel(errOverdue)
			}
		}
		idle := p.shrinkIdle(now) && p.flow.held.Messages == 0
		p.advance(now)
		p.mu.Unlock()
		if idle {
			select {
			case <-p.leases.wake:
			case <-ctx.Done():
			}
		}
		timer.Reset(keepInterval)
	}
}

// extendDue extends the leases that are near their end. It lets go of the lock meanwhile.
func (p *Proxy) extendDue(ctx context.Context) {
	type group struct {
		term   *term
		old    term
		leases []Lease
	}
	var groups []group
	var due []Lease
	now, length := time.Now(), p.leases.usualHold()
	add := func(t *term, old term, since time.Time, from int) {
		groups = append(groups, group{t, old, due[from:]})
		length = max(length, now.Sub(since)) // what has taken long is likely to take longer
	}
	for r := range p.leases.receipts {
		if from := len(due); r.term.due(now) {
			for i := range r.items {
				if it := &r.items[i]; it.Delivery != nil && !it.lost {
					due = append(due, it.Lease)
				}
			}
			add(&r.term, r.term, r.received, from)
			r.term = term{}
		}
	}
	for b := range p.batches {
		if from, old := len(due), b.term.sooner(b.unextendedTerm); len(b.leases) > 0 && (b.term.due(now) || b.unextendedTerm.due(now)) {
			if b.term.due(now) {
				b.term, b.extendedCount = term{}, 0
			}
			due = append(due, b.leases[b.extendedCount:]...)
			b.unextendedTerm, b.extendedCount = term{}, len(b.leases)
			add(&b.term, old, b.started, from)
		}
	}
	length = max(length.Round(time.Second), cmp.Or(p.opts.MinPerExtension, rules.MinAckDeadline))
	length = min(length, cmp.Or(p.opts.MaxPerExtension, rules.MaxAckDeadline), cmp.Or(p.traits.MaxLease, rules.MaxAckDeadline))
	for _, g := range groups {
		*g.term = g.term.sooner(newTerm(now, length))
	}
	if len(due) == 0 { // every due lease was lost already
		return
	}

	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, extendTimeout)
	lost, err := p.source.Settle(ctx, Extend, length, due)
	cancel()
	p.mu.Lock()

	if err == nil {
		p.status.Extensions += uint64(len(due))
	} else {
		p.opts.Log.Warn("cannot extend leases", "leases", len(due), "error", err)
		for _, g := range groups {
			*g.term = g.term.sooner(g.old)
			if !time.Now().Before(g.old.expires) {
				lost = append(lost, g.leases...)
			}
		}
	}
	if len(lost) > 0 {
		p.lose(lost)
	}
}

func isLost(it *item) bool { return it.lost }

// lose gives up messages that the broker will send elsewhere. A batch is
// cancelled once it has nothing else in it.
func (p *Proxy) lose(lost []Lease) {
	p.opts.Log.Warn("leases lost; their messages may be delivered again", "leases", len(lost))
	type identity struct {
		id, key string
		index   uint64
	}
	gone := make(map[identity]bool, len(lost))
	for _, l := range lost {
		gone[identity{l.ID, l.Key, l.Index}] = true
	}
	kept := func(l Lease) bool { return !gone[identity{l.ID, l.Key, l.Index}] }

	for r := range p.leases.receipts {
		for i := range r.items {
			if it := &r.items[i]; it.Delivery != nil && !kept(it.Lease) {
				it.lost = true
			}
		}
	}
	p.handBackWhere(isLost)
	for b := range p.batches {
		if b.open && !slices.ContainsFunc(b.leases, kept) && !slices.ContainsFunc(b.items, func(it *item) bool { return !it.lost }) {
			b.cancel(errLost)
		}
	}
}
