package proxy

import (
	"maps"
	"slices"
	"time"

	"github.com/sidepost/sidepost/internal/meter"
	"github.com/sidepost/sidepost/rules/deadletter"
)

// LatencyBounds are the upper bounds of the buckets in [Counts.Latency].
var LatencyBounds = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour,
}

// keptFailures bounds both the recent failures and their kinds.
const keptFailures = 20

// Counts are what a proxy and those that it has replaced have done.
type Counts struct {
	Since time.Time
	// Excused counts the failures that spent no attempt.
	Excused uint64
	// Outcomes counts messages, except that an outage counts once per batch.
	Outcomes     map[Class]uint64
	Batches      uint64
	DeadLettered uint64
	Filtered     uint64 // by the filter or a transform
	Extensions   uint64
	// Latency counts committed batches by how long they took; the last bucket has no bound.
	Latency    [len(LatencyBounds) + 1]uint64
	LatencySum time.Duration

	Rate meter.Rate // of acked messages
	// Failures are the most recent, oldest first.
	Failures []Failure
	// Kinds are the kinds of failure that were seen last, in the order in which they first were.
	Kinds []FailureKind
}

// A Failure is one failed attempt.
type Failure struct {
	Time      time.Time `json:"time"`
	MessageID string    `json:"messageId"`
	Attempt   int       `json:"attempt"`
	Reason    string    `json:"reason"`
	// Excused says that it spent no attempt.
	Excused bool `json:"excused,omitempty"`
}

// A FailureKind is the failures whose reasons have one [deadletter.Kind].
type FailureKind struct {
	Kind  string    `json:"kind"`
	Count uint64    `json:"count"`
	First time.Time `json:"first"`
	Last  Failure   `json:"last"`
}

func countsAfter(earlier *Status) Counts {
	if earlier == nil || earlier.Since.IsZero() {
		return Counts{Since: time.Now(), Outcomes: map[Class]uint64{}}
	}
	return earlier.clone()
}

func (c Counts) clone() Counts {
	c.Outcomes, c.Failures, c.Kinds = maps.Clone(c.Outcomes), slices.Clone(c.Failures), slices.Clone(c.Kinds)
	return c
}

func (c *Counts) countBatch(messages int, took time.Duration, now time.Time) {
	c.Outcomes[ClassAck] += uint64(messages)
	c.Batches++
	bucket, _ := slices.BinarySearch(LatencyBounds[:], took)
	c.Latency[bucket]++
	c.LatencySum += took
	c.Rate.Add(messages, now)
}

func (c *Counts) countFailure(f Failure, class Class) {
	c.Outcomes[class]++
	if f.Excused {
		c.Excused++
	}
	if len(c.Failures) == keptFailures {
		c.Failures = slices.Delete(c.Failures, 0, 1)
	}
	c.Failures = append(c.Failures, f)

	kind := deadletter.Kind(f.Reason)
	if i := slices.IndexFunc(c.Kinds, func(k FailureKind) bool { return k.Kind == kind }); i >= 0 {
		c.Kinds[i].Count++
		c.Kinds[i].Last = f
		return
	}
	if len(c.Kinds) == keptFailures {
		stalest := slices.MinFunc(c.Kinds, func(a, b FailureKind) int { return a.Last.Time.Compare(b.Last.Time) })
		c.Kinds = slices.DeleteFunc(c.Kinds, func(k FailureKind) bool { return k.Kind == stalest.Kind })
	}
	c.Kinds = append(c.Kinds, FailureKind{kind, 1, f.Time, f})
}
