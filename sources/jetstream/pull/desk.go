package pull

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/handout"
	"github.com/sidepost/sidepost/rules/relation"
	"github.com/sidepost/sidepost/rules/transform"
	"github.com/sidepost/sidepost/sources/jetstream"
)

const (
	tickInterval = 100 * time.Millisecond
	// After this long without a client, a desk leaves its messages and partitions to other replicas.
	linger = time.Second
	// After this long without a client, and once no lease is out, it closes.
	idleLimit = 3 * time.Second

	// perKey is the most messages of one ordering key that a response has.
	perKey = 100
	// maxLeases bounds what clients without flow control can hold of one subscription through one replica.
	maxLeases = 100_000
	// maxUnsentBytes bounds the messages that wait for a client, or for earlier ones of their key.
	maxUnsentBytes = 16 << 20
)

// fetchAhead is the most that is asked of the source for the clients that wait.
var fetchAhead = proxy.Limits{Messages: 2000, Bytes: 4 << 20}

// A desk serves this replica's clients of one generation of a subscription, from one source.
type desk struct {
	server *Server
	name   string
	hash   uint64
	source *jetstream.Source
	joined wake.Signal
	over   context.Context // ends with the desk
	finish context.CancelFunc
	tasks  sync.WaitGroup

	mu     sync.Mutex
	sub    *jetstream.Subscription
	rules  func() (handout.Sieve, error) // an unused one, compiled at the first pull
	ended  error                         // why it serves no more
	outage error
	stats  broker.Stats

	streams    int
	waiting    []*Stream // those in Next, longest first
	lastClient time.Time
	interrupt  context.CancelFunc // stops the source from asking for more

	ledger
	letters    []letter
	forwarding bool
}

func compileRules(settings *pubsubpb.Subscription) func() (handout.Sieve, error) {
	return sync.OnceValues(func() (r handout.Sieve, err error) {
		if r.Filter, err = filter.Parse(settings.GetFilter()); err == nil {
			r.Chain, err = transform.Compile(settings.GetMessageTransforms())
		}
		return r, err
	})
}

func newDesk(s *Server, sub *jetstream.Subscription, earlier broker.Stats) *desk {
	name := sub.Settings().GetName()
	d := &desk{
		server: s, name: name, hash: hashOf(name), source: sub.Open(perKey), joined: wake.New(),
		sub: sub, rules: compileRules(sub.Settings()), stats: earlier, interrupt: func() {}, ledger: newLedger(),
	}
	d.over, d.finish = context.WithCancel(context.Background())
	return d
}

func checkPullable(name string, sub *jetstream.Subscription) error {
	if sub == nil {
		return relation.NotFound("subscription", name)
	}
	return cmp.Or(relation.CheckAttached(sub.Settings()), relation.CheckPullable(sub.Settings()))
}

// follow takes up a subscription's newest state, which is nil if it was deleted.
func (d *desk) follow(sub *jetstream.Subscription) {
	if sub == d.sub {
		return
	}
	if err := checkPullable(d.name, sub); err != nil {
		d.end(err)
		return
	}
	if sub.Generation() != d.sub.Generation() {
		d.end(status.Errorf(codes.Unavailable, "the backlog of %s was replaced; pull again", d.name))
		return
	}
	if sub.Settings() != d.sub.Settings() {
		d.rules = compileRules(sub.Settings())
	}
	d.sub = sub
	d.flush()
}

func (d *desk) end(reason error) {
	d.ended = cmp.Or(d.ended, reason)
	d.finish()
}

// run takes the lock. It serves until the desk ends, and then hands everything back.
func (d *desk) run() {
	d.tasks.Go(d.receive)
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for d.over.Err() == nil {
		select {
		case now := <-ticker.C:
			d.tick(now)
		case <-d.over.Done():
		}
	}
	d.tasks.Wait()
	d.mu.Lock()
	for _, l := range d.inOrder(func(*lease) bool { return true }) {
		d.handBack(l, proxy.Release, 0)
	}
	d.flush()
	d.mu.Unlock()
	if err := d.source.Close(); err != nil {
		d.server.log.Warn("cannot hand back the messages of pull clients", "subscription", d.name, "error", err)
	}
}

// receive takes the lock. It reads from the source for as long as there are clients.
func (d *desk) receive() {
	for {
		select {
		case <-d.joined:
		case <-d.over.Done():
			return
		}
		ctx, cancel := context.WithCancel(d.over)
		d.mu.Lock()
		if d.interrupt = cancel; d.streams == 0 {
			cancel()
		}
		d.mu.Unlock()
		for d.receiveOnce(ctx) {
		}
	}
}

// receiveOnce takes the lock, and reports false once the source has stopped asking for messages.
func (d *desk) receiveOnce(ctx context.Context) bool {
	d.mu.Lock()
	clear(d.rewound)
	d.mu.Unlock()
	deliveries, err := d.source.Receive(ctx)
	interrupted := err != nil && ctx.Err() != nil
	d.mu.Lock()
	d.admit(deliveries, time.Now())
	if d.outage = nil; err != nil && !interrupted {
		d.outage = status.Error(codes.Unavailable, err.Error())
	}
	d.flush()
	d.mu.Unlock()
	if err != nil && !interrupted {
		_ = backoff.Reconnect.Wait(ctx, 1) // the next call sees that ctx has ended
	}
	return !interrupted
}

// tick takes the lock.
func (d *desk) tick(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.follow(d.server.broker.Known(d.name)); d.ended != nil {
		return
	}
	for _, l := range d.inOrder(func(l *lease) bool { return l.stream != nil && now.After(l.expires) }) {
		d.nack(l, deadletter.Cause{})
	}
	d.renew(now)
	if idle := now.Sub(d.lastClient); d.streams == 0 && idle > linger {
		d.source.Standby(true)
		for _, l := range d.inOrder(func(l *lease) bool { return !l.sent }) {
			d.handBack(l, proxy.Release, 0)
		}
		if idle > idleLimit && len(d.leases) == 0 {
			d.end(broker.ErrClosed)
		}
	}
	d.flush()
}

// renew extends the source's leases, whose length has nothing to do with a client's deadline.
func (d *desk) renew(now time.Time) {
	length := d.source.Traits().Lease
	due, leases := map[proxy.Lease]*lease{}, []proxy.Lease{}
	for _, l := range d.leases {
		if now.Sub(l.renewed) > length/3 {
			l.renewed, due[l.Lease], leases = now, l, append(leases, l.Lease)
		}
	}
	if len(leases) == 0 {
		return
	}
	lost, _ := d.source.Settle(context.Background(), proxy.Extend, length, leases) // Receive reports an outage
	for _, l := range lost {
		d.handBack(due[l], proxy.Release, 0)
	}
}

// inOrder returns the leases that match, oldest first.
func (d *desk) inOrder(match func(*lease) bool) (found []*lease) {
	for l := range maps.Values(d.leases) {
		if match(l) {
			found = append(found, l)
		}
	}
	slices.SortFunc(found, func(a, b *lease) int { return cmp.Compare(a.serial, b.serial) })
	return found
}

// flush ends every change of the ledger. It tells the source what was acked
// and how much is wanted, and wakes a client if there is something for it.
func (d *desk) flush() {
	d.allow()
	if len(d.acks) > 0 {
		_, _ = d.source.Settle(context.Background(), proxy.Ack, 0, d.acks) // a lost ack brings the message again
		d.acks = d.acks[:0]
	}
	if len(d.ready) == 0 && d.outage == nil {
		return
	}
	for _, st := range d.waiting {
		if st.hasRoom() {
			st.woken.Send()
			return
		}
	}
}

// allow lets the source lease only what the waiting clients can take, and leaves the rest to other replicas.
func (d *desk) allow() {
	var wanted proxy.Limits
	for i := 0; i < len(d.waiting) && !wanted.Reaches(fetchAhead) && !d.sub.Paused(); i++ {
		if st := d.waiting[i]; st.hasRoom() {
			wanted = wanted.Plus(st.room(fetchAhead.Bytes))
		}
	}
	d.source.Allow(d.held.Plus(proxy.Limits{
		Messages: max(min(wanted.Messages-len(d.ready), fetchAhead.Messages, maxLeases-d.held.Messages), 0),
		Bytes:    max(min(wanted.Bytes, fetchAhead.Bytes, maxUnsentBytes-d.unsent.Bytes), 0),
	}))
}
