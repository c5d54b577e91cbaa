package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"
)

var (
	errShort   = errors.New("the data ends early")
	errVarint  = errors.New("a number does not fit in 64 bits")
	errNotUTF8 = errors.New("the string is not valid UTF-8")
)

// Check reports why datum is not exactly one value of s in binary encoding.
func (s *Schema) Check(datum []byte) error {
	r := NewReader(datum)
	r.Skip(s.Root)
	if len(r.rest) > 0 {
		return fmt.Errorf("%d bytes follow the end of the value", len(r.rest))
	}
	return r.err
}

// A Reader is a cursor over a binary datum. It allocates nothing until a fault,
// after which every method returns zero and Err gives the cause.
type Reader struct {
	rest   []byte
	values int // how many more items and fields the datum may hold
	err    error
}

// NewReader starts at the beginning of b.
func NewReader(b []byte) Reader { return Reader{rest: b, values: allowance(len(b))} }

// Err returns the first fault.
func (r *Reader) Err() error { return r.err }

// Len returns the number of unread bytes.
func (r *Reader) Len() int { return len(r.rest) }

func (r *Reader) fail(err error) {
	if r.err == nil {
		r.rest, r.err = nil, err
	}
}

// Bool reads a boolean.
func (r *Reader) Bool() bool {
	b := r.Fixed(1)
	if len(b) == 0 {
		return false
	}
	if b[0] > 1 {
		r.fail(fmt.Errorf("a boolean is 0 or 1, not %d", b[0]))
	}
	return b[0] == 1
}

// Long reads a long or an int.
func (r *Reader) Long() int64 {
	v, n := binary.Varint(r.rest)
	switch {
	case n == 0:
		r.fail(errShort)
	case n < 0:
		r.fail(errVarint)
	default:
		r.rest = r.rest[n:]
	}
	return v
}

// Index reads the position of an enum's symbol or a union's branch, of which
// there are n. A schema has at least one, so the result is always safe to use.
func (r *Reader) Index(n int) int {
	i := r.Long()
	if i < 0 || i >= int64(n) {
		r.fail(fmt.Errorf("index %d is not one of the %d symbols or branches", i, n))
		return 0
	}
	return int(i)
}

// Float reads a float.
func (r *Reader) Float() float32 {
	if b := r.Fixed(4); len(b) == 4 {
		return math.Float32frombits(binary.LittleEndian.Uint32(b))
	}
	return 0
}

// Double reads a double.
func (r *Reader) Double() float64 {
	if b := r.Fixed(8); len(b) == 8 {
		return math.Float64frombits(binary.LittleEndian.Uint64(b))
	}
	return 0
}

// Bytes reads bytes or a string. The result points into the datum.
func (r *Reader) Bytes() []byte {
	n := r.Long()
	if n < 0 || n > int64(len(r.rest)) {
		r.fail(fmt.Errorf("a length of %d is declared where %d bytes remain", n, len(r.rest)))
		return nil
	}
	return r.Fixed(int(n))
}

// Fixed reads n bytes. The result points into the datum.
func (r *Reader) Fixed(n int) []byte {
	if n > len(r.rest) {
		r.fail(errShort)
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// Block returns the number of items in the next block of an array or map, and
// 0 at its end. A corrupt count can be millions: allocate nothing by it, and
// stop at a fault.
func (r *Reader) Block() int {
	n := r.Long()
	if n < 0 {
		n = -n
		if size := r.Long(); size < 0 || size > int64(len(r.rest)) {
			r.fail(fmt.Errorf("a block of %d bytes is declared where %d remain", size, len(r.rest)))
		}
	}
	if !r.spend(n) {
		return 0
	}
	return int(n)
}

func (r *Reader) spend(values int64) bool {
	if values < 0 || values > int64(r.values) {
		r.fail(errTooManyValues)
		return false
	}
	r.values -= int(values)
	return r.err == nil
}

// Skip checks a value of type t and moves past it.
func (r *Reader) Skip(t *Type) {
	if r.err == nil {
		r.skip(t, maxDepth)
	}
}

func (r *Reader) skip(t *Type, depth int) {
	if depth < 0 {
		r.fail(errTooDeep)
		return
	}
	switch t.Kind {
	case Null:
	case Boolean:
		r.Bool()
	case Int:
		if v := r.Long(); v != int64(int32(v)) {
			r.fail(fmt.Errorf("%d is out of range for an int", v))
		}
	case Long:
		r.Long()
	case Float:
		r.Fixed(4)
	case Double:
		r.Fixed(8)
	case Bytes:
		r.Bytes()
	case String:
		r.text()
	case Fixed:
		r.Fixed(t.Size)
	case Enum:
		r.Index(len(t.Symbols))
	case Union:
		if i := r.Index(len(t.Branches)); r.err == nil {
			r.skip(t.Branches[i], depth)
		}
	case Record:
		r.skipRecord(t, depth-1)
	case Array:
		r.skipArray(t.Elem, depth-1)
	case Map:
		r.skipMap(t.Elem, depth-1)
	}
}

func (r *Reader) text() []byte {
	b := r.Bytes()
	if !utf8.Valid(b) {
		r.fail(errNotUTF8)
	}
	return b
}

func (r *Reader) skipRecord(t *Type, depth int) {
	if !r.spend(int64(len(t.Fields))) {
		return
	}
	for i := range t.Fields {
		r.skip(t.Fields[i].Type, depth)
		if r.err != nil {
			r.err = inField(t.Fields[i].Name, r.err)
			return
		}
	}
}

func (r *Reader) skipArray(elem *Type, depth int) {
	for done, n := 0, r.Block(); n > 0; done, n = done+n, r.Block() {
		for i := range n {
			size, values := len(r.rest), r.values
			r.skip(elem, depth)
			if r.err != nil {
				r.err = inItem(done+i, r.err)
				return
			}
			if len(r.rest) == size {
				// An item of no bytes has one possible value, so the rest are alike.
				r.spend(int64(n-i-1) * int64(values-r.values))
				break
			}
		}
	}
}

func (r *Reader) skipMap(elem *Type, depth int) {
	for n := r.Block(); n > 0; n = r.Block() {
		for range n {
			key := r.text()
			if r.err != nil {
				return
			}
			r.skip(elem, depth)
			if r.err != nil {
				r.err = inEntry(key, r.err)
				return
			}
		}
	}
}
