package bigquerytest

import (
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A Column is one field of a table's schema.
type Column = storagepb.TableFieldSchema

// Columns reads a list such as "n INT64 REQUIRED, tags STRING REPEATED, t DATE",
// with types named as in the Storage API. It panics on anything else.
func Columns(list string) []*Column {
	var columns []*Column
	for text := range strings.SplitSeq(list, ",") {
		words := append(strings.Fields(text), "NULLABLE")
		kind, mode := storagepb.TableFieldSchema_Type_value[words[1]], storagepb.TableFieldSchema_Mode_value[words[2]]
		if kind == 0 || mode == 0 {
			panic(fmt.Sprintf("bigquerytest: bad column %q", text))
		}
		columns = append(columns, &Column{Name: words[0], Type: storagepb.TableFieldSchema_Type(kind), Mode: storagepb.TableFieldSchema_Mode(mode)})
	}
	return columns
}

// accepted lists the protobuf types that BigQuery takes for each column type.
// It leaves out enums and well-known messages, so it errs on the strict side.
var accepted = map[storagepb.TableFieldSchema_Type]string{
	storagepb.TableFieldSchema_BOOL:       "bool int32 int64 uint32 uint64",
	storagepb.TableFieldSchema_BYTES:      "bytes string",
	storagepb.TableFieldSchema_STRING:     "string",
	storagepb.TableFieldSchema_JSON:       "string",
	storagepb.TableFieldSchema_GEOGRAPHY:  "string",
	storagepb.TableFieldSchema_INT64:      "int64 int32 uint32",
	storagepb.TableFieldSchema_DOUBLE:     "double float",
	storagepb.TableFieldSchema_NUMERIC:    "bytes string int32 int64 uint32 uint64 double float",
	storagepb.TableFieldSchema_BIGNUMERIC: "bytes string int32 int64 uint32 uint64 double float",
	storagepb.TableFieldSchema_DATE:       "int32 int64 string",
	storagepb.TableFieldSchema_TIME:       "int64 string",
	storagepb.TableFieldSchema_DATETIME:   "int64 string",
	storagepb.TableFieldSchema_TIMESTAMP:  "int64 int32 uint32",
	storagepb.TableFieldSchema_INTERVAL:   "string",
	storagepb.TableFieldSchema_RANGE:      "message",
	storagepb.TableFieldSchema_STRUCT:     "message",
}

// A binding pairs a descriptor's field with its column.
type binding struct {
	field    protoreflect.FieldDescriptor
	column   *Column
	nested   []binding
	halfEven bool
}

// bind checks a descriptor against a table's or a record's columns.
func (t *table) bind(descriptor protoreflect.MessageDescriptor, columns []*Column) ([]binding, error) {
	var layout []binding
	unbound := slices.Clone(columns)
	for i := range descriptor.Fields().Len() {
		field := descriptor.Fields().Get(i)
		name := string(field.Name())
		if flexible, _ := proto.GetExtension(field.Options(), storagepb.E_ColumnName).(string); flexible != "" {
			name = flexible
		}
		at := slices.IndexFunc(unbound, func(c *Column) bool { return strings.EqualFold(c.Name, name) })
		if at < 0 {
			return nil, ExtraFieldsError(name)
		}
		b := binding{field: field, column: unbound[at], halfEven: slices.Contains(t.halfEven, unbound[at].Name)}
		unbound = slices.Delete(unbound, at, at+1)
		kinds := accepted[b.column.Type]
		if b.column.GetTimestampPrecision().GetValue() == 12 {
			kinds += " string"
		}
		if !slices.Contains(strings.Fields(kinds), field.Kind().String()) ||
			field.IsList() != (b.column.Mode == storagepb.TableFieldSchema_REPEATED) {
			return nil, status.Errorf(codes.InvalidArgument, "The proto field mismatched with BigQuery field at %s: %s %s for %s %s",
				name, field.Cardinality(), field.Kind(), b.column.Mode, b.column.Type)
		}
		if field.Message() != nil {
			inner := b.column.Fields
			if b.column.Type == storagepb.TableFieldSchema_RANGE {
				element := b.column.GetRangeElementType().GetType()
				inner = []*Column{{Name: "start", Type: element}, {Name: "end", Type: element}}
			}
			var err error
			if b.nested, err = t.bind(field.Message(), inner); err != nil {
				return nil, err
			}
		}
		layout = append(layout, b)
	}
	for _, c := range unbound {
		if c.Mode == storagepb.TableFieldSchema_REQUIRED && c.DefaultValueExpression == "" {
			return nil, status.Errorf(codes.InvalidArgument, "The required field %s is missing from the proto message", c.Name)
		}
	}
	return layout, nil
}
