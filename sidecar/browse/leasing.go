package browse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

const (
	// quiet is how long a broker must yield nothing for its subscription to count as empty.
	quiet = 5 * time.Second
	// maxHeld bounds the letters that a leasing Reader passes over.
	maxHeld         = 200_000
	handBackTimeout = 8 * time.Second
)

// A ClosingSource is a source that its user closes.
type ClosingSource interface {
	proxy.Source
	Close() error
}

// Leasing reads from a broker that cannot show a message without leasing it. It
// holds each letter until that is removed, so that it comes only once. Backlog
// counts the unacked letters, if the broker tells.
func Leasing(ctx context.Context, source ClosingSource, backlog func(context.Context) (count uint64, known bool)) Reader {
	r := &leasing{source: source, backlog: backlog, held: map[proxy.Lease]uint64{}, arrived: make(chan arrival), active: time.Now()}
	r.expected, r.counted = backlog(ctx)
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.tasks.Go(func() { r.receive(ctx) })
	r.tasks.Go(func() { r.keepLeases(ctx) })
	return r
}

type leasing struct {
	source   ClosingSource
	backlog  func(context.Context) (uint64, bool)
	expected uint64 // the backlog at the start
	counted  bool
	arrived  chan arrival
	stop     context.CancelFunc
	tasks    sync.WaitGroup

	mu       sync.Mutex
	held     map[proxy.Lease]uint64 // to the order of arrival
	heldSize proxy.Limits
	leased   uint64
	active   time.Time // when a letter last came or went

	// Read's own:
	read      uint64
	exhausted bool
}

type arrival struct {
	letters []proxy.Delivery
	err     error
}

func (r *leasing) receive(ctx context.Context) {
	for ctx.Err() == nil {
		r.mu.Lock()
		r.source.Allow(r.heldSize.Plus(readChunk))
		r.mu.Unlock()
		letters, err := r.source.Receive(ctx)
		r.mu.Lock()
		for i := range letters {
			d := &letters[i]
			r.leased++
			r.held[d.Lease], r.heldSize = r.leased, r.heldSize.Plus(d.Lease.Limits)
		}
		if len(r.held) > maxHeld {
			err = fmt.Errorf("over %d letters stay behind, which is all that this source lets a search pass over; redrive or delete some first", maxHeld)
		}
		r.mu.Unlock()
		select {
		case r.arrived <- arrival{letters, err}:
		case <-ctx.Done():
		}
	}
}

func (r *leasing) keepLeases(ctx context.Context) {
	length := r.source.Traits().Lease
	ticker := time.NewTicker(length / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_, _ = r.source.Settle(ctx, proxy.Extend, length, r.leases()) // one that lapses is only read again
		case <-ctx.Done():
			return
		}
	}
}

// leases returns those that are held, in the order in which they came.
func (r *leasing) leases() []proxy.Lease {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Keys(r.held), func(a, b proxy.Lease) int { return cmp.Compare(r.held[a], r.held[b]) })
}

func (r *leasing) touch() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active = time.Now()
}

func (r *leasing) untilQuiet() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return quiet - time.Since(r.active)
}

func (r *leasing) Read(ctx context.Context) ([]proxy.Delivery, error) {
	for !r.counted || r.read < r.expected {
		// The least wait lets letters through that came while the caller was busy.
		select {
		case a := <-r.arrived:
			r.touch()
			r.read, r.exhausted = r.read+uint64(len(a.letters)), false
			return a.letters, a.err
		case <-time.After(max(r.untilQuiet(), quiet/50)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if r.untilQuiet() <= 0 {
			r.exhausted = true
			break
		}
	}
	return nil, io.EOF
}

func (r *leasing) Remove(ctx context.Context, leases []proxy.Lease) error {
	r.mu.Lock()
	for _, l := range leases {
		delete(r.held, l)
		r.heldSize = r.heldSize.Minus(l.Limits)
	}
	r.active = time.Now()
	r.mu.Unlock()
	_, err := r.source.Settle(ctx, proxy.Ack, 0, leases)
	return err
}

func (r *leasing) Close() error {
	r.stop()
	r.tasks.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), handBackTimeout)
	defer cancel()
	held := r.leases()
	unreached := r.unreached(ctx, held)
	_, err := r.source.Settle(ctx, proxy.Release, 0, held)
	return errors.Join(unreached, err, r.source.Close())
}

// unreached explains why letters may be left although none came any more.
func (r *leasing) unreached(ctx context.Context, held []proxy.Lease) error {
	if !r.exhausted {
		return nil
	}
	if backlog, known := r.backlog(ctx); known && backlog > uint64(len(held)) {
		return fmt.Errorf("%d letters are on lease to another reader; stop it, and try again once its leases have ended", backlog-uint64(len(held)))
	}
	if r.source.Traits().WithholdsKeys && slices.ContainsFunc(held, func(l proxy.Lease) bool { return l.Key != "" }) {
		return errors.New("the broker withholds any later letters of an ordering key while one of its letters stays; deal with those that stay, and try again")
	}
	return nil
}
