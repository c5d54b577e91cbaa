package row

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/internal/wire"
)

var (
	errNotUTF8    = errors.New("it is not valid UTF-8")
	errNotInteger = errors.New("it is not a whole number")
	errNotNumber  = errors.New("it is not a number")
	errRange      = errors.New("it is out of range")
)

// write appends one value of a column. Every input format ends here, and each
// column type has one function below.
func (e *Encoder) write(c *column, v *value) error {
	var err error
	switch c.kind {
	case typeString:
		err = e.writeString(c, v)
	case typeInt64:
		var n int64
		n, err = e.integer(v)
		e.out = c.appendVarint(e.out, n)
	case typeFloat64:
		err = e.writeFloat(c, v)
	case typeBool:
		err = e.writeBool(c, v)
	case typeBytes:
		err = e.writeBytes(c, v)
	case typeNumeric, typeBigNumeric:
		err = e.writeDecimal(c, v)
	case typeDate, typeTime, typeDatetime, typeTimestamp:
		err = e.writeTemporal(c, v)
	case typeInterval:
		err = e.writeInterval(c, v)
	case typeJSON:
		err = e.writeJSONValue(c, v)
	case typeGeography:
		err = e.writeGeography(c, v)
	case typeRange:
		return e.writeRange(c, v)
	default:
		err = errors.New("it is not an object")
	}
	if err != nil {
		return c.refuseValue(v, err)
	}
	return nil
}

// open starts a RECORD or RANGE value, which close ends.
func (e *Encoder) open(c *column) (start int) {
	e.out = append(protowire.AppendVarint(e.out, c.tag), 0)
	return len(e.out)
}

func (e *Encoder) close(c *column, start int) error {
	if c.kind == typeRange {
		if err := checkRange(c, e.out[start:]); err != nil {
			return err
		}
	}
	e.out = closeNested(e.out, start)
	return nil
}

func (e *Encoder) writeString(c *column, v *value) error {
	text := v.bytes
	switch {
	case v.kind == jsonValue:
		return errors.New("an object or array needs a RECORD, REPEATED or JSON column")
	case !v.validUTF8 && !utf8.Valid(text):
		return errNotUTF8
	case c.maxLength > 0 && len(text) > c.maxLength && utf8.RuneCount(text) > c.maxLength:
		return fmt.Errorf("it has %d characters and the column allows %d", utf8.RuneCount(text), c.maxLength)
	case c.role == roleChangeType:
		if string(text) != "UPSERT" && string(text) != "DELETE" {
			return errors.New("it must be UPSERT or DELETE")
		}
		e.info.CDC = true
	case c.role == roleChangeSequence:
		if len(text) == 0 {
			return nil // proto3 has no other way to leave it out
		}
		if !isSequenceNumber(wire.Text(text)) {
			return errors.New("it must be 1 to 4 parts of 1 to 16 hexadecimal digits, separated by /")
		}
		e.info.Sequenced = true
	}
	e.out = c.appendBytes(e.out, text)
	return nil
}

func isSequenceNumber(text string) bool {
	for part := range strings.SplitSeq(text, "/") {
		if _, err := strconv.ParseUint(part, 16, 64); err != nil || len(part) > 16 {
			return false
		}
	}
	return strings.Count(text, "/") < 4
}

func (e *Encoder) writeBytes(c *column, v *value) error {
	b, ok := v.bytes, v.kind == bytesValue
	if v.kind == textValue {
		b, ok = e.decodeBase64(v.bytes)
	}
	switch {
	case !ok:
		return errors.New("it is not a base64 string")
	case c.maxLength > 0 && len(b) > c.maxLength:
		return fmt.Errorf("it has %d bytes and the column allows %d", len(b), c.maxLength)
	}
	e.out = c.appendBytes(e.out, b)
	return nil
}

var base64Forms = [...]*base64.Encoding{
	base64.StdEncoding.Strict(), base64.RawStdEncoding.Strict(),
	base64.URLEncoding.Strict(), base64.RawURLEncoding.Strict(),
}

// decodeBase64 reads either alphabet, padded or not, into e.scratch.
func (e *Encoder) decodeBase64(text []byte) ([]byte, bool) {
	for _, form := range base64Forms {
		var err error
		if e.scratch, err = form.AppendDecode(e.scratch[:0], text); err == nil {
			return e.scratch, true
		}
	}
	return nil, false
}

func (e *Encoder) writeBool(c *column, v *value) error {
	switch text := wire.Text(v.bytes); {
	case v.kind == boolValue:
		e.out = c.appendVarint(e.out, int64(v.bits))
	case strings.EqualFold(text, "true"):
		e.out = c.appendVarint(e.out, 1)
	case strings.EqualFold(text, "false"):
		e.out = c.appendVarint(e.out, 0)
	default:
		return errors.New("it is neither true nor false")
	}
	return nil
}

func (e *Encoder) integer(v *value) (int64, error) {
	if v.kind == intValue {
		return int64(v.bits), nil
	}
	d, ok := e.parseDecimal(v.bytes)
	if !ok {
		return 0, errNotInteger
	}
	return d.int64()
}

func (e *Encoder) writeFloat(c *column, v *value) error {
	bits := v.bits
	if v.kind != float32Value && v.kind != float64Value {
		// ParseFloat also reads NaN and Infinity, as wanted, and Go's literals.
		f, err := strconv.ParseFloat(wire.Text(v.bytes), 64)
		switch {
		case errors.Is(err, strconv.ErrRange):
			return errRange
		case err != nil || v.kind == textValue && bytes.ContainsAny(v.bytes, "xX_"):
			return errNotNumber
		}
		bits = math.Float64bits(f)
	}
	e.out = protowire.AppendFixed64(protowire.AppendVarint(e.out, c.tag), bits)
	return nil
}

// writeJSONValue takes a string for the JSON in it, and any other value as it is.
func (e *Encoder) writeJSONValue(c *column, v *value) error {
	text := v.bytes
	if v.kind == textValue {
		text = bytes.TrimPrefix(text, byteOrderMark)
		if err := e.embedded.validate(text, maxJSONDepth); err != nil {
			return fmt.Errorf("its text is %w", err)
		}
	}
	e.out = c.appendBytes(e.out, text)
	return nil
}

// writeGeography leaves the geometry itself for BigQuery to judge.
func (e *Encoder) writeGeography(c *column, v *value) error {
	text := bytes.TrimSpace(v.bytes)
	switch {
	case !utf8.Valid(text):
		return errNotUTF8
	case bytes.HasPrefix(text, []byte("{")):
		if err := e.embedded.validate(text, maxJSONDepth); err != nil {
			return fmt.Errorf("its text is %w", err)
		}
	case !isWellKnownText(wire.Text(text)):
		return errors.New("it is neither WKT nor GeoJSON")
	}
	e.out = c.appendBytes(e.out, text)
	return nil
}

func isWellKnownText(text string) bool {
	for _, shape := range [...]string{"POINT", "LINESTRING", "POLYGON", "MULTIPOINT", "MULTILINESTRING", "MULTIPOLYGON", "GEOMETRYCOLLECTION"} {
		if len(text) > len(shape) && strings.EqualFold(text[:len(shape)], shape) {
			return true
		}
	}
	return false
}

// writeRange reads the literal form, [start, end).
func (e *Encoder) writeRange(c *column, v *value) error {
	text, opened := bytes.CutPrefix(v.bytes, []byte("["))
	text, closed := bytes.CutSuffix(text, []byte(")"))
	from, to, split := bytes.Cut(text, []byte(","))
	if !opened || !closed || !split {
		return c.refuseValue(v, errors.New(`want "[start, end)" or an object with start and end`))
	}
	start := e.open(c)
	for i, bound := range [...][]byte{from, to} {
		bound = bytes.TrimSpace(bound)
		if word := wire.Text(bound); strings.EqualFold(word, "UNBOUNDED") || strings.EqualFold(word, "NULL") {
			continue
		}
		field := c.fields.columns[i]
		n, _, err := e.parseTemporal(field.kind, bound)
		if err != nil {
			return field.refuseValue(&value{bytes: bound}, err)
		}
		e.out = field.appendVarint(e.out, n)
	}
	return e.close(c, start)
}

// checkRange compares the integer forms, which sort as the values do.
func checkRange(c *column, encoded []byte) error {
	bounds := [2]int64{math.MinInt64, math.MaxInt64}
	for f := wire.Read(encoded); f.Next(); {
		bounds[f.Number-1] = int64(f.Bits)
	}
	if bounds[0] < bounds[1] {
		return nil
	}
	kind := c.fields.columns[0].kind
	return c.refuse(fmt.Sprintf("the start %q is not before the end %q", appendTemporal(nil, kind, bounds[0]), appendTemporal(nil, kind, bounds[1])))
}
