package proxy

import (
	"context"
	"time"

	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/message"
)

// A Source leases the messages of one subscription. Receive is called from one
// goroutine; the other methods may be called at any time, concurrently.
type Source interface {
	// Traits says what the broker can do. It never changes.
	Traits() Traits

	// Allow sets how much may be leased and unsettled in all. It does not
	// block. The limit starts at zero, and zero in either field stops leasing.
	// A message is leased while the total is below the limit, so the last one
	// may pass the byte limit.
	Allow(limit Limits)

	// Receive blocks until it has leased something, each ordering key in
	// order. The caller owns the result.
	//
	// An error means that the broker cannot be used for now; the caller shows
	// it and calls again after a pause. The first call after that returns no
	// messages and no error as soon as the broker works again. When ctx ends,
	// Receive stops leasing and returns what was already on its way, together
	// with ctx's error.
	Receive(ctx context.Context) ([]Delivery, error)

	// Settle applies op to leases, retrying transient faults until ctx ends, and
	// returns those that the broker says are no longer ours. Except after
	// Extend, the leases stop counting against the limit whatever the result.
	//
	// Handing back a message with an ordering key brings back the key's later
	// messages too: a Receive that starts after Settle returns yields none of
	// them ahead of it.
	Settle(ctx context.Context, op Op, d time.Duration, leases []Lease) (lost []Lease, err error)

	// Forward durably publishes dead letters to topic, a full resource name. It
	// fails rather than publish to a topic that it knows would discard them.
	// After a *Refused, it has published all but the letters that are Guilty.
	Forward(ctx context.Context, topic string, letters []message.Message) error
}

// A Sharer is a source that keeps a part of the subscription from other replicas.
type Sharer interface {
	// Standby gives that part up while on is true. It does not block.
	Standby(on bool)
}

// A TroubleKeeper is a source that remembers across restarts since when nothing
// could be delivered. The zero time means no trouble. Neither method blocks.
type TroubleKeeper interface {
	TroubleSince() time.Time
	KeepTroubleSince(time.Time)
}

// Traits are the ways in which brokers differ.
type Traits struct {
	// Lease is how long a message is ours after Receive, unless extended.
	Lease time.Duration
	// MaxLease, if set, is the most that an extension gives, whatever is asked.
	MaxLease time.Duration
	// DelaysRetries is set if the broker takes a failed message back with a
	// delay and counts its attempts. Otherwise Retry is never used: the message
	// waits in the proxy, under its lease.
	DelaysRetries bool
	// CountsHandBacks is set if the broker counts a Release as an attempt too.
	// A message whose failure is excused then waits in the proxy.
	CountsHandBacks bool
	// Shared is set if other replicas may be reading the subscription.
	Shared bool
	// WithholdsKeys is set if the broker sends no more of an ordering key until
	// what it sent is settled, so that a batch would wait for it in vain.
	WithholdsKeys bool
	// JoinsLeases is set if one lease can stand for several that have the same
	// ID and Key and consecutive indexes.
	JoinsLeases bool
	// SettleDelay is how long an ack may wait for others to share its request.
	SettleDelay time.Duration
}

// Limits bound a set of messages by count and by [message.Message.Size].
type Limits struct {
	Messages int
	Bytes    int
}

// Plus returns the sum of l and other.
func (l Limits) Plus(other Limits) Limits {
	return Limits{l.Messages + other.Messages, l.Bytes + other.Bytes}
}

// Minus returns l less other.
func (l Limits) Minus(other Limits) Limits {
	return Limits{l.Messages - other.Messages, l.Bytes - other.Bytes}
}

// Reaches reports whether l is at or over limit in either field.
func (l Limits) Reaches(limit Limits) bool {
	return l.Messages >= limit.Messages || l.Bytes >= limit.Bytes
}

// A Delivery is a message with the lease that settles it. The message's
// Attempt is the broker's count, or zero if it keeps none.
type Delivery struct {
	message.Message
	Lease Lease
	// Memory, if set, holds the message's Data and nothing else of it. The
	// proxy releases it once it is done with the message.
	Memory *recycle.Shared
}

// A Lease is the right to settle messages. It holds no payload and shares no
// memory with one, so a file's worth of leases can outlive their messages.
type Lease struct {
	// ID means something to the source alone; on Pub/Sub it is the ack ID.
	ID string
	// Key is the ordering key if the subscription is ordered, else empty. The
	// proxy orders by it, not by the message's own.
	Key string
	// Index, too, means something to the source alone, unless it [Traits.JoinsLeases].
	Index uint64
	// Limits is what the lease counts for: one message, until joined.
	Limits
}

// join extends l to cover next, if next follows on from it.
func (l *Lease) join(next Lease) bool {
	if l.Index+uint64(l.Messages) != next.Index || l.ID != next.ID || l.Key != next.Key {
		return false
	}
	l.Limits = l.Plus(next.Limits)
	return true
}

// An Op is a way to settle a lease.
type Op int

const (
	// Ack removes the message from the subscription.
	Ack Op = iota
	// Extend keeps the lease for d from now.
	Extend
	// Retry hands back a message that failed. It spends an attempt and returns after d.
	Retry
	// Release hands back a message, spending no attempt if the broker allows. It
	// returns after d, which is zero unless the broker delays retries.
	Release
)
