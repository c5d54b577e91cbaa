// Package wire walks protobuf bytes in place, and lets gRPC carry such bytes.
// It serves the few calls where generated code would cost more than the rest
// of a message's journey.
package wire

import (
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"
)

// Fields iterates over the fields of one encoded message.
//
//	for f := wire.Read(b); f.Next(); { switch f.Number { ... } }
type Fields struct {
	Number protowire.Number
	Bytes  []byte // set for a length-delimited field
	Varint uint64 // set for a varint field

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
	number, kind, n := protowire.ConsumeTag(f.rest)
	if n >= 0 {
		f.Number, f.Bytes, f.Varint, f.rest = number, nil, 0, f.rest[n:]
		switch kind {
		case protowire.BytesType:
			f.Bytes, n = protowire.ConsumeBytes(f.rest)
		case protowire.VarintType:
			f.Varint, n = protowire.ConsumeVarint(f.rest)
		default:
			n = protowire.ConsumeFieldValue(number, kind, f.rest)
		}
	}
	if n < 0 {
		f.rest, f.err = nil, protowire.ParseError(n)
		return false
	}
	f.rest = f.rest[n:]
	return true
}

// Text is the field's Bytes as a string, without a copy.
func (f *Fields) Text() string { return Text(f.Bytes) }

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
