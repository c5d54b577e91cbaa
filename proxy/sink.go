package proxy

import (
	"context"
	"errors"
	"time"

	"github.com/sidepost/sidepost/message"
)

// A Sink writes messages to a destination. It encodes, sends and classifies
// failures; it never acks, and knows nothing of order, since an ordering key is
// in at most one uncommitted batch.
type Sink interface {
	// Shape says how to batch for this sink. It never changes.
	Shape() Shape

	// Open starts a batch; several may be open at once. Cancelling ctx abandons
	// the batch and makes its methods return promptly. One ctx may serve many
	// batches in turn, so a committed batch must leave nothing waiting on it.
	// An error is an outage.
	Open(ctx context.Context) (Batch, error)
}

// A Batch is one request, append or file. One goroutine uses it, and does not
// touch it after Commit or an outage.
type Batch interface {
	// Add encodes m. After a *Refused (m fails alone), ErrFull or ErrKeyFull the
	// batch is intact and without m. Any other error is an outage. Unless the
	// sink streams, m stays valid and unchanged until Commit returns. After that
	// its Data is overwritten.
	Add(m *message.Message) error

	// Commit returns nil once the destination has every message; it is never
	// called on an empty batch. A *Refused means that it has none of them.
	// Any other error is an outage, and so is every error of a sink that
	// streams: the proxy no longer has the messages to try them apart.
	Commit() error
}

// A SizedBatch has a limit that only the sink can measure. Once it is full it
// is committed, without waiting for a message that Add would turn away.
type SizedBatch interface {
	Batch
	Full() bool
}

// An UploadingBatch is sent while it fills, so that Add may wait for the destination.
// If such waits hold messages up, several batches are filled at once.
type UploadingBatch interface {
	Batch
	// Waited returns how long Add has waited since the last call.
	Waited() time.Duration
}

// A Shape describes a sink's batches.
type Shape struct {
	// Batch closes a batch when either limit is reached. A zero field is no limit.
	Batch Limits
	// Linger is how long after its first message a batch waits for more.
	Linger time.Duration
	// Concurrency caps the batches that are uncommitted at once, beside those of further routes.
	Concurrency int
	// SpareConcurrency is how many more there may be while messages wait for a destination that is far away.
	SpareConcurrency int
	// Adaptive makes concurrency start at MinConcurrency and follow the
	// destination's capacity. A batch is then one message, and fails after Timeout.
	Adaptive       bool
	MinConcurrency int
	Timeout        time.Duration
	// BufferBytes is the most memory that the sink takes for one batch.
	BufferBytes int
	// Route, if set, keeps messages apart: a batch gets those of one route, and up to Routes
	// batches fill at once. It must be quick. It only groups, so Add still checks what fits.
	Route  func(*message.Message) Route
	Routes int
	// Streams says that Add is done with a message when it returns. The proxy
	// then keeps only the lease, and hands it back if the batch fails.
	Streams bool
}

// A Route is what the messages of one batch have in common. It means something to the sink alone.
type Route struct {
	Time int64
	Kind string

	stripe int // which of the route's lanes
}

// ErrFull is Add's request to commit the batch and put the message in the next.
// Add never returns it for the first message.
var ErrFull = errors.New("batch is full")

// ErrNoEffect is wrapped by an outage of which it is certain that the destination has none of the batch.
var ErrNoEffect = errors.New("nothing was written")

// ErrKeyFull is like ErrFull, but leaves the batch open to other ordering keys.
var ErrKeyFull = errors.New("batch takes no more of this ordering key")

// Refused says that messages may be at fault. Each guilty one spends an attempt,
// unless other outcomes show that the fault is the destination's.
type Refused struct {
	// Reason is shown to users and put in the dead letter. It holds no secret.
	Reason string
	// Guilty gives, after Commit, the reason for each message at fault by its
	// position among those added; the proxy resends the others. If it is empty,
	// the proxy halves the batch until the message at fault stands alone.
	Guilty map[int]string
	// Class sorts the failure for metrics. Empty means ClassInvalid.
	Class Class
	// Sign says what else than the messages it may point to.
	Sign Sign
	// RetryAfter is the least wait that the destination asked for.
	RetryAfter time.Duration
	// State, if set, is what the subscription shows while the message waits.
	State State

	byTransform bool
}

func (r *Refused) Error() string { return r.Reason }

// A Sign is what a refusal suggests about the destination, if many messages get it.
type Sign int

const (
	// NoSign suggests nothing, as with 400 or a row that does not fit.
	NoSign Sign = iota
	// Strained may come of too many requests, as with 500. It never excuses a message.
	Strained
	// Busy asks for fewer requests, as with 429 or 503.
	Busy
	// Down may mean that nothing can be delivered, as with 502 or a connection closed with no reply.
	Down
)

// ofService reports whether a refusal describes the service, not the message, once nothing passes.
func (s Sign) ofService() bool { return s == Busy || s == Down }

// An Outage says that a destination or broker cannot be used at all, and in
// which way. An outage error of any other type shows as StateUnavailable.
type Outage struct {
	State State
	Err   error
}

func (o *Outage) Error() string { return o.Err.Error() }
func (o *Outage) Unwrap() error { return o.Err }

// A State is the health of a subscription, named as in the Pub/Sub API where
// that has a name for it.
type State string

// The states of a subscription.
const (
	StateActive           State = "ACTIVE"
	StateUnavailable      State = "UNAVAILABLE"
	StateFailing          State = "FAILING"
	StateNotReady         State = "NOT_READY"
	StateNotFound         State = "NOT_FOUND"
	StatePermissionDenied State = "PERMISSION_DENIED"
	StateSchemaMismatch   State = "SCHEMA_MISMATCH"
	StatePaused           State = "PAUSED"
	StateStopped          State = "STOPPED"
)

// AllStates lists every state.
var AllStates = []State{
	StateActive, StateUnavailable, StateFailing, StateNotReady, StateNotFound, StatePermissionDenied, StateSchemaMismatch, StatePaused, StateStopped,
}

// A Class is one of the response classes in Pub/Sub's push metrics.
type Class string

// The classes of a delivery's outcome.
const (
	ClassAck              Class = "ack"
	ClassDeadlineExceeded Class = "deadline_exceeded"
	Class4xx              Class = "remote_server_4xx"
	Class5xx              Class = "remote_server_5xx"
	ClassUnreachable      Class = "unreachable"
	ClassInvalid          Class = "invalid"
)
