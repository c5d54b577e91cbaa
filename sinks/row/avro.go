package row

import (
	"encoding/binary"
	"fmt"

	"github.com/sidepost/sidepost/avro"
)

// maxAvroDecimalBytes keeps the conversion to digits cheap. Any value in range
// fits, unless its scale is over 500.
const maxAvroDecimalBytes = 256

var avroColumns = map[avro.Kind][]columnType{
	avro.Boolean: boolColumns,
	avro.Int:     integerColumns,
	avro.Long:    integerColumns,
	avro.Float:   floatColumns,
	avro.Double:  floatColumns,
	avro.Bytes:   bytesColumns,
	avro.Fixed:   bytesColumns,
	avro.String:  textColumns,
	avro.Enum:    enumColumns,
	avro.Record:  recordColumns,
	avro.Map:     {typeRecord},
}

// Any other logical type maps as its base type.
var avroLogicalColumns = map[string][]columnType{
	"timestamp-millis": {typeTimestamp},
	"timestamp-micros": {typeTimestamp},
	"date":             {typeDate},
	"time-millis":      {typeTime},
	"time-micros":      {typeTime},
	"duration":         {typeInterval},
	"decimal":          decimalColumns,
}

// An avroNode says where values of one type go.
type avroNode struct {
	typ     *avro.Type
	column  *column // nil if they are dropped
	element bool    // of an array
	// children are a record's fields, a map's key and value, a union's branches
	// or an array's items.
	children []avroNode
}

func (b *planner) avroFields(fields []avro.Field, r *record) []avroNode {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	nodes := make([]avroNode, len(fields))
	for i, c := range b.match(r, names) {
		nodes[i] = b.avroNode(fields[i].Type, c, false)
	}
	return nodes
}

func (b *planner) avroNode(t *avro.Type, c *column, element bool) avroNode {
	n := avroNode{typ: t, column: c, element: element}
	repeated := t.Kind == avro.Array || t.Kind == avro.Map
	switch {
	case c == nil:
	case t.Kind == avro.Null:
		b.checkMode(c, c.repeated, true)
	case t.Kind == avro.Union:
		if len(t.Branches) != 2 || t.Branches[0].Kind != avro.Null && t.Branches[1].Kind != avro.Null {
			b.addf("column %q cannot hold a union, unless it is of null and one other type", c.path)
			break
		}
		n.children = []avroNode{b.avroNode(t.Branches[0], c, element), b.avroNode(t.Branches[1], c, element)}
	case element && repeated:
		b.addf("column %q cannot hold an array of arrays or maps: put the inner one in a record", c.path)
	case t.Kind == avro.Array:
		b.checkMode(c, true, false)
		n.children = []avroNode{b.avroNode(t.Elem, c, true)}
	default:
		if !element {
			b.checkMode(c, repeated, false)
		}
		name, allowed := t.Logical, avroLogicalColumns[t.Logical]
		if allowed == nil {
			name, allowed = t.Kind.String(), avroColumns[t.Kind]
		}
		switch {
		case !b.checkType(c, "an Avro "+name, allowed):
		case t.Kind == avro.Record:
			n.children = b.avroFields(t.Fields, c.fields)
		case t.Kind == avro.Map:
			n.children = b.avroFields([]avro.Field{{Name: "key", Type: &avro.Type{Kind: avro.String}}, {Name: "value", Type: t.Elem}}, c.fields)
		}
	}
	return n
}

// avroValue writes one value. The datum has been checked, so reading cannot fail.
func (e *Encoder) avroValue(n *avroNode) error {
	r, t, c := &e.topic.avro, n.typ, n.column
	if c == nil {
		e.info.Dropped++
		r.Skip(t)
		return nil
	}
	var v value
	switch t.Kind {
	case avro.Null:
		if n.element {
			return c.refuse(nullElement)
		}
		return nil
	case avro.Union:
		return e.avroValue(&n.children[r.Index(len(n.children))])
	case avro.Record:
		return e.avroRecord(n)
	case avro.Array, avro.Map:
		return e.avroItems(n)
	case avro.Enum:
		i := r.Index(len(t.Symbols))
		return e.writeEnum(c, int64(i), t.Symbols[i])
	case avro.Int, avro.Long:
		return e.avroInteger(c, t, r.Long())
	case avro.Bytes:
		return e.avroBytes(c, t, r.Bytes())
	case avro.Fixed:
		return e.avroBytes(c, t, r.Fixed(t.Size))
	case avro.Boolean:
		v = boolOf(r.Bool())
	case avro.Float:
		v = float32Of(r.Float())
	case avro.Double:
		v = float64Of(r.Double())
	case avro.String:
		v = value{kind: textValue, bytes: r.Bytes()}
	}
	return e.write(c, &v)
}

func (e *Encoder) avroChildren(n *avroNode) error {
	for i := range n.children {
		if err := e.avroValue(&n.children[i]); err != nil {
			return err
		}
	}
	return nil
}

func (e *Encoder) avroRecord(n *avroNode) error {
	start := e.open(n.column)
	if err := e.avroChildren(n); err != nil {
		return err
	}
	return e.close(n.column, start)
}

func (e *Encoder) avroItems(n *avroNode) error {
	item := (*Encoder).avroChildren
	if n.typ.Kind == avro.Map {
		item = (*Encoder).avroRecord
	}
	for count := e.topic.avro.Block(); count > 0; count = e.topic.avro.Block() {
		for range count {
			if err := item(e, n); err != nil {
				return err
			}
		}
	}
	return nil
}

// avroInteger converts Avro's units of time to BigQuery's integer forms.
func (e *Encoder) avroInteger(c *column, t *avro.Type, n int64) error {
	v := intOf(n)
	if c.kind != typeTime && c.kind != typeTimestamp {
		return e.write(c, &v)
	}
	unit := int64(1)
	if t.Logical == "timestamp-millis" || t.Logical == "time-millis" {
		unit = 1000
	}
	switch {
	case c.kind == typeTimestamp && minMicros/unit <= n && n <= maxMicros/unit:
		v = timeOf(n * unit)
	case c.kind == typeTime && 0 <= n && n < microsPerDay/unit:
		v = timeOf(packTime(n * unit))
	default:
		return c.refuseValue(&v, errRange)
	}
	return e.write(c, &v)
}

func (e *Encoder) avroBytes(c *column, t *avro.Type, b []byte) error {
	v := value{kind: bytesValue, bytes: b}
	switch t.Logical {
	case "decimal":
		if len(b) > maxAvroDecimalBytes {
			return c.refuseValue(&v, errRange)
		}
		e.text = appendScaled(e.text[:0], b, t.Scale)
		v = value{kind: numberValue, bytes: e.text}
	case "duration":
		months, days, millis := binary.LittleEndian.Uint32(b), binary.LittleEndian.Uint32(b[4:]), binary.LittleEndian.Uint32(b[8:])
		e.text = fmt.Appendf(e.text[:0], "%d-%d %d %d:%d:%d.%03d", months/12, months%12, days, millis/3_600_000, millis/60_000%60, millis/1000%60, millis%1000)
		v = value{kind: textValue, bytes: e.text}
	}
	return e.write(c, &v)
}
