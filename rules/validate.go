package rules

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/rules/transform"
)

// Google's defaults and limits.
const (
	defaultAckDeadline     = 10
	exactlyOnceAckDeadline = 60
	defaultRetention       = 7 * units.Day
	defaultExpiration      = 31 * units.Day
	defaultMinBackoff      = 10 * time.Second
	defaultMaxBackoff      = 10 * time.Minute

	minDeliveryAttempts = 5
	maxDeliveryAttempts = 100
	maxLabels           = 64
	maxLabelLength      = 63
	maxTransforms       = 5
	maxCodeBytes        = 20 << 10
	maxSchemaBytes      = 300 << 10
)

var (
	retentions = Range{10 * time.Minute, MaxRetention}
	backoffs   = Range{0, 10 * time.Minute}

	labelKey   = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)
	labelValue = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}._-]*$`) // with a dot for versions, which Google refuses
	revisionID = regexp.MustCompile(`^[0-9a-f]{8}$`)
)

// Options are the process's settings that decide what a subscription may be.
type Options struct {
	// AllowHTTP admits plain HTTP endpoints beyond loopback.
	AllowHTTP bool
	// KeepUnapplied, if set, is told of each field that only Google can apply, which is then no fault.
	KeepUnapplied func(field string)
}

// NormalizeSubscription fills in Google's defaults, resets the output-only
// fields other than Detached, and checks the rest. Names must be full, and are
// not looked up. The error is a [Faults] that names fields as the API does.
func (o Options) NormalizeSubscription(s *pubsubpb.Subscription) error {
	v := validator{Options: o}
	v.subscription(s)
	return v.Err()
}

// NormalizeDelivery is [Options.NormalizeSubscription] for only the fields that
// say how to deliver, where another broker owns the rest. The topic is optional.
func (o Options) NormalizeDelivery(s *pubsubpb.Subscription) error {
	v := validator{Options: o}
	v.deliveryFields(s)
	if s.Topic != "" {
		v.name("topic", resource.Topic, s.Topic)
	}
	return v.Err()
}

// NormalizeTopic is to a topic what [Options.NormalizeSubscription] is to a subscription.
func (o Options) NormalizeTopic(t *pubsubpb.Topic) error {
	v := validator{Options: o}
	v.topic(t)
	return v.Err()
}

// CheckSchema checks a schema's name, size and definition.
func CheckSchema(s *pubsubpb.Schema) error {
	var v validator
	v.schema(s)
	return v.Err()
}

// CheckSnapshot checks a snapshot's name and labels.
func CheckSnapshot(s *pubsubpb.Snapshot) error {
	var v validator
	v.name("name", resource.Snapshot, s.GetName())
	v.labels(s.GetLabels())
	return v.Err()
}

// validator gathers the faults of one resource, each under its field's path.
type validator struct {
	Options
	Faults
}

func (v *validator) subscription(s *pubsubpb.Subscription) {
	v.deliveryFields(s)
	if s.Topic != resource.DeletedTopic {
		v.name("topic", resource.Topic, s.Topic)
	}
	if s.AckDeadlineSeconds == 0 {
		s.AckDeadlineSeconds = defaultAckDeadline
		if s.EnableExactlyOnceDelivery {
			s.AckDeadlineSeconds = exactlyOnceAckDeadline
		}
	}
	v.duration("ack_deadline_seconds", &durationpb.Duration{Seconds: int64(s.AckDeadlineSeconds)}, AckDeadlines)
	if s.MessageRetentionDuration == nil {
		s.MessageRetentionDuration = durationpb.New(defaultRetention)
	}
	least := units.Day
	if v.duration("message_retention_duration", s.MessageRetentionDuration, retentions) {
		least = max(units.Day, s.MessageRetentionDuration.AsDuration())
	}
	if s.ExpirationPolicy == nil {
		s.ExpirationPolicy = &pubsubpb.ExpirationPolicy{Ttl: durationpb.New(defaultExpiration)}
	}
	if ttl := s.ExpirationPolicy.Ttl; ttl != nil && (!ttl.IsValid() || ttl.AsDuration() < least) {
		v.Addf("expiration_policy.ttl", units.FormatDuration(ttl.AsDuration()), "must be at least 1d and at least the message retention, so %s or more", units.FormatDuration(least))
	}
	if s.EnableExactlyOnceDelivery && HasDestination(s) {
		v.Addf("enable_exactly_once_delivery", "true", "is only for pull subscriptions, not push or export")
	}
	v.labels(s.Labels)
	v.unsupported(s, "tags")
	s.State, s.TopicMessageRetentionDuration, s.AnalyticsHubSubscriptionInfo = pubsubpb.Subscription_ACTIVE, nil, nil
}

// deliveryFields covers the fields that Sidepost applies on every source.
func (v *validator) deliveryFields(s *pubsubpb.Subscription) {
	v.name("name", resource.Subscription, s.Name)
	v.destination(s)
	if _, err := filter.Parse(s.Filter); err != nil {
		v.Addf("filter", s.Filter, "%v", err)
	}
	v.transforms(s.MessageTransforms)
	if s.RetryPolicy != nil {
		v.retryPolicy(s.RetryPolicy)
	}
	if policy := s.DeadLetterPolicy; policy != nil {
		v.name("dead_letter_policy.dead_letter_topic", resource.Topic, policy.DeadLetterTopic)
		if policy.DeadLetterTopic == s.Topic {
			v.Addf("dead_letter_policy.dead_letter_topic", s.Topic, "must differ from the subscription's topic, or failed messages would loop")
		}
		if policy.MaxDeliveryAttempts == 0 {
			policy.MaxDeliveryAttempts = minDeliveryAttempts
		}
		if n := int(policy.MaxDeliveryAttempts); n < minDeliveryAttempts || n > maxDeliveryAttempts {
			v.Addf("dead_letter_policy.max_delivery_attempts", strconv.Itoa(n), "must be from %d to %d", minDeliveryAttempts, maxDeliveryAttempts)
		}
	}
}

func (v *validator) retryPolicy(policy *pubsubpb.RetryPolicy) {
	if policy.MinimumBackoff == nil {
		policy.MinimumBackoff = durationpb.New(defaultMinBackoff)
	}
	if policy.MaximumBackoff == nil {
		policy.MaximumBackoff = durationpb.New(defaultMaxBackoff)
	}
	minOK := v.duration("retry_policy.minimum_backoff", policy.MinimumBackoff, backoffs)
	maxOK := v.duration("retry_policy.maximum_backoff", policy.MaximumBackoff, backoffs)
	if least, most := policy.MinimumBackoff.AsDuration(), policy.MaximumBackoff.AsDuration(); minOK && maxOK && least > most {
		v.Addf("retry_policy.maximum_backoff", units.FormatDuration(most), "must be at least the minimum, which is %s", units.FormatDuration(least))
	}
}

func (v *validator) topic(t *pubsubpb.Topic) {
	v.name("name", resource.Topic, t.Name)
	if t.MessageRetentionDuration != nil {
		v.duration("message_retention_duration", t.MessageRetentionDuration, retentions)
	}
	if settings := t.SchemaSettings; settings != nil {
		if settings.Schema != schema.DeletedName {
			v.name("schema_settings.schema", resource.Schema, settings.Schema)
		}
		switch settings.Encoding {
		case pubsubpb.Encoding_JSON, pubsubpb.Encoding_BINARY:
		case pubsubpb.Encoding_ENCODING_UNSPECIFIED:
			settings.Encoding = pubsubpb.Encoding_JSON
		default:
			v.Addf("schema_settings.encoding", settings.Encoding.String(), "must be JSON or BINARY")
		}
		v.revision("schema_settings.first_revision_id", settings.FirstRevisionId)
		v.revision("schema_settings.last_revision_id", settings.LastRevisionId)
	}
	v.transforms(t.MessageTransforms)
	v.labels(t.Labels)
	v.unsupported(t, "kms_key_name", "message_storage_policy", "ingestion_data_source_settings", "tags")
	t.State, t.SatisfiesPzs = pubsubpb.Topic_STATE_UNSPECIFIED, false
}

func (v *validator) schema(s *pubsubpb.Schema) {
	v.name("name", resource.Schema, s.Name)
	size := len(s.Definition) + len(s.GetCompiledProtoSchema().GetCompiledBytes())
	if size == 0 {
		v.Addf("definition", "", "must not be empty")
	}
	switch {
	case s.Type != pubsubpb.Schema_AVRO && s.Type != pubsubpb.Schema_PROTOCOL_BUFFER:
		v.Addf("type", "", "must be AVRO or PROTOCOL_BUFFER")
	case size > maxSchemaBytes:
		v.Addf("definition", "", "must be at most %d bytes, not %d", maxSchemaBytes, size)
	case size > 0:
		if _, err := schema.Compile(s); err != nil {
			v.Addf("definition", "", "must be a valid schema: %v", err)
		}
	}
	v.revision("revision_id", s.RevisionId)
}

func (v *validator) transforms(transforms []*pubsubpb.MessageTransform) {
	if len(transforms) > maxTransforms {
		v.Addf("message_transforms", "", "must hold at most %d transforms, not %d", maxTransforms, len(transforms))
		return
	}
	functions := map[string]bool{}
	for i, t := range transforms {
		path := "message_transforms[" + strconv.Itoa(i) + "]"
		switch kind := t.GetTransform().(type) {
		case *pubsubpb.MessageTransform_JavascriptUdf:
			name := kind.JavascriptUdf.GetFunctionName()
			if name == "" || functions[name] {
				v.Addf(path+".javascript_udf.function_name", name, "is required, and must differ from the other transforms'")
			}
			functions[name] = true
			if size := len(kind.JavascriptUdf.GetCode()); size == 0 || size > maxCodeBytes {
				v.Addf(path+".javascript_udf.code", "", "must be 1 to %d bytes, not %d", maxCodeBytes, size)
			} else if name != "" {
				if err := transform.Check(transforms[i]); err != nil {
					v.Addf(path+".javascript_udf.code", "", "%v", err)
				}
			}
		case *pubsubpb.MessageTransform_Compression:
			if a := kind.Compression.GetCompressionAlgorithm(); a != pubsubpb.Compression_ZLIB && a != pubsubpb.Compression_ZSTD {
				v.Addf(path+".compression.compression_algorithm", "", "must be ZLIB or ZSTD")
			}
			if m := kind.Compression.GetCompressionMode(); m != pubsubpb.Compression_COMPRESS && m != pubsubpb.Compression_DECOMPRESS {
				v.Addf(path+".compression.compression_mode", "", "must be COMPRESS or DECOMPRESS")
			}
		case *pubsubpb.MessageTransform_AiInference:
			v.Addf(path+".ai_inference", "", notSupported)
		default:
			v.Addf(path, "", "must hold a JavaScript function or a compression")
		}
	}
}

func (v *validator) labels(labels map[string]string) {
	if len(labels) > maxLabels {
		v.Addf("labels", "", "must hold at most %d labels, not %d", maxLabels, len(labels))
		return
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if max(utf8.RuneCountInString(key), utf8.RuneCountInString(labels[key])) > maxLabelLength ||
			!labelKey.MatchString(key) || !labelValue.MatchString(labels[key]) {
			v.Addf("labels", key+"="+labels[key], "keys and values must be up to 63 lower-case letters, digits, _ or -; a key must start with a letter, and a value may have dots")
		}
	}
}

func (v *validator) name(path string, kind resource.Kind, name string) {
	if name == "" {
		v.Addf(path, "", "is required")
	} else if err := resource.Check(kind, name); err != nil {
		v.Addf(path, name, "%v", err)
	}
}

func (v *validator) revision(path, id string) {
	if id != "" && !revisionID.MatchString(id) {
		v.Addf(path, id, "must be a revision ID of 8 hexadecimal digits")
	}
}

func (v *validator) duration(path string, d *durationpb.Duration, allowed Range) bool {
	ok := d.IsValid() && allowed.Contains(d.AsDuration())
	if !ok {
		v.Addf(path, units.FormatDuration(d.AsDuration()), "must be %v", allowed)
	}
	return ok
}

const notSupported = "is not supported by Sidepost; remove it"

func (v *validator) unsupported(m proto.Message, names ...protoreflect.Name) {
	message := m.ProtoReflect()
	for _, name := range names {
		switch {
		case !message.Has(message.Descriptor().Fields().ByName(name)):
		case v.KeepUnapplied != nil:
			v.KeepUnapplied(string(name))
		default:
			v.Addf(string(name), "", notSupported)
		}
	}
}
