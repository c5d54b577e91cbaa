package row

import (
	"math"
	"math/big"
	"reflect"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/sidepost/sidepost/internal/wire"
)

// ParquetSchema returns the table's columns in Parquet's own types.
func (t *Table) ParquetSchema() *parquet.Schema {
	return parquet.NewSchema("row", t.root.parquetGroup())
}

// An orderedGroup keeps its fields in the order of the columns, where a [parquet.Group] sorts them.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }

type namedNode struct {
	parquet.Node
	name string
}

func (n namedNode) Name() string { return n.name }

// Value is for writing Go values, which rows are not.
func (n namedNode) Value(reflect.Value) reflect.Value { return reflect.Value{} }

func (r *record) parquetGroup() parquet.Node {
	g := orderedGroup{Group: parquet.Group{}}
	for _, c := range r.columns {
		node := c.parquetNode()
		if c.repeated {
			node = parquet.List(node)
		} else if !c.required {
			node = parquet.Optional(node)
		}
		g.fields = append(g.fields, namedNode{node, c.name})
	}
	return g
}

func (c *column) parquetNode() parquet.Node {
	switch c.kind {
	case typeRecord, typeRange:
		return c.fields.parquetGroup()
	case typeBool:
		return parquet.Leaf(parquet.BooleanType)
	case typeInt64:
		return parquet.Int(64)
	case typeFloat64:
		return parquet.Leaf(parquet.DoubleType)
	case typeBytes:
		return parquet.Leaf(parquet.ByteArrayType)
	case typeJSON:
		return parquet.JSON()
	case typeNumeric, typeBigNumeric:
		precision, scale, size := c.parquetDecimal()
		return parquet.Decimal(scale, precision, parquet.FixedLenByteArrayType(size))
	case typeDate:
		return parquet.Date()
	case typeTime:
		return parquet.TimeAdjusted(parquet.Microsecond, false)
	case typeDatetime, typeTimestamp:
		if !c.picoseconds {
			return parquet.TimestampAdjusted(parquet.Microsecond, c.kind == typeTimestamp)
		}
	}
	return parquet.String()
}

func (c *column) parquetDecimal() (precision, scale, size int) {
	precision, scale = c.precision, c.scale
	if precision == 0 {
		whole, typeScale := decimalDigits(c.kind)
		precision, scale = whole+typeScale, typeScale
	}
	if precision <= 38 {
		return precision, scale, 16
	}
	return precision, scale, maxDecimalBytes
}

// A Shredder takes encoded rows apart into the leaf columns of [Table.ParquetSchema].
type Shredder struct {
	// Leaves has each leaf's values since Reset. They point into the rows.
	Leaves [][]parquet.Value

	root     []shredded
	records  uint64
	decimals []byte
}

// A shredded is a column with its place among the leaves, and Parquet's levels for a value of it.
type shredded struct {
	*column
	firstLeaf, endLeaf     int
	repetition, definition int
	children               []shredded
	seenIn                 uint64 // the last record to have it
}

// NewShredder returns a Shredder for rows of t. One goroutine may use it at a time.
func (t *Table) NewShredder() *Shredder {
	s := &Shredder{}
	s.root = s.place(t.root, 0, 0)
	return s
}

func (s *Shredder) place(r *record, repetition, definition int) (columns []shredded) {
	for _, c := range r.columns {
		placed := shredded{column: c, firstLeaf: len(s.Leaves), repetition: repetition, definition: definition}
		if c.repeated {
			placed.repetition++
		}
		if !c.required {
			placed.definition++
		}
		if c.fields != nil {
			placed.children = s.place(c.fields, placed.repetition, placed.definition)
		} else {
			s.Leaves = append(s.Leaves, nil)
		}
		placed.endLeaf = len(s.Leaves)
		columns = append(columns, placed)
	}
	return columns
}

// Reset forgets the values.
func (s *Shredder) Reset() {
	for i, values := range s.Leaves {
		clear(values)
		s.Leaves[i] = values[:0]
	}
	s.decimals = s.decimals[:0]
}

// Add takes a row from an [Encoder] of the same table.
func (s *Shredder) Add(row []byte) { s.record(s.root, row, 0, 0) }

func (s *Shredder) record(columns []shredded, encoded []byte, repetition, definition int) {
	s.records++
	record := s.records
	for f := wire.Read(encoded); f.Next(); {
		c, repeats := &columns[f.Number-1], repetition
		if c.seenIn == record {
			repeats = c.repetition
		}
		c.seenIn = record
		if c.children != nil {
			s.record(c.children, f.Bytes, repeats, c.definition)
		} else {
			s.Leaves[c.firstLeaf] = append(s.Leaves[c.firstLeaf], s.value(c.column, &f.Field).Level(repeats, c.definition, c.firstLeaf))
		}
	}
	for i := range columns {
		for c, leaf := &columns[i], columns[i].firstLeaf; c.seenIn != record && leaf < c.endLeaf; leaf++ {
			s.Leaves[leaf] = append(s.Leaves[leaf], parquet.NullValue().Level(repetition, definition, leaf))
		}
	}
}

func (s *Shredder) value(c *column, f *wire.Field) parquet.Value {
	n := int64(f.Bits)
	switch c.kind {
	case typeBool:
		return parquet.BooleanValue(n != 0)
	case typeInt64:
		return parquet.Int64Value(n)
	case typeFloat64:
		return parquet.DoubleValue(math.Float64frombits(f.Bits))
	case typeNumeric, typeBigNumeric:
		return parquet.FixedLenByteArrayValue(s.decimal(c, f.Bytes))
	case typeDate:
		return parquet.Int32Value(int32(n))
	case typeTime:
		return parquet.Int64Value(unpack(n | packedEpoch).UnixMicro())
	case typeDatetime:
		return parquet.Int64Value(unpack(n).UnixMicro())
	case typeTimestamp:
		if !c.picoseconds {
			return parquet.Int64Value(n)
		}
	}
	return parquet.ByteArrayValue(f.Bytes)
}

// decimal turns BigQuery's byte form into Parquet's: big-endian, of a fixed size, at the column's scale.
func (s *Shredder) decimal(c *column, form []byte) []byte {
	_, scale, size := c.parquetDecimal()
	start := len(s.decimals)
	s.decimals = append(s.decimals, make([]byte, size)...)
	out := s.decimals[start:]
	if _, typeScale := decimalDigits(c.kind); scale != typeScale {
		units, _ := c.stored(form)
		if units.Sign() < 0 {
			units.Add(units, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
		}
		return units.FillBytes(out)
	}
	for i := copy(out, form); i < size; i++ {
		out[i] = byte(int8(form[len(form)-1]) >> 7)
	}
	slices.Reverse(out)
	return out
}
