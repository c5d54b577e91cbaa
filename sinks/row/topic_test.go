package row

import (
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

func avroRecord(members string) string {
	return `{"type":"record","name":"R","fields":[` + members + `]}`
}

func TestAvroMappings(t *testing.T) {
	logical := func(base, name string) string { return `{"type":"` + base + `","logicalType":"` + name + `"}` }
	const enum = `{"type":"enum","name":"E","symbols":["A","B"]}`
	for _, c := range []struct{ avro, column, in, want string }{
		{`["null","string"]`, col("v", "STRING"), `{"string":"x"}`, `{"v":"x"}`},
		{`["null","string"]`, col("v", "STRING"), `null`, `{}`},
		{`["null",` + logical("long", "timestamp-micros") + `]`, col("v", "TIMESTAMP"), `{"long":1}`, `{"v":"1970-01-01T00:00:00.000001Z"}`},
		{logical("long", "timestamp-millis"), col("v", "TIMESTAMP"), `18446744073709552`, "!out of range"},
		{logical("int", "time-millis"), col("v", "TIME"), `15005123`, `{"v":"04:10:05.123"}`},
		{logical("long", "time-micros"), col("v", "TIME"), `86400000000`, "!out of range"},
		{logical("long", "local-timestamp-micros"), col("v", "INT64"), `1`, `{"v":1}`},
		{`{"type":"bytes","logicalType":"decimal","precision":5,"scale":2}`, col("v", "NUMERIC"), `"\u00ff\u0001"`, `{"v":"-2.55"}`},
		{`{"type":"fixed","name":"D","size":12,"logicalType":"duration"}`, col("v", "INTERVAL"), `"\u000e\u0000\u0000\u0000\u0002\u0000\u0000\u0000\u00e9\u0003\u0000\u0000"`, `{"v":"1-2 2 0:0:1.001"}`},
		{`"bytes"`, col("v", "NUMERIC"), `"\u00006e\u00c4"`, `{"v":"-1"}`},
		{`"float"`, col("v", "NUMERIC"), `0.1`, `{"v":"0.1"}`},
		{enum, col("v", "INT64"), `"B"`, `{"v":1}`},
		{enum, col("v", "STRING"), `"B"`, `{"v":"B"}`},
		{`{"type":"map","values":"int"}`, col("v", "RECORD", repeated, fields(col("key", "STRING"), col("value", "INT64"))), `{"a":1}`, `{"v":[{"key":"a","value":1}]}`},
		{`{"type":"array","items":["null","int"]}`, col("v", "INT64", repeated), `[null]`, "!cannot hold null"},
		{`"int"`, col("v", "INT64"), `"x"`, "!does not fit its topic schema"},
		{`"long"`, col("v", "TIMESTAMP"), `1`, "!needs INT64"},
		{`["int","string"]`, col("v", "STRING"), `{"int":1}`, "!union"},
		{`["null","int"]`, col("v", "INT64", required), `null`, "!optional"},
	} {
		rev := revision(t, avroRecord(`{"name":"v","type":`+c.avro+`}`))
		expect(t, table(t, byTopic, c.column), payload(`{"v":`+c.in+`}`), rev, asJSON, c.want)
	}
}

func TestProtobufIsReadAsAParserWould(t *testing.T) {
	rev := revision(t, `syntax="proto3"; message M { message N { int32 a=1; int32 b=2; } enum E { X=0; Y=1; }
		int32 n=1; optional int32 o=2; N m=3; repeated sint32 l=4; map<string,int32> p=5; E e=6; uint64 u=7; M extra=8; }`)
	tab := table(t, &pubsubpb.BigQueryConfig{UseTopicSchema: true, DropUnknownFields: true},
		col("n", "INT64", required), col("o", "INT64"), col("m", "RECORD", fields(col("a", "INT64"), col("b", "INT64"))), col("l", "INT64", repeated),
		col("p", "RECORD", repeated, fields(col("key", "STRING"), col("value", "INT64"))), col("e", "STRING"), col("u", "NUMERIC"))
	for data, want := range map[string]string{
		"":                                 `{"n":0,"e":"X","u":"0"}`,
		"\x08\x01\x78\x01\x10\x00\x08\x02": `{"n":2,"o":0,"e":"X","u":"0"}`,
		"\x1a\x02\x08\x01\x20\x01\x1a\x02\x10\x02\x22\x02\x02\x03":   `{"n":0,"m":{"a":1,"b":2},"l":[-1,1,-2],"e":"X","u":"0"}`,
		"\x2a\x05\x0a\x01k\x10\x01\x2a\x00\x2a\x05\x0a\x01k\x10\x02": `{"n":0,"p":[{"key":"","value":0},{"key":"k","value":2}],"e":"X","u":"0"}`,
		"\x30\x09": "!no symbol",
		"\x08":     "!does not fit",
	} {
		expect(t, tab, payload(data), rev, asBinary, want)
	}
	if info := expect(t, tab, payload(`{"e":"Y","u":"18446744073709551615","extra":{}}`), rev, asJSON, `{"n":0,"e":"Y","u":"18446744073709551615"}`); info.Dropped != 1 {
		t.Errorf("dropped %d fields, want 1", info.Dropped)
	}
}

func TestCheckListsEveryMismatch(t *testing.T) {
	tab := table(t, &pubsubpb.BigQueryConfig{UseTopicSchema: true, WriteMetadata: true},
		append(metadataColumns, col("a", "INT64"), col("b", "INT64", required), col("c", "INT64"), col("d", "INT64"), col("z", "INT64", required))...)
	rev := revision(t, `syntax="proto3"; message M { uint64 a=1; optional int32 b=2; repeated int32 c=3; oneof o { int32 d=4; } int32 e=5; string messageId=6; }`)
	wantProblems(t, tab.Check(rev, asBinary), "uint64", "optional", "REPEATED", "oneof", `"e" has no column`, "messageId", `"z" is REQUIRED`)
	wantProblems(t, tab.Check(nil, 0), `"data"`, `"b"`, `"z"`)
	wantProblems(t, tab.Check(revision(t, `"int"`), asJSON), "only a record")
	wantProblems(t, table(t, byTable, col("a", "INT64")).Check(rev, asBinary), "BINARY")
}
