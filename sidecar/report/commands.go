package report

import (
	"time"

	"google.golang.org/grpc/status"
)

// RefusalHeader marks an error whose text says all, unlike that of a proxy or another program.
const RefusalHeader = "Sidepost-Refusal"

// A Request is what a command or the console asks of one subscription.
type Request struct {
	// Subscription is an ID or a full name.
	Subscription string `json:"subscription,omitempty"`
	// Dead asks for its dead letters. From names the subscription that holds them, if that is not to be looked for.
	Dead bool   `json:"dead,omitempty"`
	From string `json:"from,omitempty"`

	// The selectors, as in [browse.Selector]. Since is also where a replay starts, and Until where a purge ends.
	IDs    []string  `json:"ids,omitempty"`
	Filter string    `json:"filter,omitempty"`
	Reason string    `json:"reason,omitempty"`
	Kind   *string   `json:"kind,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	Limit  uint64    `json:"limit,omitempty"`
	// After is the Next of an earlier search, to go on from.
	After uint64 `json:"after,omitempty,string"`

	// DryRun only counts.
	DryRun bool `json:"dryRun,omitempty"`
	// Decode fills in Message.Decoded.
	Decode bool `json:"decode,omitempty"`
}

// A Line is one of a search's. The last has a Search that is Done; without that, the answer was cut short.
type Line struct {
	Message *Message `json:"message,omitempty"`
	Search  *Search  `json:"search,omitempty"`
}

// A Message is a whole stored message. For a dead letter, it is the message as first published.
type Message struct {
	ID          string            `json:"messageId"`
	Data        []byte            `json:"data"`
	Attributes  map[string]string `json:"attributes,omitempty"`
	OrderingKey string            `json:"orderingKey,omitempty"`
	PublishTime time.Time         `json:"publishTime"`
	// Failures counts the attempts that it has spent.
	Failures       int       `json:"failures,omitempty"`
	Reason         string    `json:"reason,omitempty"`
	DeadLetterTime time.Time `json:"deadLetterTime,omitzero"`
	// Decoded is binary data as JSON, by the topic's schema.
	Decoded string `json:"decoded,omitempty"`
}

// Search is how far a search has come.
type Search struct {
	// From is the subscription that is read.
	From    string `json:"from"`
	Scanned uint64 `json:"scanned"`
	Matched uint64 `json:"matched"`
	Others  uint64 `json:"others"` // letters of other subscriptions
	// Anonymous letters had no room to name their subscription, and several could be it.
	Anonymous uint64 `json:"anonymous,omitempty"`
	Deleted   uint64 `json:"deleted,omitempty"`
	// Groups count the letters of a dry run by kind, the largest first.
	Groups []Group `json:"groups,omitempty"`
	// Until, given to a later request, leaves out what has come since this one.
	Until time.Time `json:"until,omitzero"`

	// More says that it stopped at its limit although more match. Next is then where
	// to go on from, if the source can.
	More bool   `json:"more,omitempty"`
	Next uint64 `json:"next,omitempty,string"`

	Done  bool   `json:"done"`
	Error string `json:"error,omitempty"` // why it ended early
}

// Finish marks the end of a search.
func (s *Search) Finish(err error) {
	s.Done = true
	if err != nil {
		s.Error = status.Convert(err).Message()
	}
}

// A Group is the dead letters whose reasons are of one kind.
type Group struct {
	Kind  string `json:"kind"`
	Count uint64 `json:"count"`
}

// Redrive is how far a redrive has come. What fails stays a dead letter.
type Redrive struct {
	Search
	// Started tells one redrive from another.
	Started   time.Time `json:"started"`
	Delivered uint64    `json:"delivered"`
	Failed    uint64    `json:"failed"`
	// LastFailure is the reason for the last of Failed.
	LastFailure string `json:"lastFailure,omitempty"`
}

// An Effect is how many messages a request affects.
type Effect struct {
	Subscription string `json:"subscription"`
	Messages     uint64 `json:"messages"`
	// AtMost says that a filter has yet to see some of them.
	AtMost bool `json:"atMost,omitempty"`
	// Until is as in Search.
	Until time.Time `json:"until,omitzero"`
}

// Reloaded lists what a reload has changed.
type Reloaded struct {
	Changes []string `json:"changes"`
}

// Publish asks for one message to be published.
type Publish struct {
	// RequestID, if set, makes a repeat of the request store nothing.
	RequestID   string            `json:"requestId"`
	Topic       string            `json:"topic"`
	Text        string            `json:"text"`
	Attributes  map[string]string `json:"attributes"`
	OrderingKey string            `json:"orderingKey"`
}

// Published answers Publish.
type Published struct {
	ID string `json:"id"`
}
