package format_test

import (
	"bytes"
	"context"
	"reflect"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/hamba/avro/v2"
	"github.com/hamba/avro/v2/ocf"
	"github.com/linkedin/goavro/v2"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/sinks/storage/format"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

const subscription = "projects/p/subscriptions/s"

var published = time.Date(2026, 3, 4, 5, 6, 7, 123456000, time.UTC)

// A record is a datum as both Avro libraries decode it.
type record = map[string]any

func avroFormat(metadata bool, topic topicschema.Topic) *format.Format {
	options := &pubsubpb.CloudStorageConfig_AvroConfig{WriteMetadata: metadata, UseTopicSchema: topic != nil}
	return newFormat(&pubsubpb.CloudStorageConfig{OutputFormat: &pubsubpb.CloudStorageConfig_AvroConfig_{AvroConfig: options}}, format.Options{}, topic)
}

// topicOf returns a topic whose revisions have their definitions as IDs.
func topicOf(kind pubsubpb.Schema_Type, newest string) topicschema.Topic {
	return topicschema.New(topicschema.Options{
		Settings: func() *pubsubpb.SchemaSettings {
			return &pubsubpb.SchemaSettings{Schema: "projects/shop/schemas/order", Encoding: pubsubpb.Encoding_JSON, LastRevisionId: newest}
		},
		Fetch: func(_ context.Context, name, id string) (*pubsubpb.Schema, error) {
			return &pubsubpb.Schema{Name: name, RevisionId: id, Type: kind, Definition: id}, nil
		},
	})
}

func typed(definition, encoding, data string) *message.Message {
	return &message.Message{ID: "1", Data: []byte(data), PublishTime: published, Attributes: message.FromMap(map[string]string{
		message.SchemaNameAttribute:     "projects/shop/schemas/order",
		message.SchemaRevisionAttribute: definition,
		message.SchemaEncodingAttribute: encoding,
	})}
}

func withMetadata(r record, m *message.Message) record {
	attributes := record{}
	if m.OrderingKey != "" {
		attributes["ordering_key"] = m.OrderingKey
	}
	for _, a := range m.Attributes {
		attributes[a.Key] = a.Value
	}
	r["subscription_name"], r["message_id"], r["publish_time"], r["attributes"] = subscription, m.ID, m.PublishTime, attributes
	return r
}

func write(t *testing.T, f *format.Format, messages ...*message.Message) []byte {
	t.Helper()
	var file bytes.Buffer
	w := f.NewWriter(t.Context(), &file)
	for _, m := range messages {
		if err := w.Add(m); err != nil {
			t.Fatal(err)
		}
	}
	size := w.Size()
	if err := w.Close(); err != nil || size != int64(file.Len()) {
		t.Fatalf("Close: %v; Size was %d for %d bytes", err, size, file.Len())
	}
	return file.Bytes()
}

// wantRecords reads a file with two other implementations, and returns its schema's name.
func wantRecords(t *testing.T, file []byte, want ...record) string {
	t.Helper()
	hamba, err := ocf.NewDecoder(bytes.NewReader(file), ocf.WithDecoderSchemaCache(&avro.SchemaCache{}))
	if err != nil {
		t.Fatal(err)
	}
	linkedin, err := goavro.NewOCFReader(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	for i, r := range want {
		if !hamba.HasNext() || !linkedin.Scan() {
			t.Fatalf("record %d is missing: %v, %v", i, hamba.Error(), linkedin.Err())
		}
		var got record
		if err := hamba.Decode(&got); err != nil || !reflect.DeepEqual(got, r) {
			t.Fatalf("hamba read record %d as %.80v, %v; want %.80v", i, got, err, r)
		}
		if got, err := linkedin.Read(); err != nil || !reflect.DeepEqual(got, r) {
			t.Fatalf("goavro read record %d as %.80v, %v; want %.80v", i, got, err, r)
		}
	}
	if hamba.HasNext() || linkedin.Scan() || hamba.Error() != nil || linkedin.Err() != nil {
		t.Fatalf("the file goes on after its last record: %v, %v", hamba.Error(), linkedin.Err())
	}
	return hamba.Schema().(avro.NamedSchema).FullName()
}

func newFormat(config *pubsubpb.CloudStorageConfig, opts format.Options, topic topicschema.Topic) *format.Format {
	f, err := format.New(subscription, config, opts, topic)
	if err != nil {
		panic(err)
	}
	return f
}
