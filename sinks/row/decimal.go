package row

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/bits"
	"slices"
	"strconv"
)

const (
	// maxExponent stands for any greater one: no message has so many digits.
	maxExponent = 1 << 27
	// maxDecimalBytes is the size of the greatest byte form.
	maxDecimalBytes = 32
)

var (
	errNotDecimal    = errors.New("it is not a decimal number")
	errBase64Decimal = fmt.Errorf("%w. As base64 it could be Debezium's encoding or BigQuery's byte form, which differ: "+
		"give Debezium decimal.handling.mode=string, or for the byte form set SIDEPOST_BASE64_DECIMALS=true", errNotDecimal)
)

// decimalDigits returns a type's digits before and after the point. Only part
// of BIGNUMERIC's 39th digit is in range.
func decimalDigits(t columnType) (whole, scale int) {
	if t == typeNumeric {
		return 29, 9
	}
	return 39, 38
}

// A decimal is exactly digits × 10^exponent. The digits have no zero at either
// end, so zero has none.
type decimal struct {
	negative bool
	digits   []byte
	exponent int
}

// parseDecimal reads [±]digits[.digits][e[±]digits] into e.digits.
func (e *Encoder) parseDecimal(text []byte) (d decimal, ok bool) {
	c := cursor{rest: text}
	d.negative = c.minus()
	whole, fraction := c.digits(), []byte(nil)
	if c.accept('.') {
		fraction = c.digits()
	}
	if c.accept('e') || c.accept('E') {
		negative, digits := c.minus(), c.digits()
		for _, digit := range digits {
			d.exponent = min(d.exponent*10+int(digit-'0'), maxExponent)
		}
		if negative {
			d.exponent = -d.exponent
		}
		c.bad = len(digits) == 0
	}
	if !c.done() || len(whole)+len(fraction) == 0 {
		return decimal{}, false
	}
	e.digits = append(append(e.digits[:0], whole...), fraction...)
	d.digits = bytes.TrimRight(e.digits, "0")
	d.exponent += len(e.digits) - len(d.digits) - len(fraction)
	d.digits = bytes.TrimLeft(d.digits, "0")
	if len(d.digits) == 0 {
		d.exponent = 0
	}
	return d, true
}

func (d decimal) int64() (int64, error) {
	switch {
	case d.exponent < 0:
		return 0, errNotInteger
	case len(d.digits)+d.exponent > 19:
		return 0, errRange
	}
	var n uint64
	for _, digit := range d.digits {
		n = n*10 + uint64(digit-'0')
	}
	n *= powersOfTen[d.exponent]
	switch {
	case d.negative && n <= 1<<63:
		return int64(-n), nil
	case n <= math.MaxInt64:
		return int64(n), nil
	}
	return 0, errRange
}

// A rounding says what becomes of digits beyond a scale.
type rounding uint8

const (
	halfAwayFromZero rounding = iota
	halfEven
	// keepingTrace cuts, but never leaves a last digit of 0 or 5. Rounding the
	// result to fewer digits then gives what rounding the original would, in any mode.
	keepingTrace
)

// round keeps scale digits after the point.
func (d *decimal) round(scale int, mode rounding) {
	if -d.exponent <= scale {
		return
	}
	keep := len(d.digits) + d.exponent + scale
	last := byte('0')
	if keep > 0 {
		last = d.digits[keep-1]
	}
	up := keep >= 0 && d.digits[keep] >= '5'
	switch {
	case mode == keepingTrace:
		up = last == '0' || last == '5'
	case mode == halfEven && up && string(d.digits[keep:]) == "5":
		up = last%2 == 1
	}
	keep = max(keep, 0)
	d.digits, d.exponent = d.digits[:keep], -scale
	if !up {
		return
	}
	for keep > 0 && d.digits[keep-1] == '9' {
		keep, d.exponent = keep-1, d.exponent+1
	}
	d.digits = d.digits[:keep]
	if keep == 0 {
		d.digits = append(d.digits, '1')
	} else {
		d.digits[keep-1]++
	}
}

// overflows reports whether d, once rounded to scale, has more than whole digits before the point.
func (d decimal) overflows(whole, scale int) bool {
	if have := len(d.digits) + d.exponent; have != whole {
		return len(d.digits) > 0 && have > whole
	}
	kept := whole + scale // nines, followed by a half or more, round up in every mode
	return len(d.digits) > kept && d.digits[kept] >= '5' && len(bytes.TrimLeft(d.digits[:kept], "9")) == 0
}

// writeDecimal leaves rounding to a column's own scale to BigQuery, which alone knows the mode.
func (e *Encoder) writeDecimal(c *column, v *value) error {
	whole, typeScale := decimalDigits(c.kind)
	d, err := e.decimalOf(v, typeScale)
	if err != nil {
		return err
	}
	scale := typeScale
	if c.precision > 0 {
		whole, scale = c.precision-c.scale, c.scale
	}
	if d.overflows(whole, scale) {
		return fmt.Errorf("it is out of range: the column allows %d digits before the point", whole)
	}
	if scale < typeScale {
		d.round(typeScale, keepingTrace)
	} else {
		d.round(typeScale, c.rounding)
	}

	var n uint256 // 77 digits at most, which fit
	for chunk := range slices.Chunk(d.digits, 19) {
		var part uint64
		for _, digit := range chunk {
			part = part*10 + uint64(digit-'0')
		}
		n.mulAdd(powersOfTen[len(chunk)], part)
	}
	for zeros := d.exponent + typeScale; zeros > 0; zeros -= 19 {
		n.mulAdd(powersOfTen[min(zeros, 19)], 0)
	}
	negative := d.negative && len(d.digits) > 0
	if negative {
		n.negate()
	}
	if negative != (int64(n[3]) < 0) {
		return errRange
	}
	var form [maxDecimalBytes]byte
	for i, word := range n {
		binary.LittleEndian.PutUint64(form[8*i:], word)
	}
	size := len(form)
	for size > 1 && int8(form[size-1]) == int8(form[size-2])>>7 {
		size-- // that byte only repeats the sign
	}
	e.out = c.appendBytes(e.out, form[:size])
	return nil
}

// decimalOf reads v; a byte form has the given scale.
func (e *Encoder) decimalOf(v *value, scale int) (decimal, error) {
	form := v.bytes
	if v.kind != bytesValue {
		e.scratch = v.appendText(e.scratch[:0])
		d, ok := e.parseDecimal(e.scratch)
		if ok {
			return d, nil
		}
		var err error
		e.scratch, err = base64Forms[0].AppendDecode(e.scratch[:0], v.bytes)
		switch {
		case err != nil || v.kind != textValue || len(e.scratch) == 0:
			return decimal{}, errNotDecimal
		case !e.table.base64Decimals:
			return decimal{}, errBase64Decimal
		}
		form = e.scratch
	}
	if len(form) > maxDecimalBytes {
		return decimal{}, fmt.Errorf("%w, nor a byte form of at most %d bytes", errNotDecimal, maxDecimalBytes)
	}
	var buf [maxDecimalBytes]byte
	bigEndian := append(buf[:0], form...)
	slices.Reverse(bigEndian)
	e.scratch = appendScaled(e.scratch[:0], bigEndian, scale)
	d, _ := e.parseDecimal(e.scratch)
	return d, nil
}

// appendScaled spells n × 10^-scale, where n is big-endian two's complement.
func appendScaled(dst, n []byte, scale int) []byte {
	if len(n) > 8 {
		dst = signedInteger(n).Append(dst, 10)
	} else {
		var small int64
		if len(n) > 0 {
			small = int64(int8(n[0]) >> 7)
		}
		for _, b := range n {
			small = small<<8 | int64(b)
		}
		dst = strconv.AppendInt(dst, small, 10)
	}
	return strconv.AppendInt(append(dst, 'e'), int64(-scale), 10)
}

func signedInteger(bigEndian []byte) *big.Int {
	n := new(big.Int).SetBytes(bigEndian)
	if len(bigEndian) > 0 && bigEndian[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(bigEndian))))
	}
	return n
}

var powersOfTen = [20]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19}

// A uint256 has its least significant word first. Unlike a big.Int, it never allocates.
type uint256 [4]uint64

func (n *uint256) mulAdd(factor, carry uint64) {
	for i, word := range n {
		high, low := bits.Mul64(word, factor)
		n[i], carry = bits.Add64(low, carry, 0)
		carry += high
	}
}

func (n *uint256) negate() {
	var borrow uint64
	for i, word := range n {
		n[i], borrow = bits.Sub64(0, word, borrow)
	}
}
