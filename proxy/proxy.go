// Package proxy is the delivery loop. It leases messages from a [Source],
// batches them for a [Sink] and settles each by its outcome, and so is the one
// place that knows of flow control, order, attempts, backoff and dead letters.
// Whose fault a failure is, it decides in blame.go and trouble.go.
//
// A message moves through these hands:
//
//	receive ─► queue ─► batch ─► settle
//	             ▲        │ refused
//	             └ wait ◄─┴─► dead letter
//
// One mutex guards all of it. Methods expect it to be held unless they are the
// body of a goroutine or say otherwise, and it is never held across a call
// that can block.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/transform"
)

// Options are a subscription's delivery settings. Only Subscription is required.
type Options struct {
	// Subscription is the full resource name.
	Subscription string
	// Outstanding limits what is leased and unsettled. A zero field adapts to the sink.
	Outstanding Limits
	// MaxExtension bounds one delivery, from its start. The default is an hour.
	MaxExtension time.Duration
	// MinPerExtension and MaxPerExtension bound each extension of a lease.
	MinPerExtension, MaxPerExtension time.Duration
	// Retry is the retry policy. A failed message waits the longer of it and the push backoff.
	Retry backoff.Policy
	// DeadLetterTopic, if set, takes a message whose attempt number MaxAttempts fails.
	DeadLetterTopic string
	MaxAttempts     int
	// Filter is for a broker that does not apply it. Transforms run on each attempt.
	Filter     *filter.Filter
	Transforms *transform.Chain
	// Intents, if set, makes the export exactly-once. The sink must be a [Settler].
	Intents IntentKeeper
	// RateLimit caps the batches that an adaptive sink starts per second.
	RateLimit float64
	// Beside, if set, is a running proxy with the same destination. The two share one pace.
	Beside *Proxy
	// Paused starts it as after [Proxy.Pause].
	Paused bool
	// Earlier, if set, is the last status of the proxy that this one replaces. Its counts go on.
	Earlier *Status
	// Budget is shared with the other proxies of the process. Nil sets no limit.
	Budget *Budget
	// Ready is polled, and nothing is pulled or sent while it returns an error.
	Ready func(context.Context) error
	// Check looks at the destination without sending to it. It is repeated from
	// the start until it passes, so that an outage shows before any message meets it.
	Check func(context.Context) error
	// Reach, if set, finds out without a message whether an outage may be over.
	Reach func(context.Context) error

	Log *slog.Logger
	// LogIDs logs every delivered message, not only those that fail.
	LogIDs bool
}

// A Proxy delivers one subscription.
type Proxy struct {
	source Source
	sink   Sink
	traits Traits
	shape  Shape
	opts   Options

	pull         context.Context // ends when the drain begins
	stopPulling  context.CancelFunc
	pulling      sync.WaitGroup
	work         context.Context // parent of every batch and dead letter
	stopWork     context.CancelFunc
	working      sync.WaitGroup
	stopSettling context.CancelFunc
	settling     sync.WaitGroup

	transforming                       chan struct{} // holds a token for each message in the transforms
	transformedBytes, transformedLimit atomic.Int64  // of the results in uncommitted batches

	mu       *sync.Mutex // shared by the members of the gate
	draining bool
	paused   bool
	flushing bool // no batch waits for more messages
	queue    queue
	stripes  stripes
	flow     flow
	account  account
	waits    waits
	leases   leases
	outbox   outbox
	status   Status

	gate      *gate
	wantsTurn bool  // a message waits at the gate
	limitedBy Limit // what last held one back there

	histories     histories
	evidence      evidence
	trouble       trouble
	busyAtPass    uint32 // evidence.passes after the last trouble that was Busy
	resting       bool   // it is paused or on standby, and needs no message now
	notReady      error
	notReadySince time.Time

	batches    map[*batch]struct{} // one per worker
	running    int                 // uncommitted batches
	starting   bool                // a worker is about to look for a batch
	letters    []*item             // waiting to be forwarded
	forwarding bool                // a goroutine is forwarding them

	alarm   *time.Timer
	alarmAt time.Time
	room    wake.Signal // for the receiver
	idle    wake.Signal // for Drain
}

// Start begins to deliver from source to sink. The caller closes both after Drain.
func Start(source Source, sink Sink, opts Options) *Proxy {
	opts.MaxExtension = cmp.Or(opts.MaxExtension, time.Hour)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler)).With("subscription", opts.Subscription)
	opts.Budget = cmp.Or(opts.Budget, unlimitedBudget())
	shape := sink.Shape()
	shape.Concurrency = max(shape.Concurrency, 1)
	shape.Batch.Messages = cmp.Or(shape.Batch.Messages, math.MaxInt)
	shape.Batch.Bytes = cmp.Or(shape.Batch.Bytes, math.MaxInt)
	shape.Linger = min(shape.Linger, opts.MaxExtension/10*9) // leave time to commit

	p := &Proxy{
		source: source, sink: sink, traits: source.Traits(), shape: shape, opts: opts,
		queue: queue{plain: lane{arrived: wake.New()}, lanes: map[Route]*lane{}, keys: map[string]*key{}, barriers: map[string]*barrier{}},
		mu:    new(sync.Mutex), gate: newGate(shape, opts.RateLimit),
		account: account{Budget: opts.Budget}, transforming: make(chan struct{}, opts.Budget.transforms()),
		stripes:   stripes{count: 1, seed: maphash.MakeSeed()},
		histories: histories{seed: maphash.MakeSeed()},
		leases:    leases{receipts: map[*receipt]struct{}{}, wake: wake.New()},
		outbox:    outbox{some: wake.New(), enough: wake.New()},
		status:    Status{Counts: countsAfter(opts.Earlier)}, paused: opts.Paused,
		batches: map[*batch]struct{}{},
		room:    wake.New(), idle: wake.New(),
	}
	if opts.Beside != nil && shape.Adaptive {
		p.mu, p.gate = opts.Beside.mu, opts.Beside.gate
	}
	// Such a broker's count cannot decide a dead letter, so the proxy keeps failed messages and counts for itself.
	if p.traits.CountsHandBacks && opts.DeadLetterTopic != "" {
		p.traits.DelaysRetries = false
	}
	if keeper, ok := source.(TroubleKeeper); ok {
		p.trouble.since, p.trouble.chargedAt = keeper.TroubleSince(), time.Now()
	}
	var settling context.Context
	p.pull, p.stopPulling = context.WithCancel(context.Background())
	settling, p.stopSettling = context.WithCancel(context.Background())
	p.work, p.stopWork = context.WithCancel(context.Background())

	p.mu.Lock()
	defer p.mu.Unlock()
	p.gate.members = append(p.gate.members, p)
	if opts.Ready != nil {
		p.notReadySince = time.Now()
		p.notReady = errors.New("waiting for the first answer from the ready URL")
		p.pulling.Go(func() { p.pollReady(p.pull) })
	}
	if opts.Check != nil {
		p.pulling.Go(func() { p.awaitDestination(p.pull) })
	}
	p.pulling.Go(func() { p.receive(p.pull) })
	p.settling.Go(func() { p.keepLeases(settling) })
	p.settling.Go(func() { p.settle(settling) })
	p.advance(time.Now())
	return p
}

// Flush commits the messages that have been received, without waiting for more
// to fill a batch. It takes the lock, and does not wait.
func (p *Proxy) Flush() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flushing = true
	p.queue.wakeFilling()
}

// Pause lets the batches under way finish, starts no other, and hands back what
// waits, until it is called with false. It takes the lock, and does not wait.
func (p *Proxy) Pause(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.paused = on
	p.advance(time.Now())
}

// settleGrace is how long Drain goes on past its deadline to settle what is left.
const settleGrace = time.Second

// Drain stops pulling, hands back what has not started, and waits for the rest
// to finish. When ctx ends it cancels the rest and hands that back too. It
// returns once every goroutine has, and must be called exactly once.
func (p *Proxy) Drain(ctx context.Context) {
	if ctx.Err() != nil { // before an open file hears of the drain, and is committed
		p.stopWork()
	}
	p.finishLanes(ctx)
	p.mu.Lock()
	p.draining = true
	p.advance(time.Now())
	p.mu.Unlock()

	// Hand nothing back while a stream is open, or it would come straight here again.
	p.stopPulling()
	p.pulling.Wait()

	for !p.handBackUnstarted() && ctx.Err() == nil {
		select {
		case <-p.idle:
		case <-ctx.Done():
		}
	}
	p.stopWork()
	p.working.Wait()
	p.handBackUnstarted()

	overdue := time.AfterFunc(settleGrace, p.stopSettling)
	defer overdue.Stop()
	for !p.settled() {
		<-p.idle
	}
	p.stopSettling()
	p.settling.Wait()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.account.report(0)
	p.gate.members = slices.DeleteFunc(p.gate.members, func(member *Proxy) bool { return member == p })
	p.passOn(time.Now())
}

// handBackUnstarted takes the lock, and reports whether all work has ended.
func (p *Proxy) handBackUnstarted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.alarm != nil {
		p.alarm.Stop()
	}
	// A key that is in a batch follows that batch, so that its acks go first.
	p.handBackWhere(func(it *item) bool { return it.key == nil || it.key.batch == nil })
	p.outbox.enough.Send()
	return p.running == 0 && !p.forwarding
}

// advance starts whatever the last change of state has made possible.
func (p *Proxy) advance(now time.Time) {
	if !p.draining {
		p.followStandby(now)
	}
	if p.trouble.active() && !p.draining {
		p.parkFailed()
	}
	p.adjustLimit()
	p.queue.wakeFilling()
	if p.draining {
		p.wantsTurn = false
		p.idle.Send()
		return
	}
	if p.flow.blocked && p.hasRoom() {
		p.room.Send()
	}
	p.makeRoom(now)
	if !p.starting && p.mayStart(now) {
		p.starting = true
		p.working.Go(p.deliver)
	}
}

// wakeAt makes sure that due messages are looked at, and advance is called, by t.
func (p *Proxy) wakeAt(t time.Time) {
	if p.draining || (!p.alarmAt.IsZero() && !t.Before(p.alarmAt)) {
		return
	}
	p.alarmAt = t
	if p.alarm != nil {
		p.alarm.Reset(time.Until(t))
		return
	}
	p.alarm = time.AfterFunc(time.Until(t), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.alarmAt = time.Time{}
		if !p.draining {
			now := time.Now()
			p.resumeDue(now)
			p.advance(now)
		}
	})
}
