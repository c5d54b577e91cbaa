package row

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/internal/wire"
)

// maxExactInteger is the greatest that every JSON reader keeps exactly.
const maxExactInteger = 1<<53 - 1

// AppendJSON appends an encoded row as one line of JSON, without the newline,
// in the forms that a BigQuery load job reads. NULLs and empty arrays are left out.
func (t *Table) AppendJSON(dst, row []byte) ([]byte, error) {
	out, err := t.root.appendJSON(dst, row)
	if err != nil {
		return dst, fmt.Errorf("decode row: %w", err)
	}
	return out, nil
}

func (r *record) appendJSON(dst, encoded []byte) ([]byte, error) {
	var fields []wire.Field
	f := wire.Read(encoded)
	for f.Next() {
		if int(f.Number) > len(r.columns) || r.columns[f.Number-1].tag != protowire.EncodeTag(f.Number, f.Type) {
			return nil, fmt.Errorf("field %s%d matches no column", r.prefix, f.Number)
		}
		fields = append(fields, f.Field)
	}
	if f.Err() != nil {
		return nil, f.Err()
	}
	slices.SortStableFunc(fields, byNumber)

	dst = append(dst, '{')
	for i, f := range fields {
		c := r.columns[f.Number-1]
		switch first := i == 0 || fields[i-1].Number != f.Number; {
		case first && c.repeated:
			dst = append(appendKey(dst, c.name), '[')
		case first:
			dst = appendKey(dst, c.name)
		case c.repeated:
			dst = append(dst, ',')
		default:
			return nil, fmt.Errorf("column %q has two values", c.path)
		}
		var err error
		if dst, err = c.appendJSON(dst, f); err != nil {
			return nil, err
		}
		if c.repeated && (i+1 == len(fields) || fields[i+1].Number != f.Number) {
			dst = append(dst, ']')
		}
	}
	return append(dst, '}'), nil
}

func (c *column) appendJSON(dst []byte, f wire.Field) ([]byte, error) {
	n := int64(f.Bits)
	switch c.kind {
	case typeRecord, typeRange:
		return c.fields.appendJSON(dst, f.Bytes)
	case typeJSON:
		return jsontext.AppendFormat(dst, f.Bytes, jsontext.AllowDuplicateNames(true))
	case typeBool:
		return strconv.AppendBool(dst, n != 0), nil
	case typeInt64:
		if n < -maxExactInteger || n > maxExactInteger {
			return appendQuoted(dst, strconv.FormatInt(n, 10)), nil
		}
		return strconv.AppendInt(dst, n, 10), nil
	case typeFloat64:
		switch x := math.Float64frombits(f.Bits); {
		case math.IsNaN(x):
			return append(dst, `"NaN"`...), nil
		case math.IsInf(x, 1):
			return append(dst, `"Infinity"`...), nil
		case math.IsInf(x, -1):
			return append(dst, `"-Infinity"`...), nil
		default:
			return jsontext.AppendFloat(dst, x, 64), nil
		}
	case typeBytes:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), f.Bytes), '"'), nil
	case typeDate, typeTime, typeDatetime, typeTimestamp:
		if c.picoseconds {
			break
		}
		return append(appendTemporal(append(dst, '"'), c.kind, n), '"'), nil
	case typeNumeric, typeBigNumeric:
		if len(f.Bytes) > maxDecimalBytes {
			return nil, errors.New("a decimal is too long")
		}
		units, scale := c.stored(f.Bytes)
		text := new(big.Rat).SetFrac(units, bigPowerOfTen(scale)).FloatString(max(scale, 1))
		return appendQuoted(dst, strings.TrimSuffix(strings.TrimRight(text, "0"), ".")), nil
	}
	return jsontext.AppendQuote(dst, f.Bytes)
}

// stored returns a byte form as BigQuery would keep it: units × 10^-scale, at the column's scale.
func (c *column) stored(form []byte) (units *big.Int, scale int) {
	bigEndian := slices.Clone(form)
	slices.Reverse(bigEndian)
	_, scale = decimalDigits(c.kind)
	if c.precision == 0 {
		return signedInteger(bigEndian), scale
	}
	var e Encoder
	d, _ := e.parseDecimal(appendScaled(nil, bigEndian, scale))
	d.round(c.scale, c.rounding)
	units, _ = new(big.Int).SetString("0"+string(d.digits), 10)
	if d.negative {
		units.Neg(units)
	}
	return units.Mul(units, bigPowerOfTen(d.exponent+c.scale)), c.scale
}

func bigPowerOfTen(n int) *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil)
}
