package config

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/resource"
)

const defaultTopic = "events"

// properties are the variables that declare one topic and subscription, named
// after gcloud's flags. A field tag gives the subscription's field that the
// variable sets, and a needs tag the variable without which it has no effect.
type properties struct {
	Topic        string `env:"TOPIC" field:"topic"`
	Subscription string `env:"SUBSCRIPTION" field:"name"`

	AckDeadline         time.Duration `env:"ACK_DEADLINE" field:"ack_deadline_seconds"`
	Retention           time.Duration `env:"MESSAGE_RETENTION_DURATION" field:"message_retention_duration"`
	RetainAcked         bool          `env:"RETAIN_ACKED_MESSAGES" field:"retain_acked_messages"`
	Expiration          string        `env:"EXPIRATION_PERIOD" field:"expiration_policy.ttl"`
	Filter              string        `env:"MESSAGE_FILTER" field:"filter"`
	Ordering            bool          `env:"ENABLE_MESSAGE_ORDERING"`
	ExactlyOnce         bool          `env:"ENABLE_EXACTLY_ONCE_DELIVERY" field:"enable_exactly_once_delivery"`
	DeadLetterTopic     string        `env:"DEAD_LETTER_TOPIC" field:"dead_letter_policy.dead_letter_topic"`
	MaxDeliveryAttempts int32         `env:"MAX_DELIVERY_ATTEMPTS" field:"dead_letter_policy.max_delivery_attempts" needs:"DEAD_LETTER_TOPIC"`
	MinRetryDelay       time.Duration `env:"MIN_RETRY_DELAY" field:"retry_policy.minimum_backoff"`
	MaxRetryDelay       time.Duration `env:"MAX_RETRY_DELAY" field:"retry_policy.maximum_backoff"`
	TransformsFile      string        `env:"MESSAGE_TRANSFORMS_FILE" field:"message_transforms"`
	Labels              []string      `env:"LABELS" field:"labels"`

	PushEndpoint       string `env:"PUSH_ENDPOINT" field:"push_config.push_endpoint"`
	PushServiceAccount string `env:"PUSH_AUTH_SERVICE_ACCOUNT" field:"push_config.oidc_token.service_account_email" needs:"PUSH_ENDPOINT"`
	PushAudience       string `env:"PUSH_AUTH_TOKEN_AUDIENCE" needs:"PUSH_AUTH_SERVICE_ACCOUNT"`
	PushNoWrapper      bool   `env:"PUSH_NO_WRAPPER" needs:"PUSH_ENDPOINT"`
	PushWriteMetadata  bool   `env:"PUSH_NO_WRAPPER_WRITE_METADATA" needs:"PUSH_NO_WRAPPER"`

	Table               string `env:"BIGQUERY_TABLE" field:"bigquery_config.table"`
	TableTopicSchema    bool   `env:"USE_TOPIC_SCHEMA" field:"bigquery_config.use_topic_schema" needs:"BIGQUERY_TABLE"`
	TableSchema         bool   `env:"USE_TABLE_SCHEMA" field:"bigquery_config.use_table_schema" needs:"BIGQUERY_TABLE"`
	TableWriteMetadata  bool   `env:"WRITE_METADATA" needs:"BIGQUERY_TABLE"`
	DropUnknownFields   bool   `env:"DROP_UNKNOWN_FIELDS" needs:"BIGQUERY_TABLE"`
	TableServiceAccount string `env:"BIGQUERY_SERVICE_ACCOUNT_EMAIL" field:"bigquery_config.service_account_email" needs:"BIGQUERY_TABLE"`

	Bucket               string        `env:"CLOUD_STORAGE_BUCKET" field:"cloud_storage_config.bucket"`
	FilePrefix           string        `env:"CLOUD_STORAGE_FILE_PREFIX" field:"cloud_storage_config.filename_prefix" needs:"CLOUD_STORAGE_BUCKET"`
	FileSuffix           string        `env:"CLOUD_STORAGE_FILE_SUFFIX" field:"cloud_storage_config.filename_suffix" needs:"CLOUD_STORAGE_BUCKET"`
	FileDatetimeFormat   string        `env:"CLOUD_STORAGE_FILE_DATETIME_FORMAT" field:"cloud_storage_config.filename_datetime_format" needs:"CLOUD_STORAGE_BUCKET"`
	FileMaxDuration      time.Duration `env:"CLOUD_STORAGE_MAX_DURATION" field:"cloud_storage_config.max_duration" needs:"CLOUD_STORAGE_BUCKET"`
	FileMaxBytes         int64         `env:"CLOUD_STORAGE_MAX_BYTES" field:"cloud_storage_config.max_bytes" needs:"CLOUD_STORAGE_BUCKET"`
	FileMaxMessages      int64         `env:"CLOUD_STORAGE_MAX_MESSAGES" field:"cloud_storage_config.max_messages" needs:"CLOUD_STORAGE_BUCKET"`
	FileTopicSchema      bool          `env:"CLOUD_STORAGE_USE_TOPIC_SCHEMA" field:"cloud_storage_config.avro_config.use_topic_schema" needs:"CLOUD_STORAGE_BUCKET"`
	FileWriteMetadata    bool          `env:"CLOUD_STORAGE_WRITE_METADATA" needs:"CLOUD_STORAGE_BUCKET"`
	BucketServiceAccount string        `env:"CLOUD_STORAGE_SERVICE_ACCOUNT_EMAIL" field:"cloud_storage_config.service_account_email" needs:"CLOUD_STORAGE_BUCKET"`

	SchemaFile     string `env:"SCHEMA_FILE"`
	Encoding       string `env:"MESSAGE_ENCODING, default=json" oneof:"json binary" needs:"SCHEMA_FILE"`
	SchemaRevision string `env:"SCHEMA_REVISION" needs:"SCHEMA_FILE"`
}

// declare adds the resources that the variables declare, if any.
func (l *loader) declare(p *properties) {
	if !l.config.Delivery.Parquet() && !l.values.has("CLOUD_STORAGE_BUCKET") && l.config.Delivery.FileFormat != "" {
		l.report("CLOUD_STORAGE_OUTPUT_FORMAT", "has no effect without %sCLOUD_STORAGE_BUCKET; set both or neither", prefix)
	}
	if !slices.ContainsFunc(propertyVariables, func(v variable) bool { return l.values.has(v.name) }) {
		return
	}
	l.checkEffects(p)
	if l.managed() {
		p.Topic = cmp.Or(p.Topic, defaultTopic)
		l.qualify(resource.Topic, &p.Topic, "")
		p.Subscription = cmp.Or(p.Subscription, namedAfter(p.Topic, resource.Subscription, "-sub"))
	}
	s := &pubsubpb.Subscription{
		Name:                  p.Subscription,
		Topic:                 p.Topic,
		Filter:                p.Filter,
		EnableMessageOrdering: p.Ordering,
		PushConfig:            p.pushConfig(),
		BigqueryConfig:        p.bigQueryConfig(),
		CloudStorageConfig:    p.cloudStorageConfig(l.config.Delivery.FileFormat, l.duration("CLOUD_STORAGE_MAX_DURATION", p.FileMaxDuration)),
	}
	if p.DeadLetterTopic != "" {
		s.DeadLetterPolicy = &pubsubpb.DeadLetterPolicy{DeadLetterTopic: p.DeadLetterTopic, MaxDeliveryAttempts: p.MaxDeliveryAttempts}
	}
	least, most := l.duration("MIN_RETRY_DELAY", p.MinRetryDelay), l.duration("MAX_RETRY_DELAY", p.MaxRetryDelay)
	if least != nil || most != nil {
		s.RetryPolicy = &pubsubpb.RetryPolicy{MinimumBackoff: least, MaximumBackoff: most}
	}
	if p.TransformsFile != "" {
		s.MessageTransforms = l.loadTransforms(p.TransformsFile)
	}
	if l.managed() {
		l.setBrokerFields(s, p)
	}
	l.addSubscription(Subscription{Subscription: s, Delivery: l.config.Delivery}, l.fromProperties)
	if p.SchemaFile != "" {
		l.declareSchema(p, s.Topic)
	}
}

// namedAfter derives a name from a topic's. A bad topic has its own fault, so
// it gives a name that adds none.
func namedAfter(topic string, kind resource.Kind, suffix string) string {
	if resource.Check(resource.Topic, topic) != nil {
		return resource.Name(kind, defaultProject, defaultTopic+suffix)
	}
	return resource.Name(kind, resource.Project(topic), resource.ID(topic)+suffix)
}

func (l *loader) checkEffects(p *properties) {
	for _, v := range propertyVariables {
		if needed := v.Tag.Get("needs"); needed != "" && !l.values.asksFor(needed) && l.values.asksFor(v.name) {
			l.report(v.name, "has no effect without %s; set both or neither", prefix+needed)
		}
	}
	if !p.TableTopicSchema && !p.TableSchema {
		l.noEffect("neither "+prefix+"USE_TOPIC_SCHEMA nor "+prefix+"USE_TABLE_SCHEMA is on", "DROP_UNKNOWN_FIELDS")
	}
	if format := l.config.Delivery.FileFormat; format == "" || format == "text" {
		l.noEffect(prefix+"CLOUD_STORAGE_OUTPUT_FORMAT is neither avro nor parquet", "CLOUD_STORAGE_USE_TOPIC_SCHEMA", "CLOUD_STORAGE_WRITE_METADATA")
	}
	if l.managed() {
		l.noEffect("the broker numbers its own revisions, except on source pubsub", "SCHEMA_REVISION")
	}
}

// setBrokerFields sets what only a broker that Sidepost manages can honour.
func (l *loader) setBrokerFields(s *pubsubpb.Subscription, p *properties) {
	s.RetainAckedMessages, s.EnableExactlyOnceDelivery = p.RetainAcked, p.ExactlyOnce
	s.MessageRetentionDuration = l.duration("MESSAGE_RETENTION_DURATION", p.Retention)
	s.AckDeadlineSeconds = int32(min(p.AckDeadline/time.Second, math.MaxInt32))
	if p.AckDeadline%time.Second != 0 {
		l.report("ACK_DEADLINE", "must be whole seconds %v", rules.AckDeadlines)
	}
	if p.Expiration != "" && !strings.EqualFold(p.Expiration, "never") {
		ttl, err := units.ParseDuration(p.Expiration)
		if err != nil {
			l.report("EXPIRATION_PERIOD", "%v, or never", err)
		}
		s.ExpirationPolicy = &pubsubpb.ExpirationPolicy{Ttl: durationpb.New(ttl)}
	}
	if len(p.Labels) > 0 {
		s.Labels = map[string]string{}
	}
	for _, label := range p.Labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok {
			l.report("LABELS", "must be KEY=VALUE pairs separated by commas")
		}
		s.Labels[key] = value
	}
}

// duration tells a variable set to zero from one that is unset, which gives nil.
func (l *loader) duration(name string, d time.Duration) *durationpb.Duration {
	if _, err := units.ParseDuration(l.values[name]); err != nil {
		return nil
	}
	return durationpb.New(d)
}

func (p *properties) pushConfig() *pubsubpb.PushConfig {
	if p.PushEndpoint == "" {
		return nil
	}
	config := &pubsubpb.PushConfig{PushEndpoint: p.PushEndpoint}
	if p.PushServiceAccount != "" {
		config.AuthenticationMethod = &pubsubpb.PushConfig_OidcToken_{
			OidcToken: &pubsubpb.PushConfig_OidcToken{ServiceAccountEmail: p.PushServiceAccount, Audience: p.PushAudience},
		}
	}
	if p.PushNoWrapper {
		config.Wrapper = &pubsubpb.PushConfig_NoWrapper_{NoWrapper: &pubsubpb.PushConfig_NoWrapper{WriteMetadata: p.PushWriteMetadata}}
	}
	return config
}

func (p *properties) bigQueryConfig() *pubsubpb.BigQueryConfig {
	if p.Table == "" {
		return nil
	}
	return &pubsubpb.BigQueryConfig{
		Table:               p.Table,
		UseTopicSchema:      p.TableTopicSchema,
		UseTableSchema:      p.TableSchema,
		WriteMetadata:       p.TableWriteMetadata,
		DropUnknownFields:   p.DropUnknownFields,
		ServiceAccountEmail: p.TableServiceAccount,
	}
}

func (p *properties) cloudStorageConfig(format string, maxDuration *durationpb.Duration) *pubsubpb.CloudStorageConfig {
	if p.Bucket == "" {
		return nil
	}
	config := &pubsubpb.CloudStorageConfig{
		Bucket:                 p.Bucket,
		FilenamePrefix:         p.FilePrefix,
		FilenameSuffix:         p.FileSuffix,
		FilenameDatetimeFormat: p.FileDatetimeFormat,
		MaxDuration:            maxDuration,
		MaxBytes:               p.FileMaxBytes,
		MaxMessages:            p.FileMaxMessages,
		ServiceAccountEmail:    p.BucketServiceAccount,
	}
	if format == "avro" || p.FileWriteMetadata || p.FileTopicSchema { // Parquet shares Avro's switches
		config.OutputFormat = &pubsubpb.CloudStorageConfig_AvroConfig_{
			AvroConfig: &pubsubpb.CloudStorageConfig_AvroConfig{WriteMetadata: p.FileWriteMetadata, UseTopicSchema: p.FileTopicSchema},
		}
	}
	return config
}

var schemaTypes = map[string]pubsubpb.Schema_Type{".avsc": pubsubpb.Schema_AVRO, ".proto": pubsubpb.Schema_PROTOCOL_BUFFER}

func (l *loader) declareSchema(p *properties, topic string) {
	if topic == "" {
		l.report("TOPIC", "is required with %sSCHEMA_FILE on source pubsub", prefix)
	}
	schema := &pubsubpb.Schema{
		Name:       namedAfter(topic, resource.Schema, "-schema"),
		Type:       schemaTypes[strings.ToLower(filepath.Ext(p.SchemaFile))],
		RevisionId: p.SchemaRevision,
	}
	if schema.Type == pubsubpb.Schema_TYPE_UNSPECIFIED {
		l.report("SCHEMA_FILE", "must end in .avsc or .proto")
	}
	definition, err := textfile.Read(p.SchemaFile)
	if err != nil {
		l.report("SCHEMA_FILE", "%s", unreadable(err))
	}
	schema.Definition = string(definition)
	l.addSchema(schema, func(f rules.Fault) rules.Fault {
		if f.Setting == "revision_id" {
			return l.inVariable("SCHEMA_REVISION", f)
		}
		return l.inVariable("SCHEMA_FILE", f)
	})
	settings := &pubsubpb.SchemaSettings{Schema: schema.Name, Encoding: pubsubpb.Encoding(pubsubpb.Encoding_value[strings.ToUpper(p.Encoding)])}
	l.addTopic(&pubsubpb.Topic{Name: topic, SchemaSettings: settings}, func(f rules.Fault) rules.Fault { return l.inVariable("TOPIC", f) })
}

// fromProperties is the [origin] of the subscription that the variables declare.
func (l *loader) fromProperties(f rules.Fault) rules.Fault {
	if within, ok := strings.CutPrefix(f.Setting, "message_transforms["); ok {
		f.Setting = l.values["MESSAGE_TRANSFORMS_FILE"] + ": [" + camel(within)
		return f
	}
	for _, v := range propertyVariables {
		if v.Tag.Get("field") == f.Setting {
			return l.inVariable(v.name, f)
		}
	}
	return f
}

func (l *loader) inVariable(name string, f rules.Fault) rules.Fault {
	return rules.Fault{Setting: prefix + name, Value: cmp.Or(l.values.shown(name), f.Value), Problem: f.Problem}
}
