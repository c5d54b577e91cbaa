package avro

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
)

func mustParse(t testing.TB, definition string) *Schema {
	t.Helper()
	s, err := Parse(definition)
	if err != nil {
		t.Fatalf("Parse(%s): %v", definition, err)
	}
	return s
}

func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("%.200s: got error %v, want %q", input, err, want)
	}
}

func record(fields string) string { return `{"type":"record","name":"R","fields":[` + fields + `]}` }

var (
	list  = record(`{"name":"next","type":["null","R"]}`)
	order = record(`{"name":"id","type":"long"},{"name":"s","type":["null","string"],"default":null},
		{"name":"tags","type":{"type":"array","items":{"type":"map","values":"int"}},"default":[{"a":1}]}`)
)

func TestParse(t *testing.T) {
	for definition, want := range map[string]string{
		"\ufeff\"int\"\r\n":                    "",
		record(``):                             "",
		`{"type":"fixed","name":"F","size":0}`: "",
		record(`{"name":"a","type":["string","null"],"default":null}`):                   "",
		record(`{"name":"a","type":{"type":"fixed","name":"F","size":1},"default":"é"}`): "",
		`{"type":"record","name":"a.R","fields":[{"name":"x","type":{"type":"enum","name":"E","namespace":"","symbols":["A"]}},
			{"name":"y","type":{"type":"record","name":"b.S","fields":[{"name":"z","type":"E"},{"name":"r","type":["null","a.R"]}]}}]}`: "",
		"":                           "line 1, column 1",
		"{\n \"type\": int}":         "line 2, column 10",
		`{}`:                         `not an object with a "type"`,
		`[]`:                         "one or more",
		`["int","int"]`:              "unique",
		`["int",["long"]]`:           "another union",
		`{"type":"enum","name":"E"}`: "symbols",
		`{"type":"enum","name":"E","symbols":["A","A"]}`:                                     "twice",
		`{"type":"enum","name":"E","symbols":["a b"]}`:                                       "symbol",
		`{"type":"record","name":"1x","fields":[]}`:                                          "name",
		`{"type":"record","name":"R","fields":3}`:                                            `"fields" has the wrong JSON type`,
		record(`{"name":"a","type":"integer"}`):                                              `field a: unknown type "integer"`,
		record(`{"name":"a","type":"array","items":"int"}`):                                  "an object of its own",
		record(`{"name":"a-b","type":"int"}`):                                                "name",
		record(`{"name":"a","type":"int"},{"name":"a","type":"int"}`):                        "unique",
		record(`{"name":"a","type":"int","default":"x"}`):                                    "",
		record(`{"name":"a","type":"R","default":{}}`):                                       "",
		strings.Repeat(`{"type":"array","items":`, 300) + `"int"` + strings.Repeat("}", 300): "nested more than 200",
	} {
		_, err := Parse(definition)
		wantError(t, definition, err, want)
	}
}

func TestLogicalTypes(t *testing.T) {
	for definition, want := range map[string]string{
		`{"type":"long","logicalType":"timestamp-micros"}`:                           "timestamp-micros 0 0",
		`{"type":"int","logicalType":"timestamp-micros"}`:                            " 0 0",
		`{"type":"int","logicalType":7}`:                                             " 0 0",
		`{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}`:           "decimal 4 2",
		`{"type":"bytes","logicalType":"decimal","precision":4,"scale":5}`:           " 0 0",
		`{"type":"bytes","logicalType":"decimal"}`:                                   " 0 0",
		`{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":4}`: "decimal 4 0",
		`{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":5}`: " 0 0",
	} {
		root := mustParse(t, definition).Root
		if got := fmt.Sprintf("%s %d %d", root.Logical, root.Precision, root.Scale); got != want {
			t.Errorf("%s: got %q, want %q", definition, got, want)
		}
	}
}

func TestAppendBinary(t *testing.T) {
	const decimal = `{"type":"bytes","logicalType":"decimal","precision":4}`
	for name, c := range map[string]struct{ schema, text, want string }{
		"defaults":                   {order, `{"id":1}`, "\x02\x00\x02\x02\x02a\x02\x00\x00"},
		"fields in any order":        {order, "\ufeff" + `{"tags":[],"s":{"string":"x"},"\u0069d":1}` + "\r\n", "\x02\x02\x02x\x00"},
		"exact long":                 {`"long"`, `9223372036854775807`, string(AppendLong(nil, math.MaxInt64))},
		"whole fraction":             {`"int"`, `10.00`, "\x14"},
		"infinity":                   {`"float"`, `"-Infinity"`, "\x00\x00\x80\xff"},
		"nullable timestamp":         {`["null",{"type":"long","logicalType":"timestamp-micros"}]`, `{"long":1}`, "\x02\x02"},
		"unescaped byte":             {`"bytes"`, `"é\u00e9"`, "\x04\xe9\xe9"},
		"two decimals without scale": {record(`{"name":"a","type":` + decimal + `},{"name":"b","type":` + decimal + `}`), `{"a":"1","b":""}`, "\x021\x00"},
	} {
		got, err := mustParse(t, c.schema).AppendBinary([]byte("kept"), []byte(c.text))
		if err != nil || string(got) != "kept"+c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, "kept"+c.want)
		}
	}
}

func TestAppendBinaryRefuses(t *testing.T) {
	for _, c := range []struct{ schema, text, want string }{
		{order, `{"id":1,"s":"x"}`, `field s: in Avro's JSON a union's value is wrapped in its type: write {"string":"x"}`},
		{order, `{"id":1,"s":{"int":1}}`, `fits no branch of the union [null, string]`},
		{order, `{"id":1,"s":{"string":"x","null":null}}`, "exactly one key"},
		{order, `{"s":null}`, "field id: is missing"},
		{order, `{"id":1,"id":2}`, "field id: is given twice"},
		{order, `{"id":1,"s":null,"tags":[],"id":2}`, "field id: is given twice"},
		{order, `{"id":1,"x":2}`, `no field "x"`},
		{order, `{"id":1.5}`, "whole number"},
		{order, `{"id":1,"tags":[{},{"k":2147483648}]}`, `field tags[1]["k"]: 2147483648 is out of range`},
		{order, `{"id":1} 2`, "more text"},
		{order, `{"id":1,`, "line 1, column"},
		{order, ` `, "empty"},
		{list, `{"next":{"next":null}}`, `write {"R":{"next":...}}`},
		{`"string"`, "\"\xff\"", "UTF-8"},
		{`"bytes"`, `"€"`, "U+00FF"},
		{`"float"`, `1e39`, "out of range"},
	} {
		got, err := mustParse(t, c.schema).AppendBinary([]byte("kept"), []byte(c.text))
		wantError(t, c.text, err, c.want)
		if string(got) != "kept" {
			t.Errorf("%s left %q in the buffer", c.text, got)
		}
	}
}

func TestCheck(t *testing.T) {
	const nulls, longs = `{"type":"array","items":"null"}`, `{"type":"array","items":"long"}`
	count := func(n int64) string { return string(AppendLong(nil, n)) }
	for _, c := range []struct{ schema, datum, want string }{
		{longs, "\x03\x04\x02\x04\x00", ""}, // a block that gives its size
		{nulls, count(2_000_000) + "\x00", ""},
		{list, strings.Repeat("\x02", 5000) + "\x00", ""},
		{`"int"`, "\x02\x02", "1 bytes follow"},
		{`"int"`, count(1 << 31), "out of range"},
		{`"long"`, strings.Repeat("\xff", 11), "64 bits"},
		{`"boolean"`, "\x02", "0 or 1"},
		{`"double"`, "1234567", "ends early"},
		{`"bytes"`, count(1 << 40), "length"},
		{`"bytes"`, count(-1), "length"},
		{order, "\x02\x02\x02\xff\x00", "field s: the string is not valid UTF-8"},
		{order, "\x02\x04\x00", "field s: index 2"},
		{longs, count(4_000_000), "ends early"},
		{nulls, count(math.MaxInt64) + "\x00", "expands"},
		{nulls, count(math.MinInt64) + "\x00\x00", "expands"},
		{nulls, strings.Repeat(count(4_000_000), 100) + "\x00", "expands"},
		{list, strings.Repeat("\x02", 1<<20), "nested"},
		{record(`{"name":"self","type":"R"}`), "", "nested"},
	} {
		wantError(t, fmt.Sprintf("%s %.20q", c.schema, c.datum), mustParse(t, c.schema).Check([]byte(c.datum)), c.want)
	}
}

func TestSchemaThatDoublesAtEachLevelIsCutShort(t *testing.T) {
	doubling := func(attributes string) string {
		definition := `{"type":"record","name":"R0","fields":[{"name":"a","type":"int","default":0}]}`
		if attributes == "" {
			definition = `{"type":"record","name":"R0","fields":[]}`
		}
		for i := range 60 {
			definition = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s%s},{"name":"b","type":"R%d"%[3]s}]}`, i+1, definition, attributes, i)
		}
		return definition
	}
	if err := mustParse(t, doubling("")).Check(nil); !errors.Is(err, errTooManyValues) {
		t.Errorf("empty records: got %v", err)
	}
	if _, err := Parse(doubling(`,"default":{}`)); !errors.Is(err, errTooManyValues) {
		t.Errorf("defaults: got %v", err)
	}
}

func TestCheckDoesNotAllocate(t *testing.T) {
	s, datum := mustParse(t, order), []byte("\x02\x02\x02x\x02\x02\x02a\x02\x00\x00")
	if n := testing.AllocsPerRun(10, func() { wantError(t, "order", s.Check(datum), "") }); n != 0 {
		t.Errorf("Check made %v allocations", n)
	}
}

func TestResolves(t *testing.T) {
	const enum = `{"type":"enum","name":"E","symbols":`
	for _, c := range []struct{ reader, writer, want string }{
		{list, list, ""},
		{`["null","long"]`, `"int"`, ""},
		{`"int"`, `"long"`, "long cannot be read as int"},
		{`"long"`, `["null","long"]`, "null cannot be read as long"},
		{order, record(`{"name":"id","type":"int"},{"name":"gone","type":"int"}`), ""},
		{order, record(``), "field id: is in only one"},
		{record(`{"name":"key","aliases":["id"],"type":"long"}`), order, ""},
		{enum + `["A"]}`, enum + `["A","B"]}`, "symbol B"},
		{enum + `["A"],"default":"A"}`, enum + `["A","B"]}`, ""},
		{`{"type":"fixed","name":"F","size":1}`, `{"type":"fixed","name":"F","size":2}`, "2 bytes"},
		{`{"type":"record","name":"S","fields":[]}`, order, "R cannot be read as S"},
	} {
		wantError(t, c.reader+" from "+c.writer, Resolves(mustParse(t, c.reader), mustParse(t, c.writer)), c.want)
	}
}

// FuzzDatum holds that whatever one encoding accepts survives the trip through the other.
func FuzzDatum(f *testing.F) {
	f.Add(order, []byte(`{"s":{"string":"x"},"id":1}`))
	f.Add(order, []byte("\x02\x00\x02\x02\x02a\x02\x00\x00"))
	f.Add(list, []byte("\x02\x02\x00"))
	f.Add(`["float","bytes",{"type":"enum","name":"a.E","symbols":["A"]},{"type":"fixed","name":"F","size":1}]`, []byte(`{"a.E":"A"}`))
	f.Fuzz(func(t *testing.T, definition string, data []byte) {
		s, err := Parse(definition)
		if err != nil {
			return
		}
		wantError(t, "a schema read as itself", Resolves(s, s), "")
		if datum, err := s.AppendBinary(nil, data); err == nil {
			wantError(t, "converted datum", s.Check(datum), "")
			data = datum
		}
		text, err := s.AppendJSON(nil, data)
		if err != nil {
			return
		}
		datum, err := s.AppendBinary(nil, text)
		wantError(t, string(text), err, "")
		if again, err := s.AppendJSON(nil, datum); err != nil || !bytes.Equal(again, text) {
			t.Errorf("%s came back as %s, %v", text, again, err)
		}
	})
}

func BenchmarkDatum(b *testing.B) {
	s := mustParse(b, order)
	text := fmt.Appendf(nil, `{"id":1,"s":{"string":"%0600d"},"tags":[%s{}]}`, 0, strings.Repeat(`{"colour":12345,"size":42},`, 14))
	datum, _ := s.AppendBinary(nil, text)
	b.Run("Check", func(b *testing.B) {
		for b.Loop() {
			if err := s.Check(datum); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("AppendBinary", func(b *testing.B) {
		b.SetBytes(int64(len(text)))
		for b.Loop() {
			datum, _ = s.AppendBinary(datum[:0], text)
		}
	})
}

func TestFaultsThatNameTheirRemedy(t *testing.T) {
	const address = `{"name":"to","type":["null",{"type":"record","name":"shop.Address","fields":[{"name":"zip","type":"int"}]}]}`
	for _, c := range []struct{ fields, bad, fault, good string }{
		{`{"name":"cost","type":"double","default":"0.0"}`, `{}`, "its default cannot be used", `{"cost":1}`},
		{`{"name":"a","type":["R","int"],"default":{}}`, `{}`, "its default cannot be used", `{"a":{"int":1}}`},
		{address, `{"to":{"Address":{"zip":1}}}`, `write {"shop.Address":...}`, `{"to":{"shop.Address":{"zip":1}}}`},
		{address, `{"to":{"zip":1}}`, `write {"shop.Address":{"zip":...}}`, `{"to":{"shop.Address":{"zip":1}}}`},
		{`{"name":"a","type":["null",{"type":"int","logicalType":"date"}]}`, `{"a":{"int.date":1}}`, `write {"int":...}`, `{"a":{"int":1}}`},
	} {
		s, err := Parse(record(c.fields))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := s.AppendBinary(nil, []byte(c.bad)); err == nil || !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%s: got %v, want %s", c.bad, err, c.fault)
		}
		if _, err := s.AppendBinary(nil, []byte(c.good)); err != nil {
			t.Errorf("%s: %v", c.good, err)
		}
	}
}
