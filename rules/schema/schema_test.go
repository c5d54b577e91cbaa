package schema

import (
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

const (
	asJSON   = pubsubpb.Encoding_JSON
	asBinary = pubsubpb.Encoding_BINARY

	event = `syntax = "proto2"; message Event {
		required int64 id = 1; optional string name = 2; repeated fixed32 sizes = 3;
		optional Event parent = 4; map<string, int32> counts = 5; optional group Note = 6 { required bool ok = 1; } }`
)

func source(definition string) *pubsubpb.Schema {
	if strings.HasPrefix(definition, "{") {
		return &pubsubpb.Schema{Type: pubsubpb.Schema_AVRO, Definition: definition}
	}
	return &pubsubpb.Schema{Type: pubsubpb.Schema_PROTOCOL_BUFFER, Definition: definition}
}

func mustCompile(t testing.TB, definition string) *Revision {
	t.Helper()
	r, err := Compile(source(definition))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("%q: got error %v, want %q", input, err, want)
	}
}

func TestCompile(t *testing.T) {
	for definition, want := range map[string]string{
		"\ufeffsyntax = \"proto3\";\r\npackage a.b; message M { optional int32 n = 1 [deprecated = true]; }": "",
		"syntax = \"proto3\";\nmessage M { int32 n 1; }":                                                     "line 2, column 21",
		"syntax = \"proto3\";\nmessage M { Nope n = 1; }":                                                    "line 2, column 13",
		`message A {} message B {}`:                                                                          "exactly one top-level message",
		`import "a.proto"; message A {}`:                                                                     `cannot import "a.proto"`,
		`{"type":"nope"}`:                                                                                    "unknown type",
	} {
		_, err := Compile(source(definition))
		wantError(t, definition, err, want)
	}
}

func TestDefinitionsThatWouldTakeGigabytesAreRefused(t *testing.T) {
	long := strings.Repeat("a", 100_000)
	for definition, want := range map[string]string{
		strings.Repeat("message a {", 20_000):                                 "nested more than 100 deep",
		"message a { option (x) = " + strings.Repeat("{a:", 60_000):           "nested more than 100 deep",
		"message a { /* " + strings.Repeat("{", 200) + " */ }":                "",
		"message " + long + " {}":                                             "more than 512 bytes",
		`{"type":"record","name":"a","fields":[],"namespace":"` + long + `"}`: "more than 512 bytes",
	} {
		_, err := Compile(source(definition))
		wantError(t, definition[:20], err, want)
	}
}

func TestCompiledProtoSchema(t *testing.T) {
	file := protodesc.ToFileDescriptorProto(timestamppb.File_google_protobuf_timestamp_proto)
	set, err := proto.Marshal(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{file}})
	if err != nil {
		t.Fatal(err)
	}
	for root, want := range map[string]string{"google.protobuf.Timestamp": "", "Timestamp": `no message "Timestamp"`} {
		s := source("")
		s.Configuration = &pubsubpb.Schema_CompiledProtoSchema{CompiledProtoSchema: &pubsubpb.CompiledProtoSchema{RootMessage: root, CompiledBytes: set}}
		r, err := Compile(s)
		if err == nil {
			err = r.Check([]byte(`"2024-01-01T00:00:00Z"`), asJSON)
		}
		wantError(t, root, err, want)
	}
}

func TestBinary(t *testing.T) {
	events, ints := mustCompile(t, event), mustCompile(t, `{"type":"int"}`)
	var scratch []byte
	for _, c := range []struct {
		r                 *Revision
		enc               pubsubpb.Encoding
		data, want, fault string
	}{
		{ints, asJSON, "1", "\x02", ""},
		{ints, asBinary, "\x02", "\x02", ""},
		{ints, asBinary, "", "", "ends early"},
		{ints, 0, "1", "", "JSON or BINARY"},
		{events, asJSON, "\ufeff" + `{"id":"1","name":"x"}`, "\x08\x01\x12\x01x", ""},
		{events, asJSON, `{"id":1,"other":2}`, "", `unknown field "other"`},
		{events, asJSON, `{}`, "", "required"},
		{events, asBinary, "\x08\x01\x78\x01", "\x08\x01\x78\x01", ""},
		{events, asBinary, "\x08\x01\x1a\x04abcd\x1dabcd", "\x08\x01\x1a\x04abcd\x1dabcd", ""},
		{events, asBinary, "\x08\x01\x1a\x03abc", "", "field sizes: the data is cut short"},
		{events, asBinary, "\x08\x01\x22\x00", "", "field parent: required field id"},
		{events, asBinary, "\x08\x01\x33\x34", "", "field note: required field ok"},
		{events, asBinary, "\x08\x01\x12\x01\xff", "", "UTF-8"},
		{events, asBinary, "\x0a\x01x", "", "another schema"},
	} {
		got, err := c.r.Binary(&scratch, []byte(c.data), c.enc)
		wantError(t, c.data, err, c.fault)
		wantError(t, c.data, c.r.Check([]byte(c.data), c.enc), c.fault)
		if string(got) != c.want {
			t.Errorf("%q: got %q, want %q", c.data, got, c.want)
		}
	}
}

func TestCompatible(t *testing.T) {
	message := func(fields string) string { return `syntax = "proto2"; message M {` + fields + `}` }
	record := func(fields string) string { return `{"type":"record","name":"R","fields":[` + fields + `]}` }
	for _, c := range []struct{ a, b, want string }{
		{event, event, ""},
		{message(``), message(`optional int32 a = 1;`), ""},
		{message(``), message(`required int32 a = 1;`), "only optional"},
		{message(`optional int32 a = 1;`), message(`optional int64 a = 1;`), "cannot be edited"},
		{message(`optional int32 a = 1;`), message(`optional int32 a = 2;`), "cannot be edited"},
		{message(`message N {} optional N n = 1;`), message(`message N { required int32 a = 1; } optional N n = 1;`), "M.N.a"},
		{record(``), record(`{"name":"a","type":"int","default":0}`), ""},
		{record(``), record(`{"name":"a","type":"int"}`), "needs a default"},
		{`{"type":"int"}`, `{"type":"long"}`, "long cannot be read as int"},
		{event, record(``), "type"},
	} {
		a, b := mustCompile(t, c.a), mustCompile(t, c.b)
		wantError(t, c.a+" to "+c.b, compatible(a, b), c.want)
		wantError(t, c.b+" to "+c.a, compatible(b, a), c.want)
	}
}

// FuzzProtoCheck holds that the protobuf module can read whatever passes, and
// that what passes still does once that module has rewritten it.
func FuzzProtoCheck(f *testing.F) {
	r := mustCompile(f, event)
	f.Add([]byte("\x08\x01\x12\x01x\x1a\x04abcd\x22\x02\x08\x02\x2a\x05\x0a\x01k\x10\x01\x33\x08\x01\x34"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if r.Check(data, asBinary) != nil {
			return
		}
		m := dynamicpb.NewMessage(r.Proto)
		wantError(t, string(data), proto.Unmarshal(data, m), "")
		again, err := proto.Marshal(m)
		wantError(t, string(data), err, "")
		wantError(t, string(again), r.Check(again, asBinary), "")
	})
}
