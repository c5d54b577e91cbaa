package transform

import (
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/message"
)

func udf(name, code string) *pubsubpb.MessageTransform {
	return &pubsubpb.MessageTransform{Transform: &pubsubpb.MessageTransform_JavascriptUdf{JavascriptUdf: &pubsubpb.JavaScriptUDF{FunctionName: name, Code: code}}}
}

func script(body string) *pubsubpb.MessageTransform {
	return udf("f", "function f(m, meta) {"+body+"}")
}

// ampleTime is a time limit that no machine is slow enough to reach.
const ampleTime = time.Minute

func compile(t testing.TB, transforms ...*pubsubpb.MessageTransform) *Chain {
	t.Helper()
	c, err := compileWithin(ampleTime, transforms)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func event(data string, pairs ...string) message.Message {
	m := message.Message{Data: []byte(data)}
	for i := 0; i < len(pairs); i += 2 {
		m.Attributes = m.Attributes.With(pairs[i], pairs[i+1])
	}
	return m
}

func expect(t *testing.T, c *Chain, m, want message.Message) {
	t.Helper()
	if keep, err := c.Apply(&m); !keep || err != nil || string(m.Data) != string(want.Data) || !reflect.DeepEqual(m.Attributes, want.Attributes) {
		t.Errorf("got %q %v, %v, %v; want %q %v", m.Data, m.Attributes, keep, err, want.Data, want.Attributes)
	}
}

func expectError(t *testing.T, c *Chain, m message.Message, want string) {
	t.Helper()
	before := m.Clone()
	if keep, err := c.Apply(&m); keep || err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > message.MaxAttributeValueBytes {
		t.Errorf("got %v, %v; want %q", keep, err, want)
	}
	if !reflect.DeepEqual(m, before) {
		t.Errorf("%s: the message changed", want)
	}
}

func TestAnyAttributeCrossesIntoAFunctionAndBack(t *testing.T) {
	pairs := []string{"__proto__", "x", "\n", "\n\n", "=", "", `"`, `"a"`, "nul", "\x00😀"}
	for _, body := range []string{`return m`, `return {data: m.data}`, `return {data: m.data, attributes: {...m.attributes}}`} {
		expect(t, compile(t, script(body)), event("\n", pairs...), event("\n", pairs...))
	}
	expect(t, compile(t, script(`m.attributes.a = "\ud800"; return m`)), event("x"), event("x", "a", "\ufffd"))
}

func TestResults(t *testing.T) {
	for body, want := range map[string]message.Message{
		`return m`:                               event("é\x00\n", "a", "1"),
		`return {data: m.data + "😀"}`:            event("é\x00\n😀", "a", "1"),
		`return {data: "x", attributes: {}}`:     event("x"),
		`m.data = ""; return m`:                  event("", "a", "1"),
		`m.attributes.B = "\n"; return m`:        event("é\x00\n", "a", "1", "B", "\n"),
		`return {data: JSON.stringify(meta)}`:    event("{}", "a", "1"),
		`meta.x = 1; return {data: "" + meta.x}`: event("undefined", "a", "1"),
		`return {data: ["std", "os", "require", "fetch", "print"].filter(n => n in globalThis).join()}`: event("", "a", "1"),
	} {
		expect(t, compile(t, script(body)), event("é\x00\n", "a", "1"), want)
	}
	stamped := message.Message{ID: "7", OrderingKey: "k", PublishTime: time.Unix(1, 5e8)}
	expect(t, compile(t, script(`return {data: JSON.stringify(meta)}`)), stamped,
		event(`{"message_id":"7","publish_time":"1970-01-01T00:00:01Z","ordering_key":"k"}`))
	expect(t, compile(t, udf("g", `const g = m => (m.attributes.a = "1", m)`)), event("\xff\xfe", "googx", "1"), event("\xff\xfe", "googx", "1", "a", "1"))
	expectError(t, compile(t, script(`return {data: m.data + "x"}`)), event("\xff"), "not UTF-8")
	if keep, err := compile(t, script(`return null`), script(`throw 1`)).Apply(new(event("x"))); keep || err != nil {
		t.Errorf("null gave %v, %v", keep, err)
	}
}

func TestFailureSparesOtherMessages(t *testing.T) {
	for body, want := range map[string]string{
		`throw new Error("no")`:        "function f: Error: no (line 1, column",
		`throw "😀".repeat(1e5)`:        "😀",
		`return`:                       "not undefined",
		`return Promise.resolve(m)`:    "not Promise",
		`return {data: {}}`:            "data must be a string",
		`m.attributes.n = 1`:           `attribute "n" must be a string`,
		`m.attributes = new Map()`:     "not Map",
		`m.attributes.goog = ""`:       "reserved",
		`m.data = ""`:                  "needs data",
		`m.data = "x".repeat(1e7 + 1)`: "the limit is",
		`f(m)`:                         "stack overflow",
		`JSON.parse("[".repeat(1e6))`:  "stack overflow",
		`for (const a = [];;) a.push(new ArrayBuffer(1 << 24))`: "out of memory",
	} {
		t.Run(want, func(t *testing.T) {
			c := compile(t, script(`if (m.data == "bad") {`+body+`} return m`))
			expectError(t, c, event("bad"), want)
			expect(t, c, event("good"), event("good"))
		})
	}
	c := compile(t, script(`const data = JSON.parse(m.data); JSON.parse = null; return {data}`))
	for range 10 {
		expect(t, c, event(`"x"`), event("x"))
	}
}

func TestEndlessCodeIsStopped(t *testing.T) {
	const want = "ran past the limit of 500ms"
	for _, body := range []string{`for (;;) try { for (;;); } catch {}`, `/(a+)+$/.test("a".repeat(60) + "b")`} {
		js := interpreter{name: "f", code: "function f() {" + body + "}", limit: timeLimit}
		if _, err := js.run(input{"", "", "", ""}); err == nil || err.Error() != want {
			t.Errorf("%s: got %v", body, err)
		}
	}
	endless := udf("f", "for (;;);")
	if err := checkWithin(100*time.Millisecond, endless); err == nil || err.Error() != "function f: ran past the limit of 600ms" {
		t.Errorf("at the top level: got %v", err)
	}
	if _, err := Compile([]*pubsubpb.MessageTransform{endless}); err != nil {
		t.Errorf("Compile ran the code: %v", err)
	}
}

func TestLoadingMayTakeLongerThanACall(t *testing.T) {
	slow := udf("f", "for (const began = Date.now(); Date.now() - began < 600;); function f(m) { return m }")
	if err := Check(slow); err != nil {
		t.Error(err)
	}
}

func TestCheck(t *testing.T) {
	for want, transform := range map[string]*pubsubpb.MessageTransform{
		"(line 2, column ":    udf("f", "function f(m) {\n  return m +; }"),
		"defines no function": udf("g", "function f(m) {}"),
		"identifier":          udf("f()", "function f(m) {}"),
		"SyntaxError":         udf("f", `import * as os from "os"`),
	} {
		if err := checkWithin(ampleTime, transform); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	disabled := udf("f", "(")
	disabled.Disabled = true
	if Check(disabled) != nil || compile(t, disabled) != nil {
		t.Error("a disabled transform was compiled")
	}
}

// The bubble fails if a worker outlives it.
func TestConcurrentCallsThenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := compile(t, script(`m.data += "a"; return m`), script(`m.data += "b"; return m`))
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() { expect(t, c, event(strconv.Itoa(i)), event(strconv.Itoa(i)+"ab")) })
		}
		wg.Wait()
		time.Sleep(2 * idleTime)
	})
}

func TestCompression(t *testing.T) {
	for _, algorithm := range []pubsubpb.Compression_CompressionAlgorithm{pubsubpb.Compression_ZLIB, pubsubpb.Compression_ZSTD} {
		chain := func(mode pubsubpb.Compression_CompressionMode) *Chain {
			return compile(t, &pubsubpb.MessageTransform{Transform: &pubsubpb.MessageTransform_Compression{
				Compression: &pubsubpb.Compression{CompressionAlgorithm: algorithm, CompressionMode: mode},
			}})
		}
		pack, unpack := chain(pubsubpb.Compression_COMPRESS), chain(pubsubpb.Compression_DECOMPRESS)
		packed := func(data string) message.Message {
			m := event(data, "a", "1")
			if _, err := pack.Apply(&m); err != nil {
				t.Fatal(err)
			}
			return m
		}
		expectError(t, unpack, packed(strings.Repeat("x", message.MaxRequestBytes+1)), "expands past")
		expectError(t, unpack, event("plain text"), algorithm.String()+" DECOMPRESS: ")
		expect(t, unpack, packed("\xffdata"), event("\xffdata", "a", "1"))
		expect(t, unpack, packed(""), event("", "a", "1"))
	}
}

func BenchmarkJSONEdit(b *testing.B) {
	c := compile(b, script(`const d = JSON.parse(m.data); delete d.ssn; m.data = JSON.stringify(d); return m`))
	in := event(`{"id":1,"ssn":"123","note":"`+strings.Repeat("x", 994)+`"}`, "a", "1")
	b.ReportAllocs()
	for b.Loop() {
		m := in
		if _, err := c.Apply(&m); err != nil {
			b.Fatal(err)
		}
	}
}
