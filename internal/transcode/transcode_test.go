package transcode_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sidepost/sidepost/internal/transcode"
)

var sources = map[string]string{
	"old.proto": `syntax = "proto2"; message Old { required int32 need = 1; optional string text = 2; enum E { ONE = 1; } optional E e = 3; }`,
	"all.proto": `syntax = "proto3"; import "old.proto"; import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
		message All {
			enum Colour { NONE = 0; RED = 1; true = 2; }
			int32 i32 = 1; int64 i64 = 2; uint32 u32 = 3; uint64 u64 = 4; sint32 s32 = 5; sint64 s64 = 6;
			fixed32 f32 = 7; fixed64 f64 = 8; sfixed32 g32 = 9; sfixed64 g64 = 10; float f = 11; double d = 12;
			bool b = 13; string two_words = 14; bytes data = 15; Colour colour = 16; optional int32 maybe = 17;
			repeated int32 ints = 18; repeated string texts = 19; repeated All more = 20; All inner = 21; Old old = 22;
			map<string, string> labels = 23; map<string, All> named = 24; map<int32, int32> counts = 25;
			oneof choice { string left = 26; int32 right = 27; }
			google.protobuf.Timestamp at = 28; google.protobuf.Value any = 29;
		}`,
}

func compile(t testing.TB) protoreflect.MessageDescriptor {
	resolver := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(sources)}
	files, err := (&protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver)}).Compile(t.Context(), "all.proto")
	if err != nil {
		t.Fatal(err)
	}
	return files[0].Messages().Get(0)
}

// agrees reports whether text was taken, and fails unless protojson then reads the same from it.
func agrees(t *testing.T, plan *transcode.Message, all protoreflect.MessageDescriptor, text string) bool {
	binary, taken := plan.Append(nil, []byte(text))
	if !taken {
		return false
	}
	got, want := dynamicpb.NewMessage(all), dynamicpb.NewMessage(all)
	if err := protojson.Unmarshal([]byte(text), want); err != nil {
		t.Fatalf("took %s, of which protojson says: %v", text, err)
	}
	if err := proto.Unmarshal(binary, got); err != nil || !proto.Equal(got, want) {
		t.Fatalf("%s became %v, %v; want %v", text, got, err, want)
	}
	return true
}

var usual = `{"i32":-1,"i64":"-9223372036854775808","u32":4294967295,"u64":"18446744073709551615","s32":-2,"s64":"-3","f32":4,"f64":"5","g32":-6,"g64":"-7",
	"f":0.1,"d":-0,"b":true,"twoWords":"é\n","data":"AAEC/w==","colour":"RED","maybe":0,"ints":[0,1],"texts":[""],"more":[{},{"colour":7}],
	"inner":{"two_words":"` + strings.Repeat("long ", 5000) + `"},"old":{"need":0},"labels":{"":"","a":"b"},"named":{"x":{"b":false}},"right":0}`

func TestWhatEncodersWriteIsTaken(t *testing.T) {
	all := compile(t)
	if !agrees(t, transcode.New(all), all, usual) {
		t.Error("it was declined")
	}
}

var scalars = strings.Fields(`0 -0 1 -1 2147483648 4294967296 18446744073709551616 1.0 1e2 0.5 1e39 1e400 true false null {} []
	"" "0" "-0" "01" "+1" "1" "-1" "1_0" "0x1" "NaN" "inf" "RED" "ONE" "true" "AA==" "AA" "AB==" "====" "AA==AA==" "AA\nAA" "AAAA\n\n\n\n" "-_-_" "\ud800" "\u0031"`)

func randomValue(r *rand.Rand, names []string, depth int) string {
	shape := r.IntN(5)
	if shape > 1 || depth == 0 {
		return scalars[r.IntN(len(scalars))]
	}
	parts := make([]string, r.IntN(3))
	for i := range parts {
		parts[i] = randomValue(r, names, depth-1)
		if shape == 0 {
			parts[i] = fmt.Sprintf("%q:%s", names[r.IntN(len(names))], parts[i])
		}
	}
	return fmt.Sprintf([]string{"{%s}", "[%s]"}[shape], strings.Join(parts, ","))
}

func TestWhatIsTakenIsWhatProtojsonReads(t *testing.T) {
	all, names := compile(t), []string{"twoWords", "need", "e", "unknown"}
	for i := range all.Fields().Len() {
		names = append(names, all.Fields().Get(i).TextName())
	}
	plan, r, taken := transcode.New(all), rand.New(rand.NewPCG(1, 2)), 0
	for range 200_000 {
		member := func() string { return fmt.Sprintf("%q:%s", names[r.IntN(len(names))], randomValue(r, names, 2)) }
		text := "{" + member() + []string{"}", "}", "," + member() + "}", "} 1", ""}[r.IntN(5)]
		if agrees(t, plan, all, text) {
			taken++
		}
	}
	if taken < 5000 {
		t.Errorf("only %d were taken", taken)
	}
}

func FuzzAppend(f *testing.F) {
	all := compile(f)
	plan := transcode.New(all)
	f.Add(strings.Replace(usual, "long ", "", 4990))
	f.Add(`{"labels":{"a":"1","a":"2"},"left":"","right":1,"two_words":"","twoWords":""}`)
	f.Fuzz(func(t *testing.T, text string) { agrees(t, plan, all, text) })
}
