package row

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/schema"
)

func infer(samples ...string) (Schema, error) {
	var in Inferrer
	for i, sample := range samples {
		if err := in.Add(i+1, []byte(sample)); err != nil {
			return Schema{}, err
		}
	}
	return in.Schema()
}

// outline writes columns as "name TYPE[], name(…)".
func outline(fields []printedField, err error) string {
	if err != nil {
		return err.Error()
	}
	var parts []string
	for _, f := range fields {
		text := f.Name + " " + f.Type
		if f.Fields != nil {
			text = f.Name + "(" + outline(f.Fields, nil) + ")"
		}
		if f.Precision > 0 {
			text += fmt.Sprintf("(%d,%d)", f.Precision, f.Scale)
		}
		parts = append(parts, text+map[string]string{"REPEATED": "[]"}[f.Mode])
	}
	return strings.Join(parts, ", ")
}

func TestSamplesGiveTheNarrowestColumnsOrNameBothLines(t *testing.T) {
	for samples, want := range map[string]string{
		`{"a":1,"b":1,"c":1,"d":null}|{"A":2,"b":1.5,"c":18446744073709551615}`:                                                 "a INTEGER, b FLOAT, c BIGNUMERIC, d STRING",
		`{"t":"2030-01-02T03:04:05+01:00","d":"2030-01-02","s":"2030-01-02"}|{"s":"2030-02-31","t":"2030-01-02T03:04:05+0530"}`: "t TIMESTAMP, d DATE, s STRING",
		`{"r":[{"x":true}],"e":[]}|{"r":[{"y":"z"}],"_CHANGE_TYPE":"DELETE"}`:                                                   "r(x BOOLEAN, y STRING)[], e STRING[]",
		`{"m":[[1]],"n":[1,null],"o":{},"p":{"a.b":1},"q":{"k":1,"K":2}}`:                                                       "m JSON, n JSON, o JSON, p JSON, q JSON",
		`{}|{"r":{"id":1}}|{"r":{"id":"x"}}`:                                                                                    `"r.id" is a number on line 2, but a string on line 3`,
		`{"a":[1]}|{"a":1}`:                                                                                                     `"a" is an array on line 1, but a single value on line 2`,
		`{"a":9007199254740993,"b":12345678901234567.89,"c":0.30000000000000004,"d":9007199254740993}|{"a":1.5,"d":1e99}`:       "a BIGNUMERIC, b BIGNUMERIC, c FLOAT, d FLOAT",
		`{"a":1,"A":2}`: `line 1 has the key "A" twice`,
		`{"a":1}|[1]`:   "line 2 must be a JSON object",
		`{"a.b":1}`:     `line 1 has the key "a.b"`,
		`{"a":`:         "line 1 is ",
	} {
		s, err := infer(strings.Split(samples, "|")...)
		if got := outline(printed(s.GetFields()), err); !strings.HasPrefix(got, want) || err == nil && got != want {
			t.Errorf("%s: got %s, want %s", samples, got, want)
		}
	}
}

func randomJSON(r *rand.Rand, depth int) string {
	var parts []string
	switch kind := r.IntN(5); {
	case depth == 0 || kind == 0 && depth < 4:
		for range r.IntN(3) {
			parts = append(parts, fmt.Sprintf(`"%c":%s`, "abcA."[r.IntN(4+min(depth, 1))], randomJSON(r, depth+1)))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case kind == 1 && depth < 4:
		for range r.IntN(3) {
			parts = append(parts, randomJSON(r, depth+1))
		}
		return "[" + strings.Join(parts, ",") + "]"
	}
	scalars := strings.Fields(`null null true 1 -0 1.5 1e300 99999999999999999999 "x" "" "2030-01-02" "2030-01-02T03:04:05Z" "0000-01-01"`)
	return scalars[r.IntN(len(scalars))]
}

func TestEverySampleFitsTheInferredColumns(t *testing.T) {
	random, inferred := rand.New(rand.NewPCG(1, 1)), 0
	for range 20_000 {
		samples := []string{randomJSON(random, 0), randomJSON(random, 0), randomJSON(random, 0)}
		s, err := infer(samples...)
		if err != nil {
			continue
		}
		inferred++
		text, _ := s.JSON()
		parsed, err := ParseSchemaJSON(text)
		var table *Table
		if err == nil {
			table, err = NewTable(parsed, Options{Config: &pubsubpb.BigQueryConfig{UseTableSchema: true}})
		}
		for i := 0; err == nil && i < len(samples); i++ {
			_, _, err = table.NewEncoder().Append(nil, &message.Message{Data: []byte(samples[i])}, nil, 0)
		}
		if err != nil {
			t.Fatalf("%s gave %s: %v", samples, outline(printed(s.GetFields()), nil), err)
		}
	}
	if inferred < 5000 {
		t.Errorf("only %d sets of samples had columns", inferred)
	}
}

func TestTopicSchemaGivesColumnsOrSaysWhyNot(t *testing.T) {
	record := func(types ...string) string {
		for i := range types {
			types[i] = fmt.Sprintf(`{"name":"%c","type":%s}`, 'a'+i, types[i])
		}
		return `{"type":"record","name":"R","fields":[` + strings.Join(types, ",") + `]}`
	}
	for definition, want := range map[string]string{
		record(`["null",{"type":"array","items":"float"}]`, `{"type":"map","values":{"type":"int","logicalType":"date"}}`,
			`{"type":"bytes","logicalType":"decimal","precision":40,"scale":2}`, `{"type":"enum","name":"E","symbols":["X"]}`): "a FLOAT[], b(key STRING, value DATE)[], c BIGNUMERIC(40,2), d STRING",
		record(`["null","R"]`):     "contains itself",
		record(`["int","string"]`): "cannot hold a union",
		`"string"`:                 "must be a record",
		`syntax="proto3"; message M { uint64 a = 1; map<string,N> b = 2; message N { bytes c = 1; } }`: "a NUMERIC, b(key STRING, value(c BYTES))[]",
	} {
		kind := map[bool]pubsubpb.Schema_Type{true: pubsubpb.Schema_PROTOCOL_BUFFER, false: pubsubpb.Schema_AVRO}[strings.HasPrefix(definition, "syntax")]
		rev, err := schema.Compile(&pubsubpb.Schema{Type: kind, Definition: definition})
		if err != nil {
			t.Fatal(err)
		}
		s, err := TopicSchema(rev)
		if got := outline(printed(s.GetFields()), err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", definition, got, want)
		}
	}
}
