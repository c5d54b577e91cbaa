package avro

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/linkedin/goavro/v2"
)

// A sample is a random type, with a source of its values in goavro's native form.
type sample struct {
	name, definition string
	value            func() any
}

func randomType(r *rand.Rand, depth int) sample {
	kind := Kind(r.IntN(len(kindNames)))
	if depth == 0 {
		kind %= Record
	}
	name := fmt.Sprintf("ns.T%d", r.Uint64())
	primitive := func(value func() any) sample { return sample{kind.String(), `"` + kind.String() + `"`, value} }
	named := func(rest string, value func() any) sample {
		return sample{name, fmt.Sprintf(`{"type":"%s","name":"%s",%s}`, kind, name, rest), value}
	}
	octets := func(n int) []byte {
		b := make([]byte, n)
		for i := range b {
			b[i] = byte(r.Uint32())
		}
		return b
	}
	size := func() int { return []int{0, 1, 2, 3, 3, 3, 70 / depth / depth}[r.IntN(7)] }
	switch kind {
	case Null:
		return primitive(func() any { return nil })
	case Boolean:
		return primitive(func() any { return r.IntN(2) == 0 })
	case Int:
		return primitive(func() any { return int32(r.Uint32()) >> r.IntN(32) })
	case Long:
		return primitive(func() any { return int64(r.Uint64()) >> r.IntN(64) })
	case Float:
		return primitive(func() any { return float32(r.NormFloat64()) })
	case Double:
		return primitive(func() any { return r.NormFloat64() * 1e9 })
	case Bytes:
		return primitive(func() any { return octets(1 + r.IntN(9)) })
	case String:
		return primitive(func() any { return []string{"", "plain", "é\"\\\n", "😀"}[r.IntN(4)] })
	case Fixed:
		return named(`"size":3`, func() any { return octets(3) })
	case Enum:
		return named(`"symbols":["A","B"]`, func() any { return []string{"A", "B"}[r.IntN(2)] })
	case Record:
		a, b := randomType(r, depth-1), randomType(r, depth-1)
		fields := fmt.Sprintf(`"fields":[{"name":"a","type":%s},{"name":"b","type":%s}]`, a.definition, b.definition)
		return named(fields, func() any { return map[string]any{"a": a.value(), "b": b.value()} })
	}
	elem := randomType(r, depth-1)
	switch {
	case kind == Array:
		return sample{"array", `{"type":"array","items":` + elem.definition + `}`, func() any {
			items := []any{}
			for range size() {
				items = append(items, elem.value())
			}
			return items
		}}
	case kind == Map:
		return sample{"map", `{"type":"map","values":` + elem.definition + `}`, func() any {
			entries := map[string]any{}
			for i := range size() {
				entries[fmt.Sprint("k", i)] = elem.value()
			}
			return entries
		}}
	case elem.name == "null" || strings.HasPrefix(elem.definition, "["):
		return elem
	}
	return sample{"union", `["null",` + elem.definition + `]`, func() any {
		return []any{nil, goavro.Union(elem.name, elem.value())}[r.IntN(2)]
	}}
}

// goavro writes a record's JSON fields in random order, so this covers reordering too.
func TestAgreesWithGoavro(t *testing.T) {
	for seed := range uint64(2000) {
		typ := randomType(rand.New(rand.NewPCG(seed, 0)), 4)
		must := func(b []byte, err error) []byte {
			t.Helper()
			if err != nil {
				t.Fatalf("seed %d, schema %s: %v", seed, typ.definition, err)
			}
			return b
		}
		codec, err := goavro.NewCodec(typ.definition)
		must(nil, err)
		s, want := mustParse(t, typ.definition), typ.value()

		datum := must(s.AppendBinary(nil, must(codec.TextualFromNative(nil, want))))
		got, rest, err := codec.NativeFromBinary(datum)
		if len(must(rest, err)) > 0 || !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: from JSON got %v, want %v", seed, got, want)
		}

		datum = must(codec.BinaryFromNative(nil, want))
		got, rest, err = codec.NativeFromTextual(append(must(s.AppendJSON(nil, datum)), ' '))
		if must(rest, err); fmt.Sprint(got) != fmt.Sprint(want) { // goavro reads [] as a nil slice
			t.Fatalf("seed %d: from binary got %v, want %v", seed, got, want)
		}
		if len(datum) > 0 && s.Check(datum[:len(datum)-1]) == nil {
			t.Fatalf("seed %d: a truncated datum passed", seed)
		}
	}
}
