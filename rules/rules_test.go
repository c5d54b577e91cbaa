package rules

import (
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"
)

func fromYAML[M proto.Message](t *testing.T, m M, text string) M {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = protojson.Unmarshal(encoded, m)
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// wantFaults checks that err has exactly one fault for each of the beginnings.
func wantFaults(t *testing.T, err error, beginnings ...string) {
	t.Helper()
	faults := FaultsOf(err)
	missing := slices.ContainsFunc(beginnings, func(beginning string) bool {
		return !slices.ContainsFunc(faults, func(f Fault) bool { return strings.HasPrefix(f.Error(), beginning) })
	})
	if missing || len(faults) != len(beginnings) {
		t.Errorf("got:\n%v\nwant:\n%s", err, strings.Join(beginnings, "\n"))
	}
}

func TestNormalizeSubscription(t *testing.T) {
	const names = "name: projects/p/subscriptions/abc, topic: projects/p/topics/abc, "
	s := fromYAML(t, &pubsubpb.Subscription{}, "{"+names+"enableExactlyOnceDelivery: true, retryPolicy: {}}")
	for range 2 { // an update normalizes what is stored
		if err := (Options{}).NormalizeSubscription(s); err != nil {
			t.Fatal(err)
		}
		want := fromYAML(t, &pubsubpb.Subscription{}, "{"+names+`enableExactlyOnceDelivery: true, ackDeadlineSeconds: 60, messageRetentionDuration: 604800s, state: ACTIVE,
			expirationPolicy: {ttl: 2678400s}, retryPolicy: {minimumBackoff: 10s, maximumBackoff: 600s}, pushConfig: {}}`)
		if !proto.Equal(s, want) {
			t.Errorf("got  %v\nwant %v", s, want)
		}
	}
	for fields, want := range map[string][]string{
		"ackDeadlineSeconds: 601, messageRetentionDuration: 599s":                      {"ack_deadline_seconds=", "message_retention_duration="},
		"deadLetterPolicy: {maxDeliveryAttempts: 101}":                                 {"dead_letter_policy.dead_letter_topic: is required", "dead_letter_policy.max_delivery_attempts="},
		"retryPolicy: {minimumBackoff: -1s}":                                           {`retry_policy.minimum_backoff="-1s"`},
		"filter: " + strings.Repeat("a", 257):                                          {"filter="},
		"pushConfig: {pushEndpoint: 'http://169.254.169.254/'}":                        {`push_config.push_endpoint="http://169.254.169.254/": must not be a link-local`},
		"pushConfig: {pushEndpoint: 'http://app', attributes: {x-goog-version: beta}}": {"push_config.attributes="},
		"bigqueryConfig: {table: p.d.t/..}, enableExactlyOnceDelivery: true":           {"bigquery_config.table=", "enable_exactly_once_delivery="},
		"cloudStorageConfig: {bucket: abc, filenameSuffix: a/, maxBytes: 999}":         {"cloud_storage_config.filename_suffix=", "cloud_storage_config.max_bytes="},
		"bigtableConfig: {}, messageTransforms: [{aiInference: {}}, {}]":               {"bigtable_config: is not supported", "message_transforms[0].ai_inference:", "message_transforms[1]:"},
	} {
		wantFaults(t, Options{AllowHTTP: true}.NormalizeSubscription(fromYAML(t, &pubsubpb.Subscription{}, "{"+names+fields+"}")), want...)
	}
}

func TestNormalizeTopicRefusesFieldsByName(t *testing.T) {
	topic := fromYAML(t, &pubsubpb.Topic{}, `{name: projects/p/topics/abc, kmsKeyName: k, ingestionDataSourceSettings: {},
		messageStoragePolicy: {allowedPersistenceRegions: [us-east1]}, messageRetentionDuration: 1s}`)
	wantFaults(t, (Options{}).NormalizeTopic(topic), "kms_key_name:", "ingestion_data_source_settings:", "message_storage_policy:", "message_retention_duration=")
}

func TestBadSchemaDefinitionIsAFault(t *testing.T) {
	err := CheckSchema(&pubsubpb.Schema{Name: "projects/p/schemas/order", Type: pubsubpb.Schema_AVRO, Definition: "{\n  type"})
	if err == nil || !strings.Contains(err.Error(), "must be a valid schema: line 2") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyWhatCannotChangeIsImmutable(t *testing.T) {
	want := fromYAML(t, &pubsubpb.Subscription{}, "{name: s, topic: t, ackDeadlineSeconds: 20}")
	for have, difference := range map[string]string{
		"{topic: t}":                              "",
		"{topic: u}":                              "has the topic u",
		"{topic: t, filter: f}":                   `has the filter "f"`,
		"{topic: t, detached: true}":              "was detached",
		"{topic: t, enableMessageOrdering: true}": "ordering set to true",
	} {
		err := CheckImmutable(fromYAML(t, &pubsubpb.Subscription{}, have), want)
		if (err == nil) != (difference == "") || err != nil && !strings.Contains(err.Error(), difference) {
			t.Errorf("%s: got %v, want %q", have, err, difference)
		}
	}
}
