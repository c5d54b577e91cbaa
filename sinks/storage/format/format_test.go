package format_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/hamba/avro/v2/ocf"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/storage/format"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

const (
	orderV1 = `{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"id","type":"long"},` +
		`{"name":"to","type":{"type":"record","name":"Address","fields":[{"name":"city","type":"string"}]}}]}`
	orderV2     = `{"type":"record","name":"Order","fields":[{"name":"id","type":"long"}]}`
	orderJSON   = `{"to":{"city":"Zoë"},"id":9007199254740993}`
	orderBinary = "\x82\x80\x80\x80\x80\x80\x80\x20\x08Zoë"
)

func order() record { return record{"id": int64(9007199254740993), "to": record{"city": "Zoë"}} }

var (
	text   = newFormat(&pubsubpb.CloudStorageConfig{}, format.Options{}, nil)
	orders = topicOf(pubsubpb.Schema_AVRO, orderV1)
)

// assorted has payloads that are empty, that fill several buffers together, and
// that come on either side of a buffer's size.
func assorted() []*message.Message {
	messages := []*message.Message{
		{Data: []byte{}, Attributes: message.Attributes{{Key: "a", Value: ""}, {Key: "é", Value: "\"\n"}}},
		{Data: []byte("\x00\xff\r\n\n"), OrderingKey: "key"},
		{Data: []byte("x"), OrderingKey: "key", Attributes: message.Attributes{{Key: "a", Value: "b"}}},
		{Data: []byte("x"), OrderingKey: "key", Attributes: message.Attributes{{Key: "ordering_key", Value: "own"}}},
	}
	for i := range 600 {
		messages = append(messages, &message.Message{Data: bytes.Repeat([]byte{byte(i)}, 1000)})
	}
	for _, size := range []int{256<<10 - 40, 256<<10 - 39, 256<<10 - 38, 256 << 10, 1, 700_000, 1} {
		messages = append(messages, &message.Message{Data: bytes.Repeat([]byte{byte(size)}, size)})
	}
	for i, m := range messages {
		m.ID, m.PublishTime = strconv.Itoa(i), published
	}
	return messages
}

func TestTextEndsEveryPayloadWithANewline(t *testing.T) {
	var want []byte
	for _, m := range assorted() {
		want = append(append(want, m.Data...), '\n')
	}
	if got := write(t, text, assorted()...); !bytes.Equal(got, want) {
		t.Errorf("the file's %d bytes differ from the %d expected", len(got), len(want))
	}
}

func TestDocumentedSchemas(t *testing.T) {
	var plain, full []record
	for _, m := range assorted() {
		plain, full = append(plain, record{"data": m.Data}), append(full, withMetadata(record{"data": m.Data}, m))
	}
	if name := wantRecords(t, write(t, avroFormat(false, nil), assorted()...), plain...); name != "com.google.pubsub.PubsubMessage" {
		t.Errorf("the schema is %s", name)
	}
	if name := wantRecords(t, write(t, avroFormat(true, nil), assorted()...), full...); name != "com.google.pubsub.PubsubMessageWithMetadata" {
		t.Errorf("the schema with metadata is %s", name)
	}
}

func TestTopicSchema(t *testing.T) {
	for _, definition := range []string{orderV1, "\ufeff" + orderV1 + "\r\n", `{"type":` + orderV1 + `}`} {
		json, binary := typed(definition, "JSON", orderJSON), typed(definition, "BINARY", orderBinary)
		binary.OrderingKey = "key"
		wantRecords(t, write(t, avroFormat(false, orders), json, binary), order(), order())
		file := write(t, avroFormat(true, orders), json, binary)
		if name := wantRecords(t, file, withMetadata(order(), json), withMetadata(order(), binary)); name != "shop.Order" {
			t.Errorf("the schema is %s", name)
		}
	}
}

func TestFileSurvivesMisfitsAndOtherRevisions(t *testing.T) {
	var file bytes.Buffer
	w := avroFormat(false, orders).NewWriter(t.Context(), &file)
	addMisfits := func() {
		for _, m := range []*message.Message{typed(orderV1, "JSON", `{"id":1}`), typed(orderV1, "BINARY", orderBinary+"!"), typed(orderV2, "JSON", "{")} {
			if refused, ok := errors.AsType[*proxy.Refused](w.Add(m)); !ok || !strings.Contains(refused.Reason, "does not fit") {
				t.Errorf("Add(%q) = %v", m.Data, refused)
			}
		}
	}
	if addMisfits(); file.Len() > 0 || w.Size() > 0 {
		t.Error("the file began without a message")
	}
	next := typed(orderV2, "JSON", `{"id":2}`)
	for range 2 {
		if err := w.Add(typed(orderV1, "JSON", orderJSON)); err != nil {
			t.Fatal(err)
		}
		addMisfits()
		if err := w.Add(next); !errors.Is(err, proxy.ErrFull) {
			t.Errorf("another revision gave %v", err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	wantRecords(t, file.Bytes(), order(), order())
	wantRecords(t, write(t, avroFormat(false, orders), next), record{"id": int64(2)})
}

func TestUnsuitableSchemas(t *testing.T) {
	for definition, reason := range map[string]string{
		`"string"`: "not a record",
		`{"type":"record","name":"R","fields":[{"name":"message_id","type":"string"}]}`: `"message_id" already`,
		`{"type":"record","name":"R","fields":[{"name":"next","type":["null","R"]}]}`:   "contains itself",
		`syntax = "proto3"; message M { string a = 1; }`:                                "Protocol Buffers",
	} {
		kind := pubsubpb.Schema_AVRO
		if strings.HasPrefix(definition, "syntax") {
			kind = pubsubpb.Schema_PROTOCOL_BUFFER
		}
		topic := topicOf(kind, definition)
		f := avroFormat(true, topic)
		if o, ok := errors.AsType[*proxy.Outage](f.Check(t.Context())); !ok || o.State != proxy.StateSchemaMismatch || !strings.Contains(o.Error(), reason) {
			t.Errorf("Check = %v, want %s", o, reason)
		}
		err := f.NewWriter(t.Context(), io.Discard).Add(typed(definition, "JSON", "{}"))
		if r, ok := errors.AsType[*proxy.Refused](err); !ok || r.State != proxy.StateSchemaMismatch || !strings.Contains(r.Reason, reason) {
			t.Errorf("Add = %v, want %s", err, reason)
		}
		if err := avroFormat(false, topic).Check(t.Context()); (err == nil) != (kind == pubsubpb.Schema_AVRO) {
			t.Errorf("without metadata, Check of %s = %v", definition, err)
		}
	}
	_, err := avroFormat(false, topicschema.New(topicschema.Options{})).Preview(t.Context(), &message.Message{Data: []byte("{}")})
	if r, ok := errors.AsType[*proxy.Refused](err); !ok || !strings.Contains(r.Reason, "has none") {
		t.Errorf("a topic without a schema gave %v", err)
	}
}

func TestPreviewAndContentType(t *testing.T) {
	m := &message.Message{ID: "7", Data: []byte("hi"), PublishTime: published, OrderingKey: "k"}
	for _, c := range []struct {
		format            *format.Format
		m                 *message.Message
		contentType, want string
	}{
		{text, m, "text/plain", "hi"},
		{avroFormat(true, nil), m, "application/avro", `{"subscription_name":"projects/p/subscriptions/s","message_id":"7",` +
			`"publish_time":1772600767123456,"attributes":{"ordering_key":"k"},"data":"hi"}`},
		{avroFormat(false, orders), typed(orderV1, "BINARY", orderBinary), "application/avro", `{"id":9007199254740993,"to":{"city":"Zoë"}}`},
	} {
		if got, err := c.format.Preview(t.Context(), c.m); got != c.want || c.format.ContentType() != c.contentType {
			t.Errorf("got %s as %s, %v; want %s", got, c.format.ContentType(), err, c.want)
		}
	}
}

func TestWriteErrorIsKept(t *testing.T) {
	for _, f := range []*format.Format{text, avroFormat(false, nil)} {
		reader, closed := io.Pipe()
		reader.Close()
		w := f.NewWriter(t.Context(), closed)
		for _, err := range []error{w.Add(&message.Message{Data: make([]byte, 1<<20)}), w.Add(&message.Message{}), w.Close()} {
			if !errors.Is(err, io.ErrClosedPipe) {
				t.Errorf("%s: got %v", f.ContentType(), err)
			}
		}
	}
}

var usual = &message.Message{
	ID: "12345678901234567", Data: make([]byte, 1024), PublishTime: published,
	Attributes: message.Attributes{{Key: "region", Value: "europe"}, {Key: "type", Value: "order.created"}},
}

func TestAddDoesNotAllocate(t *testing.T) {
	for f, m := range map[*format.Format]*message.Message{
		text: usual, avroFormat(true, nil): usual, avroFormat(true, orders): typed(orderV1, "BINARY", orderBinary),
	} {
		w := f.NewWriter(t.Context(), io.Discard)
		allocations := testing.AllocsPerRun(1000, func() {
			if err := w.Add(m); err != nil {
				t.Fatal(err)
			}
		})
		if allocations > 0 {
			t.Errorf("%s: %v allocations for a message", f.ContentType(), allocations)
		}
	}
}

func BenchmarkAdd(b *testing.B) {
	for name, f := range map[string]*format.Format{"text": text, "avro with metadata": avroFormat(true, nil)} {
		b.Run(name, func(b *testing.B) {
			w := f.NewWriter(b.Context(), io.Discard)
			b.SetBytes(int64(len(usual.Data)))
			for b.Loop() {
				if err := w.Add(usual); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestCompressedAvroIsReadByAnotherLibrary(t *testing.T) {
	config := &pubsubpb.CloudStorageConfig{OutputFormat: &pubsubpb.CloudStorageConfig_AvroConfig_{AvroConfig: &pubsubpb.CloudStorageConfig_AvroConfig{}}}
	for _, compression := range []string{"gzip", "zstd", "snappy"} {
		var file bytes.Buffer
		w := newFormat(config, format.Options{Compression: compression}, nil).NewWriter(t.Context(), &file)
		sizes := []int{1, 200_000, 200_000, 600_000, 0}
		for _, size := range sizes {
			if err := w.Add(&message.Message{Data: bytes.Repeat([]byte("x"), size)}); err != nil {
				t.Fatal(err)
			}
		}
		if before := w.Size(); w.Close() != nil || before < 1e6 || file.Len() > 1e5 {
			t.Fatalf("%s: %d bytes became %d", compression, before, file.Len())
		}
		decoder, err := ocf.NewDecoder(&file)
		var got []int
		for err == nil && decoder.HasNext() {
			var r record
			err = decoder.Decode(&r)
			got = append(got, bytes.Count(r["data"].([]byte), []byte("x")))
		}
		if err != nil || !slices.Equal(got, sizes) {
			t.Errorf("%s: read %v, %v", compression, got, err)
		}
	}
}
