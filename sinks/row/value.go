package row

import (
	"math"
	"strconv"

	"github.com/sidepost/sidepost/internal/wire"
)

type valueKind uint8

const (
	textValue    valueKind = iota // bytes
	numberValue                   // bytes: decimal digits as written
	jsonValue                     // bytes: a valid object or array
	bytesValue                    // bytes
	boolValue                     // bits; bytes spells it
	intValue                      // bits
	uintValue                     // bits
	float32Value                  // bits, widened to a float64
	float64Value                  // bits
)

// A value is one scalar of any input format. Its bytes are borrowed.
type value struct {
	kind      valueKind
	validUTF8 bool // known already
	unitKnown bool // it is a time in its column's integer form, and no other count
	bits      uint64
	bytes     []byte
}

var falseText, trueText = []byte("false"), []byte("true")

func boolOf(b bool) value {
	if b {
		return value{kind: boolValue, bits: 1, bytes: trueText}
	}
	return value{kind: boolValue, bytes: falseText}
}

func timeOf(n int64) value      { return value{kind: intValue, bits: uint64(n), unitKnown: true} }
func intOf(n int64) value       { return value{kind: intValue, bits: uint64(n)} }
func float64Of(f float64) value { return value{kind: float64Value, bits: math.Float64bits(f)} }
func float32Of(f float32) value { return value{kind: float32Value, bits: math.Float64bits(float64(f))} }

// appendText spells v. A float gets the fewest digits that identify it.
func (v *value) appendText(dst []byte) []byte {
	switch v.kind {
	case intValue:
		return strconv.AppendInt(dst, int64(v.bits), 10)
	case uintValue:
		return strconv.AppendUint(dst, v.bits, 10)
	case float32Value:
		return strconv.AppendFloat(dst, math.Float64frombits(v.bits), 'g', -1, 32)
	case float64Value:
		return strconv.AppendFloat(dst, math.Float64frombits(v.bits), 'g', -1, 64)
	}
	return append(dst, v.bytes...)
}

func (v *value) String() string { return wire.Text(v.appendText(nil)) }
