// Package report is what a running Sidepost says of itself, to the status
// command, the console and Prometheus. Nothing in it holds a secret.
//
// The admin address serves it as JSON. An error is plain text with a 4xx or 5xx status.
//
//	GET  /api/status                            Process
//	GET  /api/messages?subscription=S[&dead=1]  []Message: the oldest waiting, or dead-lettered; consumes nothing
//	POST /api/publish                           Publish, answered by Published
//	POST /api/redrive?subscription=S[&from=D]   one Redrive per line, until Done
//	POST /api/drain                             answers when the drain has ended
//	POST /quitquitquit                          drains, then exits
package report

import (
	"encoding/json"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

// Process is one Sidepost at one moment. Counts start from zero with it.
type Process struct {
	Time          time.Time      `json:"time"`
	Source        string         `json:"source"`
	Draining      bool           `json:"draining"`
	MaxMemory     int64          `json:"maxMemoryBytes"`
	DiskBytes     int64          `json:"diskBytes,omitempty"`
	MaxDiskBytes  int64          `json:"maxDiskBytes,omitempty"`
	Topics        []string       `json:"topics"`
	Subscriptions []Subscription `json:"subscriptions"`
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
	// Settings is the subscription as the Pub/Sub API writes it.
	Settings json.RawMessage `json:"settings"`

	State proxy.State `json:"state"`
	// Problem gives the cause and remedy of any other state than ACTIVE.
	Problem           string `json:"problem,omitempty"`
	DeadLetterProblem string `json:"deadLetterProblem,omitempty"`
	// Standby says that this replica cannot deliver, and has handed its messages back for the others.
	Standby bool `json:"standby,omitempty"`
	// Failures are the most recent, oldest first.
	Failures []proxy.Failure `json:"failures,omitempty"`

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
	// Latency counts batches by proxy.LatencyBounds, not cumulatively; the last bucket has no bound.
	Latency    []uint64      `json:"-"`
	LatencySum time.Duration `json:"-"`
}

// Message is a look at a stored message.
type Message struct {
	ID          string            `json:"id"`
	PublishTime time.Time         `json:"publishTime"`
	Attributes  map[string]string `json:"attributes,omitempty"`
	OrderingKey string            `json:"orderingKey,omitempty"`
	Failures    int               `json:"failures"`
	Size        int               `json:"size"` // of the whole data
	// Text is the start of the data, in base64 if Binary.
	Text      string `json:"text"`
	Binary    bool   `json:"binary,omitempty"`
	Truncated bool   `json:"truncated,omitempty"`
}

// Publish asks for one message to be published.
type Publish struct {
	Topic       string            `json:"topic"`
	Text        string            `json:"text"`
	Attributes  map[string]string `json:"attributes"`
	OrderingKey string            `json:"orderingKey"`
}

// Published answers Publish.
type Published struct {
	ID string `json:"id"`
}

// Redrive is how far a redrive has come. What fails or is skipped stays a dead letter.
type Redrive struct {
	From      string `json:"from"`
	Delivered uint64 `json:"delivered"`
	Failed    uint64 `json:"failed"`
	Skipped   uint64 `json:"skipped"` // letters of other subscriptions
	// Anonymous letters had no room to name their subscription, and several could be it.
	Anonymous uint64 `json:"anonymous,omitempty"`
	// LastFailure is the reason for the last of Failed.
	LastFailure string `json:"lastFailure,omitempty"`
	Done        bool   `json:"done"`
	Error       string `json:"error,omitempty"` // why it ended early
}
