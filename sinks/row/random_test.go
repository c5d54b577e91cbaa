package row

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/internal/wire"
)

// A sample is one value in each input format, and as BigQuery must get it.
type sample struct {
	json             string
	avro, proto, row []byte
}

// A shape is one type in each schema language.
type shape struct {
	column, avro, proto string
	fields              []string
	draw                func(protowire.Number) sample
}

func randomScalar(r *rand.Rand) shape {
	varint := func(n protowire.Number, v int64) []byte { return wire.AppendVarint(nil, n, uint64(v)) }
	integer := func(n protowire.Number, text string, v int64) sample {
		return sample{text, avro.AppendLong(nil, v), varint(n, v), varint(n, v)}
	}
	text := func(n protowire.Number, s string, row []byte) sample {
		return sample{strconv.Quote(s), avro.AppendBytes(nil, s), wire.AppendField(nil, n, s), row}
	}
	instant := func() time.Time { return time.UnixMicro(minMicros + r.Int64N(maxMicros-minMicros)).UTC() }
	shapes := []shape{
		{"INT64", `"long"`, "int64", nil, func(n protowire.Number) sample {
			v := int64(r.Uint64()) >> r.IntN(64)
			return integer(n, strconv.FormatInt(v, 10), v)
		}},
		{"BOOL", `"boolean"`, "bool", nil, func(n protowire.Number) sample {
			v := r.Int64N(2)
			return sample{strconv.FormatBool(v == 1), []byte{byte(v)}, varint(n, v), varint(n, v)}
		}},
		{"FLOAT64", `"double"`, "double", nil, func(n protowire.Number) sample {
			v := r.NormFloat64() * math.Pow10(r.IntN(600)-300)
			bits := protowire.AppendFixed64(nil, math.Float64bits(v))
			field := append(protowire.AppendTag(nil, n, protowire.Fixed64Type), bits...)
			return sample{fmt.Sprint(v), bits, field, field}
		}},
		{"STRING", `"string"`, "string", nil, func(n protowire.Number) sample {
			s := strings.Repeat([]string{"a", "é", "\"\n", `\`}[r.IntN(4)], r.IntN(150))
			return text(n, s, wire.AppendField(nil, n, s))
		}},
		{"TIMESTAMP", `{"type":"long","logicalType":"timestamp-micros"}`, "int64", nil, func(n protowire.Number) sample {
			v := instant()
			return integer(n, v.Format(`"`+time.RFC3339Nano+`"`), v.UnixMicro())
		}},
		{"DATETIME", `"string"`, "string", nil, func(n protowire.Number) sample {
			v := instant()
			seconds := v.Year()<<26 + int(v.Month())<<22 + v.Day()<<17 + v.Hour()<<12 + v.Minute()<<6 + v.Second()
			return text(n, v.Format("2006-1-2 15:4:5.999999"), varint(n, int64(seconds<<20+v.Nanosecond()/1000)))
		}},
		{"BIGNUMERIC", `"string"`, "string", nil, func(n protowire.Number) sample {
			s := fmt.Sprintf("%d.%d%de%d", r.Int32()-1<<30, r.Uint64(), r.Uint64(), r.IntN(70)-45)
			exact, _ := new(big.Rat).SetString(s)
			v, _ := new(big.Int).SetString(strings.Replace(exact.FloatString(38), ".", "", 1), 10)
			size := max(v.BitLen()*(1+v.Sign())/2, new(big.Int).Not(v).BitLen()*((1-v.Sign())/2))/8 + 1
			form := v.Mod(v, new(big.Int).Lsh(big.NewInt(1), uint(8*size))).FillBytes(make([]byte, size))
			slices.Reverse(form)
			return text(n, s, wire.AppendField(nil, n, form))
		}},
	}
	return shapes[r.IntN(len(shapes))]
}

// randomRecord's proto is the body of the message, and it draws bare fields for number 0.
func randomRecord(r *rand.Rand, path string) shape {
	record := shape{column: "RECORD"}
	var avroFields []string
	var draws []func() sample
	for i := range 1 + r.IntN(6) {
		name, number, s := fmt.Sprint("f", i), protowire.Number(i+1), randomScalar(r)
		if len(path) < 4 && r.IntN(4) == 0 {
			inner := path + strconv.Itoa(i)
			s = randomRecord(r, inner)
			record.proto += fmt.Sprintf("message %s {%s}", inner, s.proto)
			s.proto = inner
		}
		mode := r.IntN(3)
		record.fields = append(record.fields, col(name, s.column, []string{required, `"mode":""`, repeated}[mode], fields(s.fields...)))
		record.proto += fmt.Sprintf("%s %s %s = %d;", []string{"required", "optional", "repeated"}[mode], s.proto, name, number)
		avroFields = append(avroFields, fmt.Sprintf(`{"name":%q,"type":%s}`, name, []string{s.avro, `["null",` + s.avro + `]`, `{"type":"array","items":` + s.avro + `}`}[mode]))
		draws = append(draws, func() (all sample) {
			count := []int{1, r.IntN(2), r.IntN(4)}[mode]
			if mode > 0 {
				all.avro = avro.AppendLong(nil, int64(count))
			}
			var items []string
			for range count {
				v := s.draw(number)
				items, all.avro, all.proto, all.row = append(items, v.json), append(all.avro, v.avro...), append(all.proto, v.proto...), append(all.row, v.row...)
			}
			switch all.json = strings.Join(items, ","); {
			case count == 0:
				all.json = "null"
			case mode == 2:
				all.json, all.avro = "["+all.json+"]", append(all.avro, 0)
			}
			all.json = `"` + name + `":` + all.json
			return all
		})
	}
	record.avro = fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, path, strings.Join(avroFields, ","))
	record.draw = func(n protowire.Number) (all sample) {
		var members []string
		for _, draw := range draws {
			v := draw()
			members = slices.Insert(members, r.IntN(len(members)+1), v.json)
			all.avro, all.proto, all.row = append(all.avro, v.avro...), append(v.proto, all.proto...), append(all.row, v.row...)
		}
		if all.json = "{" + strings.Join(members, ",") + "}"; n > 0 {
			all.proto, all.row = wire.AppendField(nil, n, all.proto), wire.AppendField(nil, n, all.row)
		}
		return all
	}
	return record
}

func TestRandomRowsSurviveEveryFormat(t *testing.T) {
	for seed := range uint64(150) {
		s := randomRecord(rand.New(rand.NewPCG(seed, 0)), "R")
		tab := table(t, byTable, s.fields...)
		plain, typed := tab.NewEncoder(), table(t, byTopic, s.fields...).NewEncoder()
		avroRev, protoRev := revision(t, s.avro), revision(t, `syntax="proto2"; message R {`+s.proto+"}")
		for range 10 {
			v := s.draw(0)
			rows := [][]byte{v.row}
			keep := func(row []byte, _ Info, err error) {
				if err != nil {
					t.Fatalf("seed %d, format %d: %v", seed, len(rows), err)
				}
				rows = append(rows, row)
			}
			decoded, err := tab.AppendJSON(nil, v.row)
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			keep(plain.Append(nil, payload(v.json), nil, 0))
			keep(typed.Append(nil, payload(string(v.avro)), avroRev, asBinary))
			keep(typed.Append(nil, payload(string(v.proto)), protoRev, asBinary))
			keep(plain.Append(nil, payload(string(decoded)), nil, 0))
			parsed := parse(t, tab.Descriptor(false), rows...)
			for i, got := range parsed {
				if !proto.Equal(got, parsed[0]) {
					t.Fatalf("seed %d, format %d:\n got %v\nwant %v", seed, i, got, parsed[0])
				}
			}
		}
	}
}
