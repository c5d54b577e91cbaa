package row

import (
	"errors"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/schema"
)

const asJSON, asBinary = pubsubpb.Encoding_JSON, pubsubpb.Encoding_BINARY

var (
	byTable = &pubsubpb.BigQueryConfig{UseTableSchema: true}
	byTopic = &pubsubpb.BigQueryConfig{UseTopicSchema: true}
)

// col spells a column of a schema file; more holds further members.
func col(name, typ string, more ...string) string {
	return "{" + strings.Join(append([]string{`"name":"` + name + `","type":"` + typ + `"`}, more...), ",") + "}"
}

func fields(columns ...string) string { return `"fields":[` + strings.Join(columns, ",") + "]" }

const required, repeated = `"mode":"REQUIRED"`, `"mode":"REPEATED"`

func compile(t testing.TB, config *pubsubpb.BigQueryConfig, columns ...string) (*Table, error) {
	t.Helper()
	ts, err := ParseSchemaJSON([]byte("[" + strings.Join(columns, ",") + "]"))
	if err != nil {
		t.Fatal(err)
	}
	return NewTable(ts, Options{Subscription: "projects/p/subscriptions/s", Config: config})
}

func table(t testing.TB, config *pubsubpb.BigQueryConfig, columns ...string) *Table {
	t.Helper()
	tab, err := compile(t, config, columns...)
	if err != nil {
		t.Fatal(err)
	}
	return tab
}

func revision(t testing.TB, definition string) *schema.Revision {
	t.Helper()
	s := &pubsubpb.Schema{Type: pubsubpb.Schema_AVRO, Definition: definition}
	if strings.HasPrefix(definition, "syntax") {
		s.Type = pubsubpb.Schema_PROTOCOL_BUFFER
	}
	rev, err := schema.Compile(s)
	if err != nil {
		t.Fatalf("%v\n%s", err, definition)
	}
	return rev
}

// parse reads a row as BigQuery would: by the descriptor alone.
func parse(t testing.TB, d *descriptorpb.DescriptorProto, rows ...[]byte) []*dynamicpb.Message {
	t.Helper()
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{Name: new("row.proto"), MessageType: []*descriptorpb.DescriptorProto{d}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	var parsed []*dynamicpb.Message
	for _, row := range rows {
		m := dynamicpb.NewMessage(file.Messages().Get(0))
		if err := proto.Unmarshal(row, m); err != nil || len(m.GetUnknown()) > 0 {
			t.Fatalf("row %x does not follow its descriptor: %v", row, err)
		}
		parsed = append(parsed, m)
	}
	return parsed
}

// expect wants the row as JSON or, after a "!", part of the reason for refusing it.
func expect(t *testing.T, tab *Table, m *message.Message, rev *schema.Revision, enc pubsubpb.Encoding, want string) Info {
	t.Helper()
	out, info, err := tab.NewEncoder().Append([]byte("x"), m, rev, enc)
	if reason, refused := strings.CutPrefix(want, "!"); refused || err != nil {
		if _, ok := errors.AsType[*Error](err); !refused || !ok || !strings.Contains(err.Error(), reason) || string(out) != "x" {
			t.Errorf("%.200q: got %.200q, %v; want %s", m.Data, out, err, want)
		}
		return info
	}
	parse(t, tab.Descriptor(info.CDC), out[1:])
	if got, err := tab.AppendJSON(nil, out[1:]); err != nil || string(got) != want {
		t.Errorf("%.200q: got %s, %v; want %s", m.Data, got, err, want)
	}
	return info
}

func payload(data string) *message.Message { return &message.Message{Data: []byte(data)} }

func wantProblems(t *testing.T, err error, parts ...string) {
	t.Helper()
	m, ok := errors.AsType[*Mismatch](err)
	if !ok || len(m.Problems) != len(parts) {
		t.Fatalf("got %v, want %d problems", err, len(parts))
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q is missing from %v", part, err)
		}
	}
}
