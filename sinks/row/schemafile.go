package row

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
)

// typeAliases are the names that differ from the Storage API's.
var typeAliases = map[string]columnType{
	"INTEGER": typeInt64, "INT": typeInt64, "SMALLINT": typeInt64, "BIGINT": typeInt64, "TINYINT": typeInt64, "BYTEINT": typeInt64,
	"FLOAT": typeFloat64, "FLOAT64": typeFloat64,
	"BOOLEAN":    typeBool,
	"RECORD":     typeRecord,
	"DECIMAL":    typeNumeric,
	"BIGDECIMAL": typeBigNumeric,
}

// A schemaField is a column as bq prints it. Its numbers may be quoted.
type schemaField struct {
	Name, Type, Mode, Description string
	DefaultValueExpression        string
	MaxLength, Precision, Scale   json.Number
	RangeElementType              struct{ Type string }
	Fields                        []schemaField
}

// ParseSchemaJSON reads the array of columns that `bq show --schema` prints.
func ParseSchemaJSON(data []byte) (*storagepb.TableSchema, error) {
	var fields []schemaField
	if err := json.Unmarshal(bytes.TrimPrefix(data, byteOrderMark), &fields); err != nil {
		return nil, fmt.Errorf("want a JSON array of columns, as `bq show --schema` prints: %w", err)
	}
	if len(fields) == 0 {
		return nil, errors.New("the table schema has no columns")
	}
	var m Mismatch
	ts := &storagepb.TableSchema{Fields: convertFields("", fields, &m)}
	if m.err() != nil {
		return nil, errors.New(strings.Join(m.Problems, "; "))
	}
	return ts, nil
}

func convertFields(prefix string, fields []schemaField, m *Mismatch) []*storagepb.TableFieldSchema {
	var converted []*storagepb.TableFieldSchema
	for i, f := range fields {
		path := prefix + f.Name
		typeOf := func(what, name string) columnType {
			upper := strings.ToUpper(name)
			t := cmp.Or(typeAliases[upper], columnType(storagepb.TableFieldSchema_Type_value[upper]))
			if t == storagepb.TableFieldSchema_TYPE_UNSPECIFIED {
				m.addf("column %q has the unknown %s %q", path, what, name)
			}
			return t
		}
		count := func(what string, text json.Number) int64 {
			n, err := cmp.Or(text, "0").Int64()
			if err != nil || n < 0 {
				m.addf("column %q has %s %s, which must be a whole number from 0", path, what, text)
			}
			return n
		}
		c := &storagepb.TableFieldSchema{
			Name:                   f.Name,
			Type:                   typeOf("type", f.Type),
			Mode:                   storagepb.TableFieldSchema_Mode(storagepb.TableFieldSchema_Mode_value[strings.ToUpper(cmp.Or(f.Mode, "NULLABLE"))]),
			Description:            f.Description,
			DefaultValueExpression: f.DefaultValueExpression,
			MaxLength:              count("maxLength", f.MaxLength),
			Precision:              count("precision", f.Precision),
			Scale:                  count("scale", f.Scale),
			Fields:                 convertFields(path+".", f.Fields, m),
		}
		if f.Name == "" {
			m.addf("column %s%d has no name", prefix, i+1)
		}
		if c.Mode == storagepb.TableFieldSchema_MODE_UNSPECIFIED {
			m.addf("column %q has mode %q, which must be NULLABLE, REQUIRED or REPEATED", path, f.Mode)
		}
		if (c.Type == typeRecord) != (len(c.Fields) > 0) {
			m.addf("column %q must have fields if, and only if, it is a RECORD", path)
		}
		if c.Type == typeRange {
			c.RangeElementType = &storagepb.TableFieldSchema_FieldElementType{Type: typeOf("rangeElementType", f.RangeElementType.Type)}
		}
		converted = append(converted, c)
	}
	return converted
}
