package row

import (
	"fmt"
	"strings"
	"testing"
)

func TestWireFormsMatchPublishedVectors(t *testing.T) {
	for _, c := range []struct{ typ, in, want string }{
		{"DATE", `"2023-09-25"`, "19625"},
		{"TIME", `"04:10:05.123456"`, "17856324160"},
		{"DATETIME", `"2023-09-25 04:10:05.123456"`, "142399005720175168"},
		{"TIMESTAMP", `"2023-09-25T04:10:05.123456Z"`, "1695615005123456"},
		{"NUMERIC", `"123.124"`, "[0 37 195 170 28]"},
		{"NUMERIC", `-1`, "[0 54 101 196]"},
		{"NUMERIC", `0`, "[0]"},
		{"NUMERIC", `128e-9`, "[128 0]"},
		{"BIGNUMERIC", `-128e-38`, "[128]"},
	} {
		tab := table(t, byTable, col("v", c.typ))
		row, _, err := tab.NewEncoder().Append(nil, payload(`{"v":`+c.in+`}`), nil, 0)
		m := parse(t, tab.Descriptor(false), row)[0]
		if got := fmt.Sprint(m.Get(m.Descriptor().Fields().Get(0)).Interface()); err != nil || got != c.want {
			t.Errorf("%s %s: got %s, %v; want %s", c.typ, c.in, got, err, c.want)
		}
	}
}

func TestJSONValues(t *testing.T) {
	const big = "578960446186580977117854925043439539266.3499233282028201972879200395656481996"
	nested := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	// Each line is inputs separated by |, then => and the result; = keeps them.
	for column, lines := range map[string][]string{
		col("v", "INT"): {
			`42|"42"|42.0|4.2e1|"+042"|4200e-2 => 42`, `-0|0e99999999999999999999 => 0`, `9007199254740993 => "9007199254740993"`,
			`"-9223372036854775808"|"9223372036854775807" => =`, `9223372036854775808|-9223372036854775809|1e999999999999 => !out of range`,
			`1.5|"x"|""|true|[1]|"1e"|1e-9999999999 => !whole number`, `"x" => !column "v": cannot store "x" as INT64`,
		},
		col("v", "FLOAT"):                     {`1.5|"1.5"|15e-1 => 1.5`, `"NaN"|"Infinity"|"-Infinity" => =`, `1e999 => !range`, `"0x1p2"|"1_0"|true|""|{} => !not a number`},
		col("v", "BOOLEAN"):                   {`true|"true"|"TRUE" => true`, `false|"false" => false`, `1|"yes" => !neither`},
		col("v", "STRING", `"maxLength":"4"`): {`"éééé"|""|"a\nb" => =`, `1.50 => "1.50"`, `true => "true"`, `"abcde" => !5 characters`, `{} => !object`, `"\ud800"|"` + "\xff\" => !invalid JSON"},
		col("v", "BYTES", `"maxLength":2`):    {`"+/8="|"+/8"|"-_8" => "+/8="`, `"AAAA" => !3 bytes`, `"a b"|1234 => !base64`},
		col("v", "DECIMAL"): {
			`123.124|"123.124" => "123.124"`, `"ACXDqhw="|"B84=" => !Debezium's encoding or BigQuery's byte form`, `"99999999999999999999999999999.999999999"|"100" => =`,
			`5e-10 => "0.000000001"`, `-15e-10 => "-0.000000002"`, `-4e-10|1e-9999999999 => "0"`, `9.9999999995 => "10"`,
			`1e29|99999999999999999999999999999.9999999995|1e9999999999 => !out of range`,
			`"12,50"|"N/A"|"null"|"100k"|"£5"|""|"NaN"|"Infinity"|"12.5\n"|"1234/678"|"REDACTED"|"notfound"|"12345USD"|"ORDER123"|"+100Euro"|true => !not a decimal`,
		},
		col("v", "NUMERIC", `"precision":"4","scale":"2"`):                                   {`1.005|1.00500000000001 => "1.01"`, `1.00499999999999|1 => "1"`, `-0.004 => "0"`, `-99.994 => "-99.99"`, `99.995|100 => !2 digits`},
		col("v", "NUMERIC", `"precision":"10","scale":"2","roundingMode":"ROUND_HALF_EVEN"`): {`"2.125"|2.115|2.1249999999999 => "2.12"`, `2.1250000000001 => "2.13"`, `-0.015 => "-0.02"`},
		col("v", "NUMERIC", `"roundingMode":"ROUND_HALF_EVEN"`):                              {`5e-10 => "0"`, `15e-10|25e-10 => "0.000000002"`},
		col("v", "NUMERIC", `"precision":"3"`):                                               {`99.5|100 => "100"`, `999.5 => !3 digits`},
		col("v", "TIMESTAMP", `"timestampPrecision":"12"`): {
			`"2030-01-02T04:04:05.1234567890129+01" => "2030-01-02T03:04:05.123456789012Z"`, `1893553445123456 => "2030-01-02T03:04:05.123456000000Z"`,
		},
		col("v", "BIGDECIMAL"): {`"` + big + `7"|"-` + big + `8" => =`, big + `8|-` + big + `9|1e39 => !out of range`},
		col("v", "DATE"):       {`19625|"2023-9-25" => "2023-09-25"`, `-719162 => "0001-01-01"`, `2932896 => "9999-12-31"`, `-719163|2932897|"2023-02-29"|"0000-12-31"|"20230925"|"2023-09-25 00:00:00" => !want a date`},
		col("v", "TIME"):       {`17856324160|"4:10:5.123456999" => "04:10:05.123456"`, `"12:59:60" => "13:00:00"`, `"23:59:60"|0 => "00:00:00"`, `"24:00:00"|"1:2"|"1:2:3."|-1|1000000|62914560|103079215104|142399005720175168 => !want HH`},
		col("v", "DATETIME"):   {`142399005720175168|"2023-09-25t04:10:05.1234567" => "2023-09-25T04:10:05.123456"`, `1805155200246912 => !looks like microseconds since 1970, which would be 2027-03-16T00:00:00Z`, `74904229642240 => !before the year 100`, `"0001-1-1" => "0001-01-01T00:00:00"`, `0|-1|17856324160|"2023-09-25 04:10:05Z"|"9999-12-31 23:59:60" => !want YYYY`},
		col("v", "TIMESTAMP"): {
			`1893553445 => !looks like seconds since 1970, which would be 2030-01-02T03:04:05Z`, `1893553445123 => !like milliseconds`, `1893553445123456789 => !like nanoseconds`, `0 => "1970-01-01T00:00:00Z"`,
			`1893553445123456|"2030-01-02T03:04:05.123456789Z"|"2030-01-02T03:04:05.1234567+00:00"|"2030-01-02 03:04:05.123456"|"2030-01-02 08:34:05.123456+05:30"|"2030-01-02 08:34:05.123456+0530"|"2030-01-01T19:04:05.123456-8"|"2030-01-02 03:04:05.123456 UTC"|"2030-01-02 12:04:05.123456 Asia/Tokyo" => "2030-01-02T03:04:05.123456Z"`,
			`"2024-03-10 02:30:00 America/Los_Angeles" => "2024-03-10T10:30:00Z"`, `"2024-10-27 02:30:00 Europe/Paris" => "2024-10-27T00:30:00Z"`,
			`"2024-03-10 12:00:00 America/Los_Angeles" => "2024-03-10T19:00:00Z"`, `253402300799999999 => "9999-12-31T23:59:59.999999Z"`,
			`253402300800000000|-62135596800000001|1.5|"0001-01-01 00:00:00+01"|"2030-01-02 03:04:05+15" => !want a time`, `"2030-01-02 03:04:05 Local"|"2030-01-02 Mars" => !no time zone`,
		},
		col("v", "INTERVAL"):  {`"-10000-0 3660000 -87840000:0:0"|"1-2 -3 4:5:6.789" => =`, `"0-0 0 0:0:1.1234567" => "0-0 0 0:0:1.123456"`, `"10000-1 0 0:0:0"|"0-0 3660001 0:0:0"|"0-0 0 87840000:0:1" => !range`, `"P1D"|5|"0-12 0 0:0:0" => !want Y-M`},
		col("v", "JSON"):      {`"{\"a\":1}"|{ "a": 1 } => {"a":1}`, `[1]|1.50|false|{"a":1,"a":2}|` + nested(500) + ` => =`, `"\"\"" => ""`, `""|"x" => !invalid JSON`, nested(501) + ` => !500 levels`},
		col("v", "GEOGRAPHY"): {`"POINT(1 2)" => =`, `{"type":"Point"} => "{\"type\":\"Point\"}"`, `"Paris"|5 => !WKT`},
		col("v", "RANGE", `"rangeElementType":{"type":"DATE"}`): {
			`"[2020-01-01, UNBOUNDED)"|{"start":"2020-1-1","end":null} => {"start":"2020-01-01"}`,
			`"[2020-01-01, 2020-01-01)"|{"start":2,"end":1} => !not before`, `"[x, NULL)" => !"v.start"`, `"2020" => !want "[start`,
		},
	} {
		tab := table(t, byTable, column)
		for _, line := range lines {
			inputs, result, _ := strings.Cut(line, " => ")
			for in := range strings.SplitSeq(inputs, "|") {
				data, want := `{"v":`+in+`}`, result
				if want == "=" {
					want = data
				} else if want[0] != '!' {
					want = `{"v":` + want + `}`
				}
				expect(t, tab, payload(data), nil, 0, want)
			}
		}
	}
}

func TestBase64DecimalsNeedTheirSwitch(t *testing.T) {
	tab := table(t, byTable, col("v", "NUMERIC"))
	tab.base64Decimals = true
	expect(t, tab, payload(`{"v":"ACXDqhw="}`), nil, 0, `{"v":"123.124"}`)
	expect(t, tab, payload(`{"v":"1234"}`), nil, 0, `{"v":"1234"}`)
	expect(t, tab, payload(`{"v":"N/A"}`), nil, 0, `!not a decimal`)
}

func TestIntegerWithADeclaredUnitIsTakenAtItsWord(t *testing.T) {
	tab := table(t, byTopic, col("v", "TIMESTAMP"))
	declared := revision(t, `{"type":"record","name":"R","fields":[{"name":"v","type":{"type":"long","logicalType":"timestamp-micros"}}]}`)
	expect(t, tab, payload(`{"v":1893553445}`), declared, asJSON, `{"v":"1970-01-01T00:31:33.553445Z"}`)
	expect(t, tab, payload(`{"v":1893553445}`), revision(t, `syntax = "proto3"; message R { int64 v = 1; }`), asJSON, `!looks like seconds`)
}

func TestSchemaFileInEachOfItsShapes(t *testing.T) {
	columns := `[` + col("v", "INTEGER") + `]`
	for _, text := range []string{columns, `{"fields":` + columns + `}`, `{"kind":"bigquery#table","schema":{"fields":` + columns + `}}`} {
		if s, err := ParseSchemaJSON([]byte(text)); err != nil || len(s.GetFields()) != 1 {
			t.Errorf("%s: got %v, %v", text, s, err)
		}
	}
	if _, err := ParseSchemaJSON([]byte(`["v"]`)); err == nil || strings.Contains(err.Error(), "row.") || !strings.Contains(err.Error(), "the string") {
		t.Errorf("got %v", err)
	}
}
