// Package wire walks protobuf bytes in place, and lets gRPC carry such bytes.
// It serves the few calls where generated code would cost more than the rest
// of a message's journey.
package wire

import (
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A Field is one occurrence of a field.
type Field struct {
	Number protowire.Number
	Type   protowire.Type
	Bytes  []byte // of a length-delimited field or a group
	Bits   uint64 // of a varint or a fixed-width field
}

// Consume reads the field at the start of b, and returns what follows it.
func (f *Field) Consume(b []byte) (rest []byte, err error) {
	var n int
	f.Number, f.Type, n = protowire.ConsumeTag(b)
	if n < 0 {
		return nil, protowire.ParseError(n)
	}
	return f.ConsumeValue(b[n:])
}

// ConsumeValue reads a value of f's type that has no tag, as in a packed list.
func (f *Field) ConsumeValue(b []byte) (rest []byte, err error) {
	var n int
	f.Bytes, f.Bits = nil, 0
	switch f.Type {
	case protowire.BytesType:
		f.Bytes, n = protowire.ConsumeBytes(b)
	case protowire.VarintType:
		f.Bits, n = protowire.ConsumeVarint(b)
	case protowire.Fixed64Type:
		f.Bits, n = protowire.ConsumeFixed64(b)
	case protowire.Fixed32Type:
		var bits uint32
		bits, n = protowire.ConsumeFixed32(b)
		f.Bits = uint64(bits)
	case protowire.StartGroupType:
		f.Bytes, n = protowire.ConsumeGroup(f.Number, b)
	default: // for its error
		n = protowire.ConsumeFieldValue(f.Number, f.Type, b)
	}
	if n < 0 {
		return nil, protowire.ParseError(n)
	}
	return b[n:], nil
}

// Fields iterates over the fields of one encoded message.
//
//	for f := wire.Read(b); f.Next(); { switch f.Number { ... } }
type Fields struct {
	Field
	rest []byte
	err  error
}

// Read starts before the first field of b.
func Read(b []byte) Fields { return Fields{rest: b} }

// Next moves to the next field. It returns false at the end or on a fault.
func (f *Fields) Next() bool {
	if len(f.rest) == 0 {
		return false
	}
	f.rest, f.err = f.Consume(f.rest)
	return f.err == nil
}

// Text is the field's Bytes as a string, without a copy.
func (f *Field) Text() string { return Text(f.Bytes) }

// Text returns a string that shares b's memory, so b must not change while it is in use.
func Text(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// Err reports why Next stopped early.
func (f *Fields) Err() error { return f.err }

// AppendHeader starts a length-delimited field whose size bytes follow.
func AppendHeader(b []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(size))
}

// AppendField appends a length-delimited field.
func AppendField[T string | []byte](b []byte, number protowire.Number, value T) []byte {
	return append(AppendHeader(b, number, len(value)), value...)
}

// AppendVarint appends a varint field.
func AppendVarint(b []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), value)
}

// FieldSize is the encoded size of a length-delimited field numbered below 16.
func FieldSize(size int) int { return 1 + protowire.SizeBytes(size) }

// TypeOf returns how one value of a kind travels when it is not packed.
func TypeOf(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	default:
		return protowire.VarintType
	}
}
