package proxy

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/transform"
)

// Exactly-once export has three steps:
//
//  1. The sink names a batch, and the broker durably stores that name with the
//     batch's messages: the intent.
//  2. The batch is committed. If that succeeds or surely fails, the intent ends.
//  3. Otherwise, or after a crash, the intent is in doubt. The broker holds its
//     messages back until [Settle] has learned from the sink what became of it.

// AllLanded stands for every message of a batch.
const AllLanded = math.MaxInt

// An IntentKeeper stores the intents of one source for one destination.
type IntentKeeper interface {
	// Intend returns once the intent is durable. The leases of a batch that is
	// divisible are in the order of its messages.
	Intend(name []byte, leases []Lease, divisible bool) (Intent, error)
	// ForwardOnce is [Source.Forward], for which no crash makes a second letter.
	ForwardOnce(topic string, letters []message.Message, leases []Lease) error
}

// An Intent is the record that a batch may have taken effect. Its leases are still settled as usual.
type Intent interface {
	// End acks the first so many of its messages, together with its own removal.
	End(landed int)
	// Doubt leaves it to be settled.
	Doubt()
}

// A NamedBatch can be committed exactly once.
type NamedBatch interface {
	Batch
	// Name is called between the last Add and Commit, and returns the batch's identity at
	// the destination, or nil if it can have none. Until release, no other batch gets
	// that name. An error is an outage. Release is also called if Commit never is.
	Name() (name []byte, release func(), err error)
}

// A Settler is a sink whose batches are named.
type Settler interface {
	// Settle makes sure that a batch of that name, from any process, changes nothing
	// from now on, and returns how many of its messages are there. It may write them
	// itself, into a batch that it gives to refill. It may be called again at any point.
	Settle(ctx context.Context, name []byte, refill func(Batch) error) (landed int, err error)
}

// ErrUnsettled is wrapped by an error that says that it can never be known whether a batch took effect.
var ErrUnsettled = errors.New("the batch cannot be settled")

// Settle learns how much of a batch in doubt has taken effect. Each lists its messages as published.
func Settle(ctx context.Context, sink Settler, name []byte, transforms *transform.Chain, each func(func(*message.Message) error) error) (landed int, err error) {
	return sink.Settle(ctx, name, func(b Batch) error {
		return each(func(m *message.Message) error {
			keep, err := transforms.Apply(m)
			if err != nil && !errors.Is(err, transform.ErrBusy) {
				err = &Refused{Reason: err.Error()}
			} else if keep && err == nil {
				err = b.Add(m)
			}
			if _, refused := errors.AsType[*Refused](err); refused || errors.Is(err, ErrFull) {
				return fmt.Errorf("%w: message %s no longer fits it: %w", ErrUnsettled, m.ID, err)
			}
			return err
		})
	})
}

// commit runs without the lock.
func (p *Proxy) commit(b *batch, out Batch) error {
	named, ok := out.(NamedBatch)
	if !ok || p.opts.Intents == nil {
		return out.Commit()
	}
	name, release, err := named.Name()
	if err != nil {
		return err
	}
	defer release()
	if name == nil {
		return out.Commit()
	}
	// A failure from here on hands the messages back, so that the broker decides which go again.
	b.handsBack = true
	intent, err := p.opts.Intents.Intend(name, b.sentLeases(), !p.shape.Streams)
	if err != nil {
		return fmt.Errorf("store the intent to write a batch: %w", err)
	}
	err = out.Commit()
	switch {
	case err == nil:
		intent.End(AllLanded)
	case hadNoEffect(err) && !p.shape.Streams:
		b.handsBack = false
		intent.End(0)
	default:
		intent.Doubt()
	}
	return err
}

func hadNoEffect(err error) bool {
	_, refused := errors.AsType[*Refused](err)
	return refused || errors.Is(err, ErrNoEffect)
}

// sentLeases needs no lock, since only b's worker changes what it reads.
func (b *batch) sentLeases() []Lease {
	leases := b.leases[:len(b.leases):len(b.leases)]
	for _, it := range b.items {
		if !it.dropped {
			leases = append(leases, it.Lease)
		}
	}
	return leases
}

// Recovered says that a batch in doubt has been written after all, so that an outage is over. It takes the lock.
func (p *Proxy) Recovered() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.trouble.unreachable() {
		p.endTrouble(now)
	}
	p.advance(now)
}
