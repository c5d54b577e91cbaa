// Package capability says which parts of Pub/Sub each kind of source has. The
// settings and the API refuse by this one table, and the manual prints it.
package capability

// A Source is a kind of broker.
type Source string

// The kinds of broker.
const (
	Embedded  Source = "embedded"
	JetStream Source = "jetstream"
	PubSub    Source = "pubsub"
)

// A Feature is something that not every source can do.
type Feature struct {
	// Name is how the manual lists it.
	Name string
	// lacking gives each source without the feature its reason.
	lacking reasons
}

// A reason is a clause that can follow "as" or a colon.
type reasons map[Source]string

// Has reports whether the source has a feature.
func (s Source) Has(f Feature) bool { return s.WhyNot(f) == "" }

// WhyNot returns why the source lacks a feature, or "" if it has it.
func (s Source) WhyNot(f Feature) string { return f.lacking[s] }

const (
	noAPI               = "the API is not served on source pubsub"
	upstreamOwns        = "on source pubsub the upstream subscription owns it"
	notPubSub           = "the source is not pubsub"
	upstreamOwnsBacklog = "on source pubsub the backlog is Google's; use `gcloud pubsub subscriptions seek`"
	notNATS             = "the source is not NATS"
)

// The features.
var (
	API  = Feature{"The Pub/Sub API: publishing, pulling, and managing topics, subscriptions and schemas", reasons{PubSub: noAPI}}
	Seek = Feature{"Seeking to a time, `purge` and `replay`", reasons{PubSub: upstreamOwnsBacklog}}

	Snapshots = Feature{"Snapshots", reasons{JetStream: "NATS cannot copy which messages are unacked; give the topic a retention and seek to a time", PubSub: noAPI}}
	Policies  = Feature{"Storing IAM policies", reasons{JetStream: "on NATS they are not stored, and no source enforces them; use SIDEPOST_API_TOKEN_FILE", PubSub: noAPI}}
	Peek      = Feature{"`peek`", reasons{PubSub: "Google Pub/Sub cannot show messages without consuming them"}}

	Pause = Feature{"`pause` and `resume`", reasons{
		PubSub: "Google Pub/Sub has nowhere to keep a pause for every replica; use `sidepost drain` or a ready URL",
	}}
	Backup = Feature{"`backup` and `restore`", reasons{
		JetStream: "on NATS the servers keep the messages; use `nats account backup`",
		PubSub:    "on source pubsub Google keeps the messages; use a snapshot there",
	}}

	// Managed says that Sidepost creates what is declared. Without it, the
	// settings only describe resources that exist already.
	Managed = Feature{"Creating the declared topics and subscriptions", reasons{PubSub: upstreamOwns}}
	// Filtering says that the broker applies the declared filter, so the proxy need not.
	Filtering = Feature{"Filtering before a message is leased", reasons{
		JetStream: "NATS cannot filter on attributes",
		PubSub:    "on source pubsub Sidepost's own filter follows the upstream's",
	}}
	ExactlyOnceDelivery = Feature{"Exactly-once delivery to pull clients", reasons{
		JetStream: "on NATS a replica that takes over may repeat messages",
		PubSub:    upstreamOwns,
	}}
	ExactlyOnceExport = Feature{"Exactly-once export", reasons{
		JetStream: "only the embedded broker can store a batch's identity in one write with its acks",
		PubSub:    "only the embedded broker can store a batch's identity in one write with its acks",
	}}
	RetainAcked    = Feature{"Retaining acked messages", reasons{JetStream: "on NATS only a topic can retain acked messages, by its message_retention_duration", PubSub: upstreamOwns}}
	TopicRetention = Feature{"Topic retention", reasons{PubSub: upstreamOwns}}
	Expiration     = Feature{"Subscription expiration", reasons{JetStream: "on NATS subscriptions never expire", PubSub: upstreamOwns}}
	DiskLimit      = Feature{"`SIDEPOST_MAX_DISK_BYTES`", reasons{PubSub: "on source pubsub the upstream keeps the messages"}}

	LeaseLength = Feature{"The `SIDEPOST_…_PER_ACK_EXTENSION` settings", reasons{Embedded: "the embedded broker's leases to a destination never run out"}}

	Google   = Feature{"`SIDEPOST_PUBSUB_ENDPOINT`", reasons{Embedded: notPubSub, JetStream: notPubSub}}
	Replicas = Feature{"Many replicas", reasons{Embedded: "the embedded broker is one process on one disk"}}
	NATS     = Feature{"The `SIDEPOST_NATS_` settings, and reading an existing stream", reasons{Embedded: notNATS, PubSub: notNATS}}
)

// All lists the features in the manual's order.
var All = []Feature{
	Replicas, Managed, API, Seek, Snapshots, Policies, Peek, Pause, Backup,
	Filtering, ExactlyOnceDelivery, ExactlyOnceExport, RetainAcked, TopicRetention, Expiration, DiskLimit, LeaseLength, NATS, Google,
}
