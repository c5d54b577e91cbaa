package jetstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// Replicas divide the partitions through the owners bucket, whose keys expire:
//
//	<consumer>                     held by the partition's owner
//	<first consumer>.<replica>     one for each replica that is present
//
// A replica's rank among those present gives its share. Nothing else is
// agreed: whoever is short creates any free key.
const (
	// ownerTTL is how long a replica's claim lasts unless it is renewed.
	ownerTTL      = 10 * time.Second
	renewInterval = 2 * time.Second
)

func (o *ordered) presenceKey(replica string) string {
	return o.feed.consumer(0) + "." + replica
}

func (o *ordered) presenceSubject() string { return keySubject(ownersBucket, o.presenceKey(o.replica)) }

// share announces this replica, and returns how many partitions it should own.
// On standby it withdraws instead, unless there is no other to take them.
func (o *ordered) share(ctx context.Context) (int, error) {
	standby := o.standby.Load()
	if !standby {
		if _, err := o.owners.Put(ctx, o.presenceKey(o.replica), nil); err != nil {
			return 0, err
		}
	}
	stream, subjects, err := o.broker.keysOf(ctx, ownersBucket, o.presenceKey("*"))
	if err != nil {
		return 0, err
	}
	present, total := slices.Sorted(maps.Keys(subjects)), len(o.feed.Starts)
	rank := slices.Index(present, o.presenceSubject())
	switch {
	case standby && rank >= 0 && len(present) > 1:
		return 0, o.withdraw(ctx, stream)
	case standby && rank < 0 && len(present) > 0:
		return 0, nil
	case standby:
		return total, nil
	case rank < 0:
		return 0, errors.New("the list of replicas is out of date")
	case total == 1: // the others stand by, rather than take over from a working replica
		return 1, nil
	case rank < total%len(present):
		return total/len(present) + 1, nil
	default:
		return total / len(present), nil
	}
}

// withdraw purges this replica's presence. Deleting the key would leave a marker that still counts.
func (o *ordered) withdraw(ctx context.Context, owners js.Stream) error {
	return owners.Purge(ctx, js.WithPurgeSubject(o.presenceSubject()))
}

// each runs f for every owned partition at once, each under the lock, and waits.
func (o *ordered) each(f func(number int, p *partition)) {
	var all sync.WaitGroup
	for number, p := range o.partitions {
		all.Go(func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			f(number, p)
		})
	}
	o.unlocked(all.Wait)
}

func (o *ordered) tick(ctx context.Context) {
	// Each step has its own time, so that a slow one cannot keep leases from being renewed.
	step := func(limit time.Duration, f func(context.Context)) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		f(ctx)
	}
	if o.orderBuckets == nil {
		step(callTimeout, o.findBuckets)
	}
	if o.orderBuckets == nil {
		return
	}
	step(callTimeout/2, func(ctx context.Context) { o.each(func(number int, p *partition) { o.renew(ctx, number, p) }) })
	step(callTimeout/2, o.rebalance)
	step(callTimeout, func(ctx context.Context) { o.each(func(number int, p *partition) { o.maintain(ctx, number, p) }) })
}

func (o *ordered) findBuckets(ctx context.Context) {
	var found *orderBuckets
	var err error
	o.unlocked(func() { found, err = o.broker.orderBuckets(ctx) })
	o.orderBuckets = found
	o.note(err)
}

func (o *ordered) renew(ctx context.Context, number int, p *partition) {
	asked := time.Now()
	if asked.Sub(p.renewed) < renewInterval {
		return
	}
	var err error
	revision, key := p.revision, p.consumer
	o.unlocked(func() {
		revision, err = o.owners.Update(ctx, key, []byte(o.replica), revision)
		if !errors.Is(err, js.ErrKeyExists) {
			return
		}
		// An earlier renewal may have been stored without our hearing of it.
		if current, getErr := o.owners.Get(ctx, key); getErr == nil && string(current.Value()) == o.replica {
			revision, err = o.owners.Update(ctx, key, []byte(o.replica), current.Revision())
		}
	})
	switch {
	case err == nil:
		p.revision, p.renewed = revision, asked
		o.resume(p)
		_ = o.saveProgress(ctx, p) // it is tried again at the next renewal
	case errors.Is(err, js.ErrKeyExists) || time.Since(p.renewed) > ownerTTL:
		o.broker.log.Warn("partition lost; some of its messages may be delivered again", "subscription", o.name, "partition", number, "error", err)
		o.forget(number, p)
	default:
		o.note(err)
	}
}

// resume lists the keys that were passed over while p could not send.
func (o *ordered) resume(p *partition) {
	if !p.passedOver {
		return
	}
	p.passedOver = false
	for _, seq := range slices.Sorted(maps.Keys(p.entries)) {
		o.reschedule(p.entries[seq].queue)
	}
}

// rebalance marks any surplus as leaving, and acquires what is short.
func (o *ordered) rebalance(ctx context.Context) {
	var share int
	var err error
	o.unlocked(func() { share, err = o.share(ctx) })
	if err != nil {
		o.note(err)
		return
	}
	if len(o.partitions) == 0 {
		o.note(nil)
	}
	for i, number := range slices.Sorted(maps.Keys(o.partitions)) {
		p := o.partitions[number]
		p.leaving = i >= share
		if !p.leaving {
			o.resume(p)
		}
	}
	for _, number := range rand.Perm(len(o.feed.Starts)) {
		if len(o.partitions) >= share || ctx.Err() != nil {
			return
		}
		if o.partitions[number] != nil {
			continue
		}
		p := &partition{
			consumer: o.feed.consumer(number), renewed: time.Now(), reconnects: o.broker.conn.Stats().Reconnects,
			inherited: map[uint64]int{}, entries: map[uint64]*entry{}, keys: map[string]*keyQueue{},
		}
		o.unlocked(func() { p.revision, err = o.owners.Create(ctx, p.consumer, []byte(o.replica)) })
		if err == nil {
			o.partitions[number] = p
		}
	}
}

// maintain hands over a partition that has finished leaving, and restarts one that is not reading.
func (o *ordered) maintain(ctx context.Context, number int, p *partition) {
	var err error
	p.slow, p.acked = p.acked*slowTicks < len(p.entries)-p.out, 0
	if reconnects := o.broker.conn.Stats().Reconnects; reconnects != p.reconnects && p.puller != nil {
		p.puller.close() // acks may have been lost, and a restart sends them again
		p.reconnects = reconnects
	}
	if now := time.Now(); p.leaving && p.out == 0 {
		if err = o.saveProgress(ctx, p); err == nil { // or the next owner would repeat messages
			err = o.release(ctx, number, p)
		}
	} else if p.sending(now) && !p.puller.working(now) {
		err = o.restart(ctx, number, p)
	}
	if err != nil {
		o.note(err)
	}
}

func (o *ordered) release(ctx context.Context, number int, p *partition) error {
	err := o.saveProgress(ctx, p)
	o.forget(number, p)
	o.unlocked(func() {
		err = errors.Join(err, o.owners.Delete(ctx, p.consumer, js.LastRevision(p.revision)))
	})
	return err
}

func (o *ordered) close(ctx context.Context) error {
	stream, err := o.broker.js.Stream(ctx, "KV_"+ownersBucket)
	if err == nil {
		err = o.withdraw(ctx, stream)
	}
	o.each(func(number int, p *partition) {
		released := o.release(ctx, number, p)
		err = cmp.Or(err, released)
	})
	return err
}
