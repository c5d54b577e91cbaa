package transcode

import (
	"bytes"
	"encoding/json/jsontext"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/segmentio/asm/base64"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sidepost/sidepost/internal/wire"
)

// appendScalar appends one value of f, given the kind and text of its JSON.
func (f *field) appendScalar(b []byte, kind jsontext.Kind, text []byte) (_ []byte, ok bool) {
	switch {
	case f.kind != protoreflect.StringKind && f.kind != protoreflect.BytesKind:
		return f.appendNumber(b, kind, text)
	case kind != '"' || f.implicit && len(text) == 0:
		return b, kind == '"'
	case f.kind == protoreflect.StringKind:
		return wire.AppendField(b, f.number, text), true
	}
	size := base64.RawStdEncoding.DecodedLen(len(bytes.TrimRight(text, "=")))
	b = slices.Grow(wire.AppendHeader(b, f.number, size), len(text))
	n, err := base64.StdEncoding.Decode(b[len(b):cap(b)], text)
	return b[:len(b)+size], err == nil && n == size && len(text)%4 == 0 && len(text) <= (size+2)/3*4
}

func (f *field) appendNumber(b []byte, kind jsontext.Kind, text []byte) (_ []byte, ok bool) {
	bits, ok := f.bitsOf(kind, wire.Text(text))
	if !ok || bits == 0 && f.implicit {
		return b, ok
	}
	switch b = protowire.AppendTag(b, f.number, wire.TypeOf(f.kind)); wire.TypeOf(f.kind) {
	case protowire.Fixed32Type:
		return protowire.AppendFixed32(b, uint32(bits)), true
	case protowire.Fixed64Type:
		return protowire.AppendFixed64(b, bits), true
	default:
		return protowire.AppendVarint(b, bits), true
	}
}

func (f *field) bitsOf(kind jsontext.Kind, text string) (bits uint64, ok bool) {
	// An integer may be quoted, but then JSON has not checked how it begins.
	integer := kind == '0' || kind == '"' && (text == "0" || beginsPlainly(text))
	size := 64
	switch f.kind {
	case protoreflect.BoolKind:
		return protowire.EncodeBool(kind == 't'), kind == 't' || kind == 'f'
	case protoreflect.EnumKind:
		if symbol := f.Enum().Values().ByName(protoreflect.Name(text)); symbol != nil {
			return uint64(symbol.Number()), kind == '"'
		}
		n, err := strconv.ParseInt(text, 10, 32)
		return uint64(n), kind == '0' && err == nil
	case protoreflect.DoubleKind:
		x, err := strconv.ParseFloat(text, 64)
		return math.Float64bits(x), kind == '0' && err == nil
	case protoreflect.FloatKind:
		x, err := strconv.ParseFloat(text, 32)
		return uint64(math.Float32bits(float32(x))), kind == '0' && err == nil
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		size = 32
		fallthrough
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		n, err := strconv.ParseUint(text, 10, size)
		return n, integer && err == nil
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		size = 32
		fallthrough
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind:
		n, err := strconv.ParseInt(text, 10, size)
		if f.kind == protoreflect.Sint32Kind || f.kind == protoreflect.Sint64Kind {
			return protowire.EncodeZigZag(n), integer && err == nil
		}
		return uint64(n), integer && err == nil
	default:
		return 0, false
	}
}

// beginsPlainly reports whether a digit from 1 to 9 comes first, after any minus.
func beginsPlainly(number string) bool {
	number = strings.TrimPrefix(number, "-")
	return number != "" && '1' <= number[0] && number[0] <= '9'
}
