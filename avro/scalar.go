package avro

import (
	"bytes"
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sidepost/sidepost/internal/wire"
)

// scalar encodes a value that has no parts.
func (e *encoder) scalar(t *Type, text jsontext.Value) error {
	switch kind := text.Kind(); {
	case t.Kind == Null && kind == 'n':
	case t.Kind == Boolean && kind == 'f':
		e.out = append(e.out, 0)
	case t.Kind == Boolean && kind == 't':
		e.out = append(e.out, 1)
	case t.Kind == String && kind == '"':
		e.out = AppendBytes(e.out, e.unquote(text))
	case (t.Kind == Int || t.Kind == Long) && kind == '0':
		return e.integer(t, text)
	case (t.Kind == Float || t.Kind == Double) && (kind == '0' || nonFinite(text)):
		return e.float(t, text)
	case (t.Kind == Bytes || t.Kind == Fixed) && kind == '"':
		return e.octets(t, e.unquote(text))
	case t.Kind == Enum && kind == '"':
		i, known := t.positions[string(e.unquote(text))]
		if !known {
			return fmt.Errorf("%s is not a symbol of enum %s: use one of %.200s", excerpt(text), t.Name, strings.Join(t.Symbols, ", "))
		}
		e.out = AppendLong(e.out, int64(i))
	default:
		return fmt.Errorf("expected %s, not %s", strings.TrimSpace(t.Kind.String()+" "+t.Name), excerpt(text))
	}
	return nil
}

func (e *encoder) integer(t *Type, text []byte) error {
	bits := 64
	if t.Kind == Int {
		bits = 32
	}
	digits := text
	if point := bytes.IndexByte(text, '.'); point >= 0 && len(bytes.TrimRight(text, "0")) == point+1 {
		digits = text[:point]
	}
	v, err := strconv.ParseInt(wire.Text(digits), 10, bits)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("%s is out of range for type %s", excerpt(text), t.Kind)
	case err != nil:
		return fmt.Errorf("expected %s, a whole number without an exponent, not %s", t.Kind, excerpt(text))
	}
	e.out = AppendLong(e.out, v)
	return nil
}

// nonFinite reports whether text is how Avro's own library writes a float that JSON lacks.
func nonFinite(text []byte) bool {
	return string(text) == `"NaN"` || string(text) == `"Infinity"` || string(text) == `"-Infinity"`
}

func (e *encoder) float(t *Type, text []byte) error {
	bits := 64
	if t.Kind == Float {
		bits = 32
	}
	v, err := strconv.ParseFloat(strings.Trim(wire.Text(text), `"`), bits)
	switch {
	case err != nil:
		return fmt.Errorf("%s is out of range for type %s", excerpt(text), t.Kind)
	case t.Kind == Float:
		e.out = binary.LittleEndian.AppendUint32(e.out, math.Float32bits(float32(v)))
	default:
		e.out = binary.LittleEndian.AppendUint64(e.out, math.Float64bits(v))
	}
	return nil
}

// octets encodes bytes or a fixed, which JSON spells with one character for each byte.
func (e *encoder) octets(t *Type, chars []byte) error {
	size := utf8.RuneCount(chars)
	if t.Kind == Bytes {
		e.out = AppendLong(e.out, int64(size))
	} else if size != t.Size {
		return fmt.Errorf("fixed %s has %d bytes, not %d", t.Name, t.Size, size)
	}
	for _, c := range wire.Text(chars) {
		if c > math.MaxUint8 {
			return fmt.Errorf("%q is not a byte: Avro's JSON writes each as a character up to U+00FF", c)
		}
		e.out = append(e.out, byte(c))
	}
	return nil
}
