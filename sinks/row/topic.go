package row

import (
	"slices"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/rules/schema"
)

// maxCachedPlans bounds an Encoder's memory as revisions come and go.
const maxCachedPlans = 64

// topicState is the part of an Encoder that only topic schemas need.
type topicState struct {
	plans map[*schema.Revision]*plan
	datum []byte // a JSON payload in binary encoding
	avro  avro.Reader
	stack []wire.Field // the fields of each open protobuf message
}

// A plan maps one revision's fields to columns.
type plan struct {
	avro  *avroNode
	proto *protoMessage
	err   error
}

// Check reports, as a *Mismatch, why a topic's messages could not be written. A
// nil rev is a topic without a schema.
func (t *Table) Check(rev *schema.Revision, enc pubsubpb.Encoding) error {
	switch {
	case t.mode == modeTableSchema && rev != nil && enc == pubsubpb.Encoding_BINARY:
		return &Mismatch{[]string{"use_table_schema needs JSON messages, but the topic's encoding is BINARY: set use_topic_schema instead"}}
	case t.mode != modeTopicSchema:
		return nil
	case rev == nil:
		return t.noData.err()
	}
	return t.plan(rev).err
}

func (t *Table) plan(rev *schema.Revision) *plan {
	p, b := &plan{}, &planner{table: t}
	switch {
	case rev.Avro == nil:
		p.proto = b.protoMessage(rev.Proto, t.root)
	case rev.Avro.Root.Kind == avro.Record:
		p.avro = &avroNode{typ: rev.Avro.Root, children: b.avroFields(rev.Avro.Root.Fields, t.root)}
	default:
		b.addf("the topic schema is %s, but only a record has fields to map to columns", rev.Avro.Root.Kind)
	}
	p.err = b.err()
	return p
}

func (e *Encoder) writeDatum(data []byte, rev *schema.Revision, enc pubsubpb.Encoding) error {
	s := &e.topic
	p := s.plans[rev]
	if p == nil {
		if s.plans == nil || len(s.plans) == maxCachedPlans {
			s.plans = map[*schema.Revision]*plan{}
		}
		p = e.table.plan(rev)
		s.plans[rev] = p
	}
	if p.err != nil {
		return &Error{Reason: p.err.Error(), SchemaMismatch: true}
	}
	datum, err := rev.Binary(&s.datum, data, enc)
	if err != nil {
		return notOfSchema(err)
	}
	if p.avro != nil {
		s.avro = avro.NewReader(datum)
		err = e.avroChildren(p.avro)
		s.avro = avro.Reader{}
		return err
	}
	err = e.protoMessage(p.proto, []wire.Field{{Bytes: datum}})
	e.popFields(0)
	return err
}

func notOfSchema(err error) error {
	return &Error{Reason: "the message does not fit its topic schema: " + err.Error()}
}

// A planner holds the rules that Avro and protobuf schemas share.
type planner struct {
	Mismatch
	table *Table
}

// match returns the column of r for each field name, or nil for a field that is
// dropped or at fault.
func (b *planner) match(r *record, names []string) []*column {
	columns, filledBy := make([]*column, len(names)), map[*column]string{}
	for i, name := range names {
		c := r.find(name)
		switch {
		case r == b.table.root && b.table.metadata != nil && isMetadataName(name):
			b.addf("field %q has the name of a column that write_metadata fills: rename it", name)
		case c == nil && !b.table.dropUnknown:
			b.addf("field %q has no column: add one or set drop_unknown_fields", r.prefix+name)
		case c == nil:
		case filledBy[c] != "":
			b.addf("fields %q and %q both match column %q", filledBy[c], name, c.path)
		default:
			columns[i], filledBy[c] = c, name
		}
	}
	for _, c := range r.columns {
		if c.required && c.role == rolePayload && filledBy[c] == "" {
			b.addf("column %q is REQUIRED, but the topic schema has no such field", c.path)
		}
	}
	return columns
}

func isMetadataName(name string) bool {
	return slices.Contains([]string{
		"subscription_name", "message_id", "publish_time", "attributes",
		"subscriptionname", "messageid", "publishtime",
	}, strings.ToLower(name))
}

// checkMode compares a field's multiplicity with its column's.
func (b *planner) checkMode(c *column, repeated, optional bool) {
	switch {
	case repeated && !c.repeated:
		b.addf("column %q must be REPEATED, as its field is", c.path)
	case !repeated && c.repeated:
		b.addf("column %q is REPEATED, but its field holds one value", c.path)
	case optional && c.required:
		b.addf("column %q is REQUIRED, but its field is optional: make it NULLABLE", c.path)
	}
}

// checkType reports whether c has one of the types that a field allows.
func (b *planner) checkType(c *column, field string, allowed []columnType) bool {
	ok := slices.Contains(allowed, c.kind)
	if !ok {
		b.addf("column %q is %s, but its field is %s, which needs %s", c.path, typeName(c.kind), field, typeNames(allowed))
	}
	return ok
}

// The column types that each family of field types allows.
var (
	boolColumns    = []columnType{typeBool}
	decimalColumns = []columnType{typeNumeric, typeBigNumeric}
	integerColumns = []columnType{typeInt64, typeNumeric, typeBigNumeric}
	floatColumns   = []columnType{typeFloat64, typeNumeric, typeBigNumeric}
	bytesColumns   = []columnType{typeBytes, typeNumeric, typeBigNumeric}
	enumColumns    = []columnType{typeInt64, typeString}
	recordColumns  = []columnType{typeRecord, typeRange}
	textColumns    = []columnType{
		typeString, typeJSON, typeTimestamp, typeDatetime, typeDate, typeTime,
		typeNumeric, typeBigNumeric, typeInterval, typeGeography, typeRange,
	}
)

// writeEnum writes the symbol to a STRING column, and the number to any other.
func (e *Encoder) writeEnum(c *column, number int64, symbol string) error {
	v := intOf(number)
	if c.kind == typeString {
		if symbol == "" {
			return c.refuse("the topic schema has no symbol for the enum value " + v.String() + "; commit a revision that has one, or make the column INT64")
		}
		e.text = append(e.text[:0], symbol...)
		v = value{kind: textValue, bytes: e.text}
	}
	return e.write(c, &v)
}
