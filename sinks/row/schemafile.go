package row

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"github.com/agnivade/levenshtein"
	"google.golang.org/protobuf/types/known/wrapperspb"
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
	RoundingMode                  string
	MaxLength, Precision, Scale   json.Number
	TimestampPrecision            json.Number
	RangeElementType              struct{ Type string }
	Fields                        []schemaField
}

// ParseSchemaJSON reads what bq prints of a table: its array of columns, its
// schema with that array under "fields", or the whole table with its "schema".
func ParseSchemaJSON(data []byte) (Schema, error) {
	if err := checkKeys(data); err != nil {
		return Schema{}, err
	}
	data = bytes.TrimSpace(data)
	var table struct {
		Fields []schemaField
		Schema struct{ Fields []schemaField }
	}
	var err error
	if bytes.HasPrefix(data, []byte("{")) {
		err = json.Unmarshal(data, &table)
	} else {
		err = json.Unmarshal(data, &table.Fields)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("the %s that ends at byte %d does not belong there", wrong.Value, wrong.Offset)
	}
	if err != nil {
		return Schema{}, fmt.Errorf("want the columns in JSON, as `bq show --schema` prints them: %w", err)
	}
	var r schemaReader
	columns := r.convert("", append(table.Fields, table.Schema.Fields...))
	if len(columns) == 0 {
		r.addf("the table schema has no columns")
	}
	if r.err() != nil {
		return Schema{}, errors.New(strings.Join(r.Problems, "; "))
	}
	return Schema{&storagepb.TableSchema{Fields: columns}, r.halfEven}, nil
}

var (
	columnKeys = []string{"name", "type", "mode", "fields", "maxLength", "precision", "scale", "roundingMode", "timestampPrecision", "defaultValueExpression", "rangeElementType"}
	// inColumn matches the JSON pointer of a column's key.
	inColumn = regexp.MustCompile(`^(/schema)?(/fields)?(/\d+/fields)*/\d+/[^/]+$`)
)

// checkKeys finds bad syntax, and a misspelt key. One unlike any that Sidepost reads passes, since bq prints many.
func checkKeys(data []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), allowDuplicates)
	lineAt := func(offset int64) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	for {
		token, err := decoder.ReadToken()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return fmt.Errorf("want the columns in JSON, as `bq show --schema` prints them: line %d: %w", lineAt(syntax.ByteOffset), syntax.Err)
		} else if err != nil {
			return nil //nolint:nilerr // it is the end
		}
		kind, tokens := decoder.StackIndex(decoder.StackDepth())
		if kind != '{' || tokens%2 == 0 || token.Kind() != '"' || decoder.StackDepth() > 3*maxRecordDepth {
			continue
		}
		key := token.String()
		meant := slices.MinFunc(columnKeys, func(a, b string) int { return distance(key, a) - distance(key, b) })
		if d := distance(key, meant); d > 0 && d <= 2 && inColumn.MatchString(string(decoder.StackPointer())) {
			return fmt.Errorf("line %d: a column has no key %q; write %q", lineAt(decoder.InputOffset()), key, meant)
		}
	}
}

func distance(key, known string) int {
	return levenshtein.ComputeDistance(strings.ToLower(shorten(key)), strings.ToLower(known))
}

// A schemaReader gathers what a file says beside the columns, and its faults.
type schemaReader struct {
	Mismatch
	halfEven []string
}

func (r *schemaReader) convert(prefix string, fields []schemaField) []*storagepb.TableFieldSchema {
	var converted []*storagepb.TableFieldSchema
	for i, f := range fields {
		path := prefix + f.Name
		typeOf := func(what, name string) columnType {
			upper := strings.ToUpper(name)
			t := cmp.Or(typeAliases[upper], columnType(storagepb.TableFieldSchema_Type_value[upper]))
			if t == storagepb.TableFieldSchema_TYPE_UNSPECIFIED {
				r.addf("column %q has the unknown %s %q", path, what, name)
			}
			return t
		}
		count := func(what string, text json.Number) int64 {
			n, err := cmp.Or(text, "0").Int64()
			if err != nil || n < 0 {
				r.addf("column %q has %s %s, which must be a whole number from 0", path, what, text)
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
			Fields:                 r.convert(path+".", f.Fields),
		}
		if f.Name == "" {
			r.addf("column %s%d has no name", prefix, i+1)
		}
		if c.Mode == storagepb.TableFieldSchema_MODE_UNSPECIFIED {
			r.addf("column %q has mode %q, which must be NULLABLE, REQUIRED or REPEATED", path, f.Mode)
		}
		if (c.Type == typeRecord) != (len(c.Fields) > 0) {
			r.addf("column %q must have fields if, and only if, it is a RECORD", path)
		}
		switch digits := count("timestampPrecision", f.TimestampPrecision); {
		case digits == 12 && c.Type == typeTimestamp:
			c.TimestampPrecision = wrapperspb.Int64(digits)
		case digits != 0 && digits != 6:
			r.addf("column %q has timestampPrecision %d, which must be 6, or 12 for a TIMESTAMP", path, digits)
		}
		switch strings.ToUpper(f.RoundingMode) {
		case "", "ROUNDING_MODE_UNSPECIFIED", "ROUND_HALF_AWAY_FROM_ZERO":
		case "ROUND_HALF_EVEN":
			r.halfEven = append(r.halfEven, path)
		default:
			r.addf("column %q has roundingMode %q, which must be ROUND_HALF_AWAY_FROM_ZERO or ROUND_HALF_EVEN", path, f.RoundingMode)
		}
		if c.Type == typeRange {
			c.RangeElementType = &storagepb.TableFieldSchema_FieldElementType{Type: typeOf("rangeElementType", f.RangeElementType.Type)}
		}
		converted = append(converted, c)
	}
	return converted
}
