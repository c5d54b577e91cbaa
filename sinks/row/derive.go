package row

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/rules/schema"
)

// maxColumns is BigQuery's limit, at every depth together.
const maxColumns = 10_000

type field = storagepb.TableFieldSchema

func newField(name string, kind columnType) *field {
	return &field{Name: name, Type: kind, Mode: storagepb.TableFieldSchema_NULLABLE}
}

func schemaOf(fields []*field) Schema {
	return Schema{TableSchema: &storagepb.TableSchema{Fields: fields}}
}

// DataSchema has the one column that takes whole payloads.
func DataSchema() Schema { return schemaOf([]*field{newField("data", typeBytes)}) }

// MetadataColumns is how many there are.
const MetadataColumns = 4

// WithMetadata adds those of the metadata columns that s lacks.
func (s Schema) WithMetadata() Schema {
	fields := slices.Clone(s.GetFields())
	for _, added := range []*field{
		newField("subscription_name", typeString), newField("message_id", typeString), newField("publish_time", typeTimestamp), newField("attributes", typeJSON),
	} {
		if !slices.ContainsFunc(fields, func(f *field) bool { return strings.EqualFold(f.GetName(), added.GetName()) }) {
			fields = append(fields, added)
		}
	}
	return Schema{&storagepb.TableSchema{Fields: fields}, s.HalfEven}
}

// TopicSchema returns the columns that fit a topic's schema. Each is NULLABLE or
// REPEATED, so that they outlast a revision that drops a field.
func TopicSchema(rev *schema.Revision) (Schema, error) {
	var d deriver
	var s Schema
	if rev.Avro == nil {
		s = schemaOf(d.protoFields(rev.Proto, 0))
	} else {
		s = schemaOf(d.avroFields(rev.Avro.Root.Fields, 0))
	}
	if len(d.Problems) > 0 {
		return s, &Mismatch{d.Problems[:1]}
	}
	// That tells of what no column can hold.
	t, err := NewTable(s, Options{Config: &pubsubpb.BigQueryConfig{UseTopicSchema: true}, File: true})
	if err != nil {
		return s, err
	}
	return s, t.Check(rev, pubsubpb.Encoding_BINARY)
}

type deriver struct {
	Mismatch
	columns int
}

// admits reports whether a record of so many fields may be followed.
func (d *deriver) admits(fields, depth int) bool {
	d.columns += fields
	switch {
	case fields == 0:
		d.addf("the topic schema must be a record, and each of its records needs a field")
	case depth > maxRecordDepth:
		d.addf("the topic schema contains itself, or nests more than %d records", maxRecordDepth)
	case d.columns > maxColumns:
		d.addf("the topic schema needs more than %d columns", maxColumns)
	}
	return len(d.Problems) == 0
}

func (d *deriver) avroFields(fields []avro.Field, depth int) (columns []*field) {
	if !d.admits(len(fields), depth) {
		return nil
	}
	for _, f := range fields {
		columns = append(columns, d.avroField(f.Name, f.Type, depth))
	}
	return columns
}

func (d *deriver) avroField(name string, t *avro.Type, depth int) *field {
	if i := slices.IndexFunc(t.Branches, func(b *avro.Type) bool { return b.Kind != avro.Null }); i >= 0 {
		return d.avroField(name, t.Branches[i], depth)
	}
	if t.Kind == avro.Array {
		f := d.avroField(name, t.Elem, depth)
		f.Mode = storagepb.TableFieldSchema_REPEATED
		return f
	}
	f := newField(name, slices.Concat(avroLogicalColumns[t.Logical], avroColumns[t.Kind], textColumns)[0])
	switch {
	case t.Logical == "decimal":
		f.Precision, f.Scale = int64(t.Precision), int64(t.Scale)
		if whole, scale := decimalDigits(typeNumeric); t.Scale > scale || t.Precision-t.Scale > whole {
			f.Type = typeBigNumeric
		}
	case t.Kind == avro.Enum:
		f.Type = typeString
	case t.Kind == avro.Record:
		f.Fields = d.avroFields(t.Fields, depth+1)
	case t.Kind == avro.Map:
		f.Mode = storagepb.TableFieldSchema_REPEATED
		f.Fields = d.avroFields([]avro.Field{{Name: "key", Type: &avro.Type{Kind: avro.String}}, {Name: "value", Type: t.Elem}}, depth+1)
	}
	return f
}

func (d *deriver) protoFields(message protoreflect.MessageDescriptor, depth int) (columns []*field) {
	if !d.admits(message.Fields().Len(), depth) {
		return nil
	}
	for i := range message.Fields().Len() {
		fd := message.Fields().Get(i)
		f := newField(string(fd.Name()), protoColumns[fd.Kind()][0])
		if fd.Cardinality() == protoreflect.Repeated {
			f.Mode = storagepb.TableFieldSchema_REPEATED
		}
		if fd.Enum() != nil {
			f.Type = typeString
		} else if fd.Message() != nil {
			f.Fields = d.protoFields(fd.Message(), depth+1)
		}
		columns = append(columns, f)
	}
	return columns
}

// A printedField is a column as bq takes it.
type printedField struct {
	Name      string         `json:"name"`
	Type      string         `json:"type"`
	Mode      string         `json:"mode"`
	Precision int64          `json:"precision,omitzero,string"`
	Scale     int64          `json:"scale,omitzero,string"`
	Fields    []printedField `json:"fields,omitzero"`
}

// JSON returns derived or inferred columns as [ParseSchemaJSON] and bq read them.
func (s Schema) JSON() ([]byte, error) {
	return json.Marshal(printed(s.GetFields()), jsontext.WithIndent("  "))
}

func printed(fields []*field) (list []printedField) {
	for _, f := range fields {
		legacy := map[columnType]string{typeInt64: "INTEGER", typeFloat64: "FLOAT", typeBool: "BOOLEAN"}[f.GetType()]
		list = append(list, printedField{f.GetName(), cmp.Or(legacy, typeName(f.GetType())), f.GetMode().String(), f.GetPrecision(), f.GetScale(), printed(f.GetFields())})
	}
	return list
}
