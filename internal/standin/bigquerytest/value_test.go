package bigquerytest

import (
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
)

func TestValuesFollowGooglesEncodings(t *testing.T) {
	for _, c := range []struct {
		kind       string
		wire, want any // a nil want is a refusal
	}{
		{"DATE", int32(19625), "2023-09-25"},
		{"DATE", int32(2932897), nil},
		{"TIME", int64(17856324160), "04:10:05.123456"},
		{"TIME", int64(24 << 32), nil},
		{"TIME", "4:10:5.5", "04:10:05.5"},
		{"DATETIME", int64(142399005720175168), "2023-09-25T04:10:05.123456"},
		{"DATETIME", int64(17856324160), nil},
		{"TIMESTAMP", int64(1695615005123456), "2023-09-25T04:10:05.123456Z"},
		{"TIMESTAMP", int64(253402300800000000), nil},
		{"NUMERIC", []byte{0x00, 0x25, 0xc3, 0xaa, 0x1c}, "123.124"},
		{"NUMERIC", []byte{0x00, 0x36, 0x65, 0xc4}, "-1"},
		{"NUMERIC", []byte{0}, "0"},
		{"NUMERIC", "1e29", nil},
		{"BIGNUMERIC", "1e29", "100000000000000000000000000000"},
		{"STRING", "\xff", nil},
		{"JSON", "", nil},
	} {
		got, err := binding{column: Columns("c " + c.kind)[0]}.decode(protoreflect.ValueOf(c.wire))
		if got != c.want || (err != nil) != (c.want == nil) {
			t.Errorf("%s from %v: got %v, %v; want %v", c.kind, c.wire, got, err, c.want)
		}
	}
}
