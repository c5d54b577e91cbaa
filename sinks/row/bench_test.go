package row

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/rules/schema"
)

var order = (`{"id":"000000001","customer":"Ada Example","quantity":3,"total":59.97,"paid":true,"tags":["gift","express","fragile"],` +
	`"address":{"street":"1 Example Street","city":"Springfield","zip":"12345"},"note":"` + strings.Repeat("leave it with a neighbour ", 40))[:1022] + `"}`

// workloads returns, by name, functions that each encode one row.
func workloads(t testing.TB) map[string]func() {
	columns := []string{
		col("id", "STRING", required), col("customer", "STRING"), col("quantity", "INT64"), col("total", "FLOAT64"), col("paid", "BOOL"), col("tags", "STRING", repeated),
		col("address", "RECORD", fields(col("street", "STRING"), col("city", "STRING"), col("zip", "STRING"))), col("note", "STRING"),
	}
	all := map[string]func(){}
	add := func(name string, tab *Table, data string, rev *schema.Revision, enc pubsubpb.Encoding) {
		e, m, dst := tab.NewEncoder(), payload(data), make([]byte, 0, 8192)
		all[name] = func() {
			if _, _, err := e.Append(dst, m, rev, enc); err != nil {
				t.Fatal(err)
			}
		}
	}
	add("JSON", table(t, byTable, columns...), order, nil, 0)
	for name, definition := range map[string]string{
		"Avro": avroRecord(strings.Join([]string{
			col("id", "string"), col("customer", "string"), col("quantity", "int"), col("total", "double"), col("paid", "boolean"), `{"name":"tags","type":{"type":"array","items":"string"}}`,
			`{"name":"address","type":` + col("A", "record", fields(col("street", "string"), col("city", "string"), col("zip", "string"))) + `}`, col("note", "string"),
		}, ",")),
		"Protobuf": `syntax="proto3"; message O { message A { string street=1; string city=2; string zip=3; }
			string id=1; string customer=2; int32 quantity=3; double total=4; bool paid=5; repeated string tags=6; A address=7; string note=8; }`,
	} {
		rev := revision(t, definition)
		datum, err := rev.Binary(new([]byte), []byte(order), asJSON)
		if err != nil {
			t.Fatal(err)
		}
		add(name+"JSON", table(t, byTopic, columns...), order, rev, asJSON)
		add(name+"Binary", table(t, byTopic, columns...), string(datum), rev, asBinary)
	}
	var wide, members []string
	for i := range 200 {
		name := fmt.Sprint("column", i)
		wide = append(wide, col(name, []string{"STRING", "INT64", "NUMERIC", "TIMESTAMP"}[i%4]))
		members = append(members, `"`+name+`":`+[]string{`"some text"`, "12345", "59.97", `"2030-01-02T03:04:05Z"`}[i%4])
	}
	add("200Columns", table(t, byTable, wide...), "{"+strings.Join(members, ",")+"}", nil, 0)
	add("8Of200Columns", table(t, byTable, slices.Concat(wide[8:], columns)...), order, nil, 0)
	return all
}

func BenchmarkAppend(b *testing.B) {
	for name, encode := range workloads(b) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				encode()
			}
		})
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	all := workloads(t)
	for _, name := range []string{"JSON", "200Columns", "AvroBinary", "ProtobufBinary"} {
		if n := testing.AllocsPerRun(10, all[name]); n > 0 {
			t.Errorf("%s allocates %v times a row", name, n)
		}
	}
}
