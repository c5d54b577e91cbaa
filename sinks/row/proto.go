package row

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sidepost/sidepost/internal/wire"
)

var (
	int32Columns = []columnType{typeInt64, typeNumeric, typeBigNumeric, typeDate}
	int64Columns = []columnType{typeInt64, typeNumeric, typeBigNumeric, typeDate, typeDatetime, typeTimestamp}
)

var protoColumns = map[protoreflect.Kind][]columnType{
	protoreflect.DoubleKind:   floatColumns,
	protoreflect.FloatKind:    floatColumns,
	protoreflect.Int32Kind:    int32Columns,
	protoreflect.Uint32Kind:   int32Columns,
	protoreflect.Fixed32Kind:  int32Columns,
	protoreflect.Sfixed32Kind: int32Columns,
	protoreflect.Sint32Kind:   integerColumns,
	protoreflect.Int64Kind:    int64Columns,
	protoreflect.Sint64Kind:   int64Columns,
	protoreflect.Sfixed64Kind: int64Columns,
	protoreflect.Uint64Kind:   decimalColumns,
	protoreflect.Fixed64Kind:  decimalColumns,
	protoreflect.BoolKind:     boolColumns,
	protoreflect.StringKind:   textColumns,
	protoreflect.BytesKind:    bytesColumns,
	protoreflect.EnumKind:     enumColumns,
	protoreflect.MessageKind:  recordColumns,
	protoreflect.GroupKind:    recordColumns,
}

// A protoMessage says where the fields of one message type go, in order of number.
type protoMessage struct{ fields []protoField }

type protoField struct {
	number protowire.Number
	kind   protoreflect.Kind
	wire   protowire.Type
	column *column // nil if the field is dropped

	repeated bool
	always   bool          // absent means zero
	message  *protoMessage // of a message, group or map
	mapKey   *protoField
	enum     protoreflect.EnumValueDescriptors
}

func (b *planner) protoMessage(md protoreflect.MessageDescriptor, r *record) *protoMessage {
	names := make([]string, md.Fields().Len())
	for i := range names {
		names[i] = string(md.Fields().Get(i).Name())
	}
	m := &protoMessage{}
	for i, c := range b.match(r, names) {
		m.fields = append(m.fields, b.protoField(md.Fields().Get(i), c, md.IsMapEntry()))
	}
	slices.SortFunc(m.fields, func(a, b protoField) int { return cmp.Compare(a.number, b.number) })
	return m
}

func (b *planner) protoField(fd protoreflect.FieldDescriptor, c *column, inMap bool) protoField {
	f := protoField{number: fd.Number(), kind: fd.Kind(), wire: wire.TypeOf(fd.Kind()), column: c, repeated: fd.Cardinality() == protoreflect.Repeated}
	f.always = !f.repeated && (inMap || !fd.HasPresence() || fd.Cardinality() == protoreflect.Required)
	if c == nil {
		return f
	}
	if oneof := fd.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		b.addf("column %q cannot hold a member of the oneof %s", c.path, oneof.Name())
		return f
	}
	b.checkMode(c, f.repeated, !f.always)
	switch {
	case !b.checkType(c, "a protobuf "+fd.Kind().String(), protoColumns[fd.Kind()]):
	case fd.Enum() != nil:
		f.enum = fd.Enum().Values()
	case fd.Message() != nil:
		f.message = b.protoMessage(fd.Message(), c.fields)
		if fd.IsMap() {
			f.mapKey = &f.message.fields[0]
		}
	}
	return f
}

// protoMessage writes the merger of parts, as a parser would read them: fields
// come in any order, and may come more than once.
func (e *Encoder) protoMessage(m *protoMessage, parts []wire.Field) error {
	base := len(e.topic.stack)
	for _, part := range parts {
		f := wire.Read(part.Bytes)
		for f.Next() {
			e.topic.stack = append(e.topic.stack, f.Field)
		}
		if f.Err() != nil {
			return notOfSchema(f.Err())
		}
	}
	// Nested messages push beyond these, which stay valid if the stack moves.
	found := e.topic.stack[base:]
	if !slices.IsSortedFunc(found, byNumber) {
		slices.SortStableFunc(found, byNumber)
	}
	for i := range m.fields {
		f := &m.fields[i]
		// As for a parser, a field of another number or wire type is unknown.
		values := found[:0]
		for ; len(found) > 0 && found[0].Number <= f.number; found = found[1:] {
			if v := &found[0]; v.Number == f.number && (v.Type == f.wire || f.packed(v)) {
				values = append(values, *v)
			}
		}
		if len(values) == 0 && !f.always {
			continue
		}
		if err := e.protoField(f, values); err != nil {
			return err
		}
	}
	e.popFields(base)
	return nil
}

// popFields lets go of the payload that the fields point into.
func (e *Encoder) popFields(base int) {
	clear(e.topic.stack[base:])
	e.topic.stack = e.topic.stack[:base]
}

func (f *protoField) packed(v *wire.Field) bool {
	return f.repeated && v.Type == protowire.BytesType && f.wire != protowire.BytesType && f.wire != protowire.StartGroupType
}

func (e *Encoder) protoField(f *protoField, values []wire.Field) error {
	switch {
	case f.column == nil:
		e.info.Dropped += min(len(values), 1)
		return nil
	case !f.repeated && f.message != nil:
		return e.protoRecord(f, values)
	case !f.repeated && len(values) == 0:
		return e.protoScalar(f, &wire.Field{})
	case !f.repeated:
		return e.protoScalar(f, &values[len(values)-1])
	case f.mapKey != nil:
		values = lastPerKey(f.mapKey, values)
	}
	for i := range values {
		var err error
		switch v := &values[i]; {
		case f.message != nil:
			err = e.protoRecord(f, values[i:i+1])
		case f.packed(v):
			err = e.protoPacked(f, v.Bytes)
		default:
			err = e.protoScalar(f, v)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *Encoder) protoRecord(f *protoField, parts []wire.Field) error {
	start := e.open(f.column)
	if err := e.protoMessage(f.message, parts); err != nil {
		return err
	}
	return e.close(f.column, start)
}

func (e *Encoder) protoPacked(f *protoField, packed []byte) (err error) {
	for item := (wire.Field{Type: f.wire}); len(packed) > 0 && err == nil; {
		if packed, err = item.ConsumeValue(packed); err != nil {
			return notOfSchema(err)
		}
		err = e.protoScalar(f, &item)
	}
	return err
}

// lastPerKey sorts a map's entries by key, and keeps the last of each.
func lastPerKey(key *protoField, entries []wire.Field) []wire.Field {
	// An entry has no use for Bits, so it can say where its key is; searching
	// at each comparison would be quadratic in the size of an entry.
	for i := range entries {
		entry := &entries[i]
		entry.Bits = uint64(len(entry.Bytes))
		for rest := entry.Bytes; len(rest) > 0; {
			var f wire.Field
			after, _ := f.Consume(rest) // writing the entry reports a fault
			if f.Number == key.number && f.Type == key.wire {
				entry.Bits = uint64(len(entry.Bytes) - len(rest))
			}
			rest = after
		}
	}
	byKey := func(a, b wire.Field) int {
		x, y := wire.Read(a.Bytes[a.Bits:]), wire.Read(b.Bytes[b.Bits:])
		x.Next()
		y.Next()
		return cmp.Or(cmp.Compare(x.Bits, y.Bits), bytes.Compare(x.Bytes, y.Bytes))
	}
	slices.Reverse(entries)
	slices.SortStableFunc(entries, byKey)
	return slices.CompactFunc(entries, func(a, b wire.Field) bool { return byKey(a, b) == 0 })
}

func (e *Encoder) protoScalar(f *protoField, w *wire.Field) error {
	var v value
	switch f.kind {
	case protoreflect.StringKind:
		v = value{kind: textValue, bytes: w.Bytes}
	case protoreflect.BytesKind:
		v = value{kind: bytesValue, bytes: w.Bytes}
	case protoreflect.BoolKind:
		v = boolOf(w.Bits != 0)
	case protoreflect.DoubleKind:
		v = value{kind: float64Value, bits: w.Bits}
	case protoreflect.FloatKind:
		v = float32Of(math.Float32frombits(uint32(w.Bits)))
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		v = intOf(int64(int32(w.Bits)))
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		v = intOf(int64(uint32(w.Bits)))
	case protoreflect.Sint32Kind:
		v = intOf(protowire.DecodeZigZag(w.Bits & math.MaxUint32))
	case protoreflect.Sint64Kind:
		v = intOf(protowire.DecodeZigZag(w.Bits))
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		v = value{kind: uintValue, bits: w.Bits}
	case protoreflect.EnumKind:
		number, symbol := protoreflect.EnumNumber(w.Bits), ""
		if known := f.enum.ByNumber(number); known != nil {
			symbol = string(known.Name())
		}
		return e.writeEnum(f.column, int64(number), symbol)
	default:
		v = intOf(int64(w.Bits))
	}
	return e.write(f.column, &v)
}

func byNumber(a, b wire.Field) int { return cmp.Compare(a.Number, b.Number) }
