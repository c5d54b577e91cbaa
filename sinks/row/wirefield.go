package row

import "google.golang.org/protobuf/encoding/protowire"

// A wireField is one occurrence of a protobuf field. Unlike wire.Fields, it has
// the wire type, fixed-width values and groups, which users' schemas need.
type wireField struct {
	number protowire.Number
	kind   protowire.Type
	bits   uint64
	bytes  []byte
}

func consumeField(b []byte) (f wireField, rest []byte, err error) {
	var n int
	if f.number, f.kind, n = protowire.ConsumeTag(b); n < 0 {
		return f, nil, protowire.ParseError(n)
	}
	rest, err = f.consumeValue(b[n:])
	return f, rest, err
}

// consumeValue reads a value of f's wire type.
func (f *wireField) consumeValue(b []byte) (rest []byte, err error) {
	var n int
	switch f.kind {
	case protowire.VarintType:
		f.bits, n = protowire.ConsumeVarint(b)
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(b)
	case protowire.Fixed64Type:
		f.bits, n = protowire.ConsumeFixed64(b)
	case protowire.Fixed32Type:
		var bits uint32
		bits, n = protowire.ConsumeFixed32(b)
		f.bits = uint64(bits)
	case protowire.StartGroupType:
		f.bytes, n = protowire.ConsumeGroup(f.number, b)
	default:
		n = protowire.ConsumeFieldValue(f.number, f.kind, b)
	}
	if n < 0 {
		return nil, protowire.ParseError(n)
	}
	return b[n:], nil
}

func byNumber(a, b wireField) int { return int(a.number - b.number) }
