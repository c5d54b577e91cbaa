package row

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
)

var metadataColumns = []string{col("subscription_name", "STRING"), col("message_id", "STRING", required), col("publish_time", "TIMESTAMP"), col("attributes", "JSON")}

func TestJSONKeys(t *testing.T) {
	columns := []string{col("n", "INT64", required), col("Été", "STRING"), col("r", "RECORD", repeated, fields(col("s", "STRING", required), col("l", "INT64", repeated)))}
	tab := table(t, byTable, columns...)
	long := `{"n":1,"r":[{"s":"` + strings.Repeat("x", 20000) + `","l":[1,2]},{"s":""}]}`
	for data, want := range map[string]string{
		"\uFEFF {\"éTÉ\":\"x\",\"\\u004e\":1}\r\n": `{"n":1,"Été":"x"}`,
		`{"n":1,"Été":null,"r":null}`:              `{"n":1}`,
		long:                                       long,
		`{"n":1,"N":2}`:                            `!"N" is the second`,
		`{}`:                                       `!"n": it is REQUIRED`,
		`{"n":null}`:                               `!"n": it is REQUIRED`,
		`{"n":1,"r":[{"s":""},{}]}`:                `!"r.s": it is REQUIRED`,
		`{"n":1,"r":[null]}`:                       "!cannot hold null",
		`{"n":1,"r":{}}`:                           "!not an array",
		`{"n":1,"r":[[]]}`:                         "!not an object",
		`{"n":1,"r":[{"x":1}]}`:                    `!"r.x": the table has no such column`,
		`{"x":1,`:                                  "!invalid JSON",
		`{"n":1}{}`:                                "!invalid JSON",
		`[]`:                                       "!must be a JSON object",
		`{"n":"` + strings.Repeat("x", 999) + `"}`: `!xx..." as INT64`,
	} {
		expect(t, tab, payload(data), nil, 0, want)
	}
	for data, want := range map[string]bool{`{"n":1,"x":2}`: true, `{"n":"x"}`: false, `{"x":`: false} {
		_, _, err := tab.NewEncoder().Append(nil, payload(data), nil, 0)
		if e, ok := errors.AsType[*Error](err); !ok || e.SchemaMismatch != want {
			t.Errorf("%s: got %#v, want SchemaMismatch %v", data, err, want)
		}
	}
	tab = table(t, &pubsubpb.BigQueryConfig{UseTableSchema: true, DropUnknownFields: true}, columns...)
	if info := expect(t, tab, payload(`{"x":{"y":[]},"n":1,"r":[{"s":"","z":1}]}`), nil, 0, `{"n":1,"r":[{"s":""}]}`); info.Dropped != 2 {
		t.Errorf("dropped %d fields, want 2", info.Dropped)
	}
}

func TestChangeDataCapture(t *testing.T) {
	tab := table(t, byTable, col("n", "INT64"))
	for data, want := range map[string]string{
		`{"_change_type":"DELETE"}`:                                   `{"_CHANGE_TYPE":"DELETE"}`,
		`{"_CHANGE_TYPE":"UPSERT","_CHANGE_SEQUENCE_NUMBER":"FFF/b"}`: `{"_CHANGE_TYPE":"UPSERT","_CHANGE_SEQUENCE_NUMBER":"FFF/b"}`,
		`{"_CHANGE_TYPE":null}`:                                       `{}`,
		`{"_CHANGE_TYPE":"INSERT"}`:                                   "!UPSERT or DELETE",
		`{"_CHANGE_SEQUENCE_NUMBER":"1"}`:                             "!UPSERT or DELETE",
		`{"_CHANGE_SEQUENCE_NUMBER":"1/2/3/4/5"}`:                     "!hexadecimal",
		`{"_CHANGE_SEQUENCE_NUMBER":"00000000000000001"}`:             "!hexadecimal",
	} {
		if info := expect(t, tab, payload(data), nil, 0, want); info.CDC != strings.HasPrefix(want, `{"_`) {
			t.Errorf("%s: CDC is %v", data, info.CDC)
		}
	}
}

func TestDataColumnAndMetadata(t *testing.T) {
	expect(t, table(t, nil, col("data", "BYTES")), payload("\xff"), nil, 0, `{"data":"/w=="}`)
	expect(t, table(t, nil, col("data", "STRING")), payload("\xff"), nil, 0, "!UTF-8")
	expect(t, table(t, nil, col("data", "JSON")), payload(""), nil, 0, "!invalid JSON")
	expect(t, table(t, byTopic, col("data", "STRING")), payload("x"), nil, 0, `{"data":"x"}`)

	m := payload("[1]")
	m.ID, m.OrderingKey, m.PublishTime, m.Attributes = "7", "k", time.UnixMilli(1), m.Attributes.With("a", `"`)
	tab := table(t, &pubsubpb.BigQueryConfig{WriteMetadata: true}, append(metadataColumns, col("data", "JSON"), col("at", "DATE", required, `"defaultValueExpression":"CURRENT_DATE()"`))...)
	expect(t, tab, m, nil, 0, `{"subscription_name":"projects/p/subscriptions/s","message_id":"7","publish_time":"1970-01-01T00:00:00.001Z","attributes":{"a":"\"","ordering_key":"k"},"data":[1]}`)
	tab = table(t, &pubsubpb.BigQueryConfig{WriteMetadata: true, UseTableSchema: true}, metadataColumns...)
	expect(t, tab, payload(`{"message_id":"x"}`), nil, 0, "!write_metadata fills it")

	_, err := compile(t, &pubsubpb.BigQueryConfig{WriteMetadata: true}, col("data", "INT64"), col("message_id", "STRING", repeated), col("n", "INT64", required))
	wantProblems(t, err, `"data" is INT64`, "REPEATED STRING", "subscription_name", "publish_time", "attributes", `"n" is REQUIRED`)
}

func TestFlexibleNames(t *testing.T) {
	tab := table(t, byTable, col("描述", "RECORD", fields(col("a b", "INT64"))), col("column_1", "INT64"), col("Record_1", "INT64"))
	expect(t, tab, payload(`{"描述":{"a b":1}}`), nil, 0, `{"描述":{"a b":1}}`)
	if got := proto.GetExtension(tab.Descriptor(false).GetField()[0].GetOptions(), storagepb.E_ColumnName); got != "描述" {
		t.Errorf("the column name is %q", got)
	}
}

func TestBadSchemas(t *testing.T) {
	for _, text := range []string{`{}`, `[]`, "[" + col("a", "TEXT") + "]", "[" + col("a", "RECORD") + "]", "[" + col("a", "RANGE") + "]", "[" + col("a", "INT", `"mode":"X"`) + "]"} {
		if _, err := ParseSchemaJSON([]byte(text)); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
	deep := col("a", "INT64")
	for range maxRecordDepth + 1 {
		deep = col("a", "RECORD", fields(deep))
	}
	_, err := compile(t, byTable, deep, col("A", "INT64"), col("d", "NUMERIC", `"precision":40`))
	wantProblems(t, err, "15 RECORDs", "twice", "precision 40")
}

func FuzzJSONToRow(f *testing.F) {
	var columns []string
	for i, typ := range strings.Fields("STRING INT64 FLOAT BOOL BYTES NUMERIC BIGNUMERIC DATE TIME DATETIME TIMESTAMP INTERVAL GEOGRAPHY JSON") {
		columns = append(columns, col(string(rune('a'+i)), typ))
	}
	tab := table(f, &pubsubpb.BigQueryConfig{UseTableSchema: true, DropUnknownFields: true}, append(columns, col("r", "RECORD", repeated, fields(columns...)))...)
	f.Add([]byte(`{"a":"x\u00e9\né and more","b":-1e2,"c":1.5,"d":true,"e":"AA==","f":"ACXDqhw=","g":0.5e-38,"z":[null,{}]}`))
	f.Add([]byte(`{"r":[{"h":"2020-1-1","i":"1:2:3.4","j":142399005720175168,"k":"2020-1-1 1:2:3+01:00","l":"1-2 3 4:5:6","m":"POINT(1 2)","n":"[1]"}]}`))
	e, descriptor := tab.NewEncoder(), tab.Descriptor(true)
	f.Fuzz(func(t *testing.T, data []byte) {
		valid := jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true))
		if err := new(scanner).validate(data, 10_000); valid != (err == nil) {
			t.Fatalf("jsontext finds it valid: %v; the scanner says %v", valid, err)
		}
		row, _, err := e.Append(nil, payload(string(data)), nil, 0)
		if err != nil {
			return
		}
		parse(t, descriptor, row)
		if text, err := tab.AppendJSON(nil, row); err != nil || !jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true)) || !valid && data[0] != byteOrderMark[0] {
			t.Fatalf("got %s, %v", text, err)
		}
	})
}

func TestMistakesInASchemaFileAreNamedWithTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		`[{"name":"a","type":"STRING","max_length":2}]`:                                              `line 1: a column has no key "max_length"; write "maxLength"`,
		"{\"fields\":[{\"name\":\"r\",\"type\":\"RECORD\",\"fields\":[\n{\"mdoe\":\"REQUIRED\"}]}]}": `line 2: a column has no key "mdoe"; write "mode"`,
		"[\n{\"name\":\"a\",\"type\":\"STRING\"},]":                                                  `line 2: invalid character ','`,
		`[{"name":"mdoe","type":"STRING","collation":"","policyTags":{"names":[]}}]`:                 "<nil>",
	} {
		if _, err := ParseSchemaJSON([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
