// Package report is what a running Sidepost says of itself, to the status
// command, the console and Prometheus. Nothing in it holds a secret.
//
// The admin address serves it as JSON. Every POST takes a [Request], except as noted.
// An error is plain text with a 4xx or 5xx status.
//
//	GET  /api/status          Process
//	POST /api/messages        Lines: waiting messages or dead letters; consumes nothing
//	POST /api/dead/delete     Lines
//	POST /api/redrive         Redrive, as it starts
//	POST /api/redrive/status  Redrive, the running or last one
//	POST /api/redrive/cancel  Redrive, which may take a moment to end
//	POST /api/pause, resume   Effect: the deliveries still running
//	POST /api/purge, replay   Effect
//	POST /api/publish         takes Publish, and answers Published
//	POST /api/reload          Reloaded
//	POST /api/backup          an archive
//	POST /api/drain           answers when the drain has ended
//	POST /quitquitquit        drains, then exits
package report

import (
	"encoding/json"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

// Process is one Sidepost at one moment.
type Process struct {
	Time    time.Time `json:"time"`
	Started time.Time `json:"started"`
	// Problems are those that concern no single subscription.
	Problems []string `json:"problems,omitempty"`
	// Lacks gives the reason for each of peek, pause and seek that the source cannot do.
	Lacks  map[string]string `json:"lacks,omitempty"`
	Source string            `json:"source"`
	// Replicated says that other replicas may serve the same subscriptions. Then only Backlog,
	// OldestAge, DeadLetters and the topics' sizes are of the whole; the rest is this replica's.
	Replicated   bool             `json:"replicated,omitempty"`
	Draining     bool             `json:"draining"`
	MaxMemory    int64            `json:"maxMemoryBytes"`
	DiskBytes    int64            `json:"diskBytes,omitempty"`
	MaxDiskBytes int64            `json:"maxDiskBytes,omitempty"`
	TopicBytes   map[string]int64 `json:"topicBytes,omitempty"`
	// TopicMaxBytes has the topics whose stream has a limit of its own.
	TopicMaxBytes map[string]int64 `json:"topicMaxBytes,omitempty"`
	Topics        []string         `json:"topics"`
	Subscriptions []Subscription   `json:"subscriptions"`
}

// The kinds of subscription.
const (
	Pull     = "pull"
	Push     = "push"
	BigQuery = "bigquery"
	Storage  = "storage"
)

// Subscription is one subscription's settings, health and counts.
type Subscription struct {
	Name            string `json:"name"`
	Topic           string `json:"topic,omitempty"`
	Kind            string `json:"kind"`
	Destination     string `json:"destination,omitempty"`
	DeadLetterTopic string `json:"deadLetterTopic,omitempty"`
	// Guarantee is "exactly-once" or "at-least-once".
	Guarantee string `json:"guarantee"`
	// Settings is the subscription as the Pub/Sub API writes it.
	Settings json.RawMessage `json:"settings"`

	State proxy.State `json:"state"`
	// Problem gives the cause and remedy of any other state than ACTIVE.
	Problem           string `json:"problem,omitempty"`
	DeadLetterProblem string `json:"deadLetterProblem,omitempty"`
	// Standby says that this replica cannot deliver, and has handed its messages back for the others.
	Standby bool `json:"standby,omitempty"`
	// Failures are the most recent, oldest first.
	Failures     []proxy.Failure     `json:"failures,omitempty"`
	FailureKinds []proxy.FailureKind `json:"failureKinds,omitempty"`
	// DeadLetters is the backlog of the subscription that holds them, if that is known.
	// With SharesDeadLetters, some may be those of other subscriptions.
	DeadLetters       *uint64  `json:"deadLetters"`
	SharesDeadLetters bool     `json:"sharesDeadLetters,omitempty"`
	Redrive           *Redrive `json:"redrive,omitempty"`

	// Backlog and OldestAge are nil where the source does not tell them.
	Backlog          *uint64  `json:"backlog"`
	OldestAge        *float64 `json:"oldestAgeSeconds"`
	Outstanding      int      `json:"outstanding"`
	OutstandingBytes int      `json:"outstandingBytes"`
	Window           int      `json:"window,omitempty"`
	// LimitedBy is what keeps waiting messages from being sent sooner, and LimitedBecause says it in words.
	LimitedBy      proxy.Limit `json:"limitedBy,omitempty"`
	LimitedBecause string      `json:"limitedBecause,omitempty"`
	// Rate is the messages acked per second, over the last few seconds.
	Rate float64 `json:"rate"`

	// The counts below begin at CountedSince.
	CountedSince time.Time              `json:"countedSince"`
	Acked        uint64                 `json:"acked"`
	Failed       uint64                 `json:"failed"`  // attempts; on pull, nacks and expiries
	Excused      uint64                 `json:"excused"` // failures that spent no attempt
	Outcomes     map[proxy.Class]uint64 `json:"outcomes,omitempty"`
	Batches      uint64                 `json:"batches"` // requests, appends or files
	DeadLettered uint64                 `json:"deadLettered"`
	Filtered     uint64                 `json:"filtered"`
	Expired      uint64                 `json:"expired"`       // dropped by retention
	Dropped      uint64                 `json:"droppedFields"` // unknown fields, or attributes that are no legal header
	Extensions   uint64                 `json:"leaseExtensions"`
	// PossibleRepeats were exported again because it could not be learned whether they had been.
	PossibleRepeats uint64 `json:"possibleRepeats"`
	// Latency counts batches by proxy.LatencyBounds, not cumulatively; the last bucket has no bound.
	Latency    []uint64      `json:"-"`
	LatencySum time.Duration `json:"-"`
}
