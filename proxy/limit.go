package proxy

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/sidepost/sidepost/proxy/pace"
)

// A Limit is what holds back the deliveries of a subscription. The values of [pace.Limit] are limits too.
type Limit string

// The limits that are not the pace's.
const (
	NoLimit          Limit = ""
	LimitBatches     Limit = "batches"
	LimitMemory      Limit = "memory"
	LimitConnections Limit = "connections"
	LimitOutstanding Limit = "max_outstanding"
	LimitOrdering    Limit = "ordering"
	LimitSuspect     Limit = "suspect"
	LimitProbing     Limit = "probing"
)

var explanations = map[Limit]string{
	Limit(pace.Latency):        "the application's capacity, as far as its latency has shown it",
	Limit(pace.Refusals):       "the application's refusals",
	Limit(pace.MaxConcurrency): "SIDEPOST_PUSH_MAX_CONCURRENCY",
	Limit(pace.RateLimit):      "SIDEPOST_PUSH_RATE_LIMIT",
	LimitBatches:               "the time that the destination takes over each append or file",
	LimitMemory:                "memory for messages; see SIDEPOST_MAX_MEMORY and SIDEPOST_MAX_OUTSTANDING_BYTES",
	LimitConnections:           "its share of connections; raise SIDEPOST_MAX_MEMORY or the limit on open files",
	LimitOutstanding:           "SIDEPOST_MAX_OUTSTANDING_MESSAGES or SIDEPOST_MAX_OUTSTANDING_BYTES",
	LimitOrdering:              "ordering keys, each of which has one delivery at a time",
	LimitSuspect:               "a message that may be crashing the application, and so goes alone",
	LimitProbing:               "failures; one probe goes at a time until one passes",
}

// AllLimits lists every limit but NoLimit.
var AllLimits = slices.Sorted(maps.Keys(explanations))

// Explain completes the phrase "limited by".
func (l Limit) Explain() string { return explanations[l] }

func (p *Proxy) limit() Limit {
	f := &p.flow
	switch full := f.held.Reaches(f.limit); {
	case p.trouble.active():
		return LimitProbing
	case p.wantsTurn:
		return p.limitedBy
	case p.account.inLine:
		return LimitMemory
	case full && (f.held.Messages >= cmp.Or(p.opts.Outstanding.Messages, math.MaxInt) || f.limit.Bytes == p.opts.Outstanding.Bytes):
		return LimitOutstanding
	case full && f.held.Bytes >= f.limit.Bytes:
		return LimitMemory
	case len(p.queue.keys) > 0 && p.running > 0 && p.queue.head() == nil && len(p.queue.filling) == 0:
		return LimitOrdering
	default:
		return NoLimit
	}
}
