package row

import (
	"fmt"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// A layout is how a column type travels.
type layout struct {
	field descriptorpb.FieldDescriptorProto_Type
	wire  protowire.Type
}

var layouts = map[columnType]layout{
	typeString:     {descriptorpb.FieldDescriptorProto_TYPE_STRING, protowire.BytesType},
	typeJSON:       {descriptorpb.FieldDescriptorProto_TYPE_STRING, protowire.BytesType},
	typeGeography:  {descriptorpb.FieldDescriptorProto_TYPE_STRING, protowire.BytesType},
	typeInterval:   {descriptorpb.FieldDescriptorProto_TYPE_STRING, protowire.BytesType},
	typeBytes:      {descriptorpb.FieldDescriptorProto_TYPE_BYTES, protowire.BytesType},
	typeNumeric:    {descriptorpb.FieldDescriptorProto_TYPE_BYTES, protowire.BytesType},
	typeBigNumeric: {descriptorpb.FieldDescriptorProto_TYPE_BYTES, protowire.BytesType},
	typeBool:       {descriptorpb.FieldDescriptorProto_TYPE_BOOL, protowire.VarintType},
	typeDate:       {descriptorpb.FieldDescriptorProto_TYPE_INT32, protowire.VarintType},
	typeInt64:      {descriptorpb.FieldDescriptorProto_TYPE_INT64, protowire.VarintType},
	typeTime:       {descriptorpb.FieldDescriptorProto_TYPE_INT64, protowire.VarintType},
	typeDatetime:   {descriptorpb.FieldDescriptorProto_TYPE_INT64, protowire.VarintType},
	typeTimestamp:  {descriptorpb.FieldDescriptorProto_TYPE_INT64, protowire.VarintType},
	typeFloat64:    {descriptorpb.FieldDescriptorProto_TYPE_DOUBLE, protowire.Fixed64Type},
	typeRecord:     {descriptorpb.FieldDescriptorProto_TYPE_MESSAGE, protowire.BytesType},
	typeRange:      {descriptorpb.FieldDescriptorProto_TYPE_MESSAGE, protowire.BytesType},
}

func (c *column) layout() layout {
	if c.picoseconds { // no integer holds one
		return layouts[typeString]
	}
	return layouts[c.kind]
}

// Descriptor describes the rows as a self-contained proto2 message. With cdc it
// has the two pseudocolumns; rows whose Info.CDC is set need that one, and a
// connection of their own.
//
// With a data column it leaves out the columns that are never written, so that
// BigQuery gives them their defaults.
func (t *Table) Descriptor(cdc bool) *descriptorpb.DescriptorProto {
	var columns []*column
	for _, c := range t.root.columns {
		switch {
		case c.role == roleChangeType || c.role == roleChangeSequence:
			if !cdc {
				continue
			}
		case t.mode == modeData && c.role == rolePayload && c != t.data:
			continue
		}
		columns = append(columns, c)
	}
	return describe("Row", t.root, columns)
}

func describe(name string, r *record, columns []*column) *descriptorpb.DescriptorProto {
	d := &descriptorpb.DescriptorProto{Name: &name}
	for _, c := range columns {
		f := &descriptorpb.FieldDescriptorProto{
			Name:   new(c.name),
			Number: new(int32(c.number)),
			Type:   c.layout().field.Enum(),
			Label:  descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(),
		}
		switch {
		case c.repeated:
			f.Label = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum()
		case c.required:
			f.Label = descriptorpb.FieldDescriptorProto_LABEL_REQUIRED.Enum()
		}
		if !protoreflect.Name(c.name).IsValid() {
			f.Name, f.Options = new(r.unusedName("column", c)), &descriptorpb.FieldOptions{}
			proto.SetExtension(f.Options, storagepb.E_ColumnName, c.name)
		}
		if c.fields != nil {
			f.TypeName = new(r.unusedName("Record", c))
			d.NestedType = append(d.NestedType, describe(f.GetTypeName(), c.fields, c.fields.columns))
		}
		d.Field = append(d.Field, f)
	}
	return d
}

// unusedName makes an identifier for c that no column of r has.
func (r *record) unusedName(stem string, c *column) string {
	name := fmt.Sprintf("%s_%d", stem, c.number)
	for r.find(name) != nil {
		name += "_"
	}
	return name
}
