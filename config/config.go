// Package config turns variables and a file into one model, which it holds to
// the same [rules] as the API does.
package config

import (
	"cmp"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/internal/netguard"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
)

// Config is everything a process is told at start. An env tag gives a field's
// variable, less the SIDEPOST_ prefix.
type Config struct {
	// Project is where an ID that is not a full name belongs.
	Project string `env:"PROJECT"`
	Source  Source `env:"SOURCE, default=embedded"`
	File    string `env:"CONFIG"`

	// MaxMemory is what the whole process aims to stay under. It is always set.
	MaxMemory int64 `env:"MAX_MEMORY"`

	DataDir      string `env:"DATA_DIR, default=./sidepost-data"`
	MaxDiskBytes int64  `env:"MAX_DISK_BYTES"` // 0 sets no limit

	NATSCredentialsFile string `env:"NATS_CREDENTIALS_FILE"`
	NATSCAFile          string `env:"NATS_CA_FILE"`
	NATSCertFile        string `env:"NATS_CERT_FILE"`
	NATSKeyFile         string `env:"NATS_KEY_FILE"`
	NATSReplicas        int    `env:"NATS_REPLICAS"` // 0 suits the servers

	APIAddress           string `env:"API_ADDRESS, default=127.0.0.1:8085"` // empty on source pubsub
	HealthAddress        string `env:"HEALTH_ADDRESS, default=127.0.0.1:9085"`
	AdminAddress         string `env:"ADMIN_ADDRESS, default=127.0.0.1:9086"`
	APIToken             string `env:"API_TOKEN"`
	APITokenFile         string `env:"API_TOKEN_FILE"`
	AllowAnonymous       bool   `env:"ALLOW_ANONYMOUS"`
	TLSCertFile          string `env:"TLS_CERT_FILE"`
	TLSKeyFile           string `env:"TLS_KEY_FILE"`
	APIMayUseCredentials bool   `env:"API_MAY_USE_CREDENTIALS"`
	PushAllowHTTP        bool   `env:"PUSH_ALLOW_HTTP"`

	OIDCSigner  string `env:"OIDC_SIGNER" oneof:"local google"` // SignerLocal or SignerGoogle
	OIDCIssuer  string `env:"OIDC_ISSUER"`                      // empty if unset; see Issuer
	OIDCKeyFile string `env:"OIDC_KEY_FILE"`

	BigQueryDir          string `env:"BIGQUERY_DIR"`
	CloudStorageDir      string `env:"CLOUD_STORAGE_DIR"`
	BigQueryEmulatorHost string `env:"BIGQUERY_EMULATOR_HOST"`
	// Regional or private endpoints of Google's, as HOST:PORT.
	PubSubEndpoint       string `env:"PUBSUB_ENDPOINT"`
	BigQueryEndpoint     string `env:"BIGQUERY_ENDPOINT"`
	CloudStorageEndpoint string `env:"CLOUD_STORAGE_ENDPOINT"`
	// These two come from Google's own variables, which have no prefix.
	PubSubEmulatorHost  string
	StorageEmulatorHost string

	DrainTimeout  time.Duration `env:"DRAIN_TIMEOUT, default=8s"`
	LogLevel      slog.Level    `env:"LOG_LEVEL, default=info" oneof:"debug info warn error"`
	LogFormat     string        `env:"LOG_FORMAT" oneof:"text json"` // empty to suit the output
	LogMessageIDs bool          `env:"LOG_MESSAGE_IDS"`

	// Delivery applies to subscriptions made through the API.
	Delivery Delivery

	// The declared resources, with full names and defaults. They include the
	// topics that subscriptions name and a pull subscription for each
	// dead-letter topic, except on source pubsub, where nothing is created and
	// a topic is listed only to give its schema.
	Schemas       []*pubsubpb.Schema
	Topics        []*pubsubpb.Topic
	Subscriptions []Subscription

	// Emulator says that the settings are those of [LoadEmulator].
	Emulator      bool
	keepUnapplied func(field string)

	fileCallers []auth.Caller // of APITokenFile, as it was loaded
}

// TokenFor returns the token that a command shows: APIToken, or else the file's first with the role or an admin's.
func (c *Config) TokenFor(role auth.Role) string {
	i := slices.IndexFunc(c.fileCallers, func(caller auth.Caller) bool { return caller.Role == role || caller.Role == auth.Admin })
	if c.APIToken != "" || i < 0 {
		return c.APIToken
	}
	return c.fileCallers[i].Token
}

// The values of OIDCSigner.
const (
	SignerLocal  = "local"
	SignerGoogle = "google"
)

// Rules returns the rules that this process holds resources to.
func (c *Config) Rules() rules.Options {
	return rules.Options{AllowHTTP: c.PushAllowHTTP, KeepUnapplied: c.keepUnapplied}
}

// Issuer returns the local signer's issuer, given the port that the health
// address was bound to.
func (c *Config) Issuer(healthPort int) string {
	if c.OIDCIssuer != "" {
		return c.OIDCIssuer
	}
	host, _, _ := net.SplitHostPort(c.HealthAddress)
	return "http://" + net.JoinHostPort(netguard.DialHost(host), strconv.Itoa(healthPort))
}

// Source is the broker that messages come from.
type Source struct {
	Kind     capability.Source
	NATSURLs []string // for JetStream; they may hold credentials
}

// Has reports whether the source has a feature.
func (s Source) Has(f capability.Feature) bool { return s.Kind.Has(f) }

// Subscription is a declared subscription.
//
// On source pubsub the embedded value holds only what Sidepost itself applies:
// name, topic (empty if not given), destination, ordering, and its own filter,
// transforms, retry policy and dead-letter policy.
type Subscription struct {
	*pubsubpb.Subscription
	Delivery Delivery
	// Upstream is what the file says Google Pub/Sub applies, or nil. It is only shown.
	Upstream *pubsubpb.Subscription
}

// DeadLetterSubscription returns the name of the subscription that keeps what
// reaches a dead-letter topic: it has the topic's project and ID.
func DeadLetterSubscription(topic string) string {
	return resource.Name(resource.Subscription, resource.Project(topic), resource.ID(topic))
}

// Delivery holds the settings that Google's push and export lack. Zero means
// unset, except that MaxExtension is always set.
type Delivery struct {
	MaxOutstandingMessages int   `env:"MAX_OUTSTANDING_MESSAGES"`
	MaxOutstandingBytes    int64 `env:"MAX_OUTSTANDING_BYTES"`

	MaxExtension               time.Duration `env:"MAX_EXTENSION, default=60m"`
	MinDurationPerAckExtension time.Duration `env:"MIN_DURATION_PER_ACK_EXTENSION"`
	MaxDurationPerAckExtension time.Duration `env:"MAX_DURATION_PER_ACK_EXTENSION"`

	PushTimeout        time.Duration `env:"PUSH_TIMEOUT"`
	PushMinConcurrency int           `env:"PUSH_MIN_CONCURRENCY"`
	PushMaxConcurrency int           `env:"PUSH_MAX_CONCURRENCY"`
	PushRateLimit      float64       `env:"PUSH_RATE_LIMIT"` // per second
	PushReadyURL       string        `env:"PUSH_READY_URL"`
	PushCloudEvents    bool          `env:"PUSH_CLOUDEVENTS"`
	PushCAFile         string        `env:"PUSH_CA_FILE"`
	PushCertFile       string        `env:"PUSH_CERT_FILE"`
	PushKeyFile        string        `env:"PUSH_KEY_FILE"`

	Base64Decimals bool `env:"BASE64_DECIMALS"`
	// ExportGuarantee is empty unless it is set; see [Config.Guarantee].
	ExportGuarantee string `env:"EXPORT_GUARANTEE" oneof:"exactly-once at-least-once"`

	// FileFormat matters only if it is parquet. The others are the subscription's own.
	FileFormat             string `env:"CLOUD_STORAGE_OUTPUT_FORMAT" oneof:"text avro parquet"`
	FileColumnsFile        string `env:"CLOUD_STORAGE_COLUMNS_FILE"`
	FileCompression        string `env:"CLOUD_STORAGE_COMPRESSION" oneof:"none gzip zstd snappy"`
	FilePartitionBy        string `env:"CLOUD_STORAGE_PARTITION_BY" oneof:"day hour"`
	FilePartitionAttribute string `env:"CLOUD_STORAGE_PARTITION_ATTRIBUTE"`
	// FileColumns is the content of FileColumnsFile.
	FileColumns string

	// NATSStream is an existing stream that the subscription reads instead of its topic.
	NATSStream string `env:"NATS_STREAM"`
}

// Parquet reports whether files are written as Parquet.
func (d Delivery) Parquet() bool { return d.FileFormat == "parquet" }

// EffectivePushTimeout returns how long one push of the subscription may take.
func (d Delivery) EffectivePushTimeout(s *pubsubpb.Subscription, source capability.Source) time.Duration {
	switch {
	case d.PushTimeout > 0:
		return d.PushTimeout
	case !source.Has(capability.Managed): // the ack deadline is the upstream's, and not known
		return d.MaxExtension
	default:
		return min(time.Duration(s.GetAckDeadlineSeconds())*time.Second, d.MaxExtension)
	}
}

// The guarantees of a subscription.
const (
	ExactlyOnce = "exactly-once"
	AtLeastOnce = "at-least-once"
)

// Guarantee says how often a subscription delivers each message. BigQuery itself
// is written exactly once only on request, since that takes rationed streams.
func (c *Config) Guarantee(s Subscription) string {
	switch {
	case s.GetEnableExactlyOnceDelivery() && !rules.HasDestination(s.Subscription):
		return ExactlyOnce
	case !exports.applies(s) || !c.Source.Has(capability.ExactlyOnceExport):
		return AtLeastOnce
	case s.BigqueryConfig != nil && c.BigQueryDir == "":
		return cmp.Or(s.Delivery.ExportGuarantee, AtLeastOnce)
	default:
		return cmp.Or(s.Delivery.ExportGuarantee, ExactlyOnce)
	}
}

// Topic returns a declared topic, or nil.
func (c *Config) Topic(name string) *pubsubpb.Topic {
	for _, t := range c.Topics {
		if t.GetName() == name {
			return t
		}
	}
	return nil
}

// SchemaOf returns the declared schema of a topic, or nil.
func (c *Config) SchemaOf(topic *pubsubpb.Topic) *pubsubpb.Schema {
	for _, s := range c.Schemas {
		if s.GetName() == topic.GetSchemaSettings().GetSchema() {
			return s
		}
	}
	return nil
}

// Subscription returns a declared subscription, and whether there is one. If
// not, the result holds only the name and the default delivery settings.
func (c *Config) Subscription(name string) (Subscription, bool) {
	for _, s := range c.Subscriptions {
		if s.GetName() == name {
			return s, true
		}
	}
	return Subscription{Subscription: &pubsubpb.Subscription{Name: name}, Delivery: c.Delivery}, false
}
