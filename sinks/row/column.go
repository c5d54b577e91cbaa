package row

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/internal/wire"
)

type columnType = storagepb.TableFieldSchema_Type

const (
	typeString     = storagepb.TableFieldSchema_STRING
	typeInt64      = storagepb.TableFieldSchema_INT64
	typeFloat64    = storagepb.TableFieldSchema_DOUBLE
	typeRecord     = storagepb.TableFieldSchema_STRUCT
	typeBytes      = storagepb.TableFieldSchema_BYTES
	typeBool       = storagepb.TableFieldSchema_BOOL
	typeTimestamp  = storagepb.TableFieldSchema_TIMESTAMP
	typeDate       = storagepb.TableFieldSchema_DATE
	typeTime       = storagepb.TableFieldSchema_TIME
	typeDatetime   = storagepb.TableFieldSchema_DATETIME
	typeGeography  = storagepb.TableFieldSchema_GEOGRAPHY
	typeNumeric    = storagepb.TableFieldSchema_NUMERIC
	typeBigNumeric = storagepb.TableFieldSchema_BIGNUMERIC
	typeInterval   = storagepb.TableFieldSchema_INTERVAL
	typeJSON       = storagepb.TableFieldSchema_JSON
	typeRange      = storagepb.TableFieldSchema_RANGE
)

// typeName spells a type as BigQuery's console does.
func typeName(t columnType) string {
	switch t {
	case typeFloat64:
		return "FLOAT64"
	case typeRecord:
		return "RECORD"
	}
	return t.String()
}

func typeNames(types []columnType) string {
	names := make([]string, len(types))
	for i, t := range types {
		names[i] = typeName(t)
	}
	return strings.Join(names, " or ")
}

// maxRecordDepth is BigQuery's limit. Input is only followed where there is a
// column for it, so this bounds the recursion of every encoder too.
const maxRecordDepth = 15

// A role says what fills a column.
type role uint8

const (
	rolePayload role = iota
	roleMetadata
	roleChangeType
	roleChangeSequence
)

type column struct {
	name, path string
	kind       columnType
	role       role
	id         int              // unique in the table
	number     protowire.Number // position in its record, from 1
	tag        uint64

	repeated, required, hasDefault bool
	maxLength, precision, scale    int  // zero without a limit
	picoseconds                    bool // a TIMESTAMP with twelve fraction digits
	rounding                       rounding

	fields *record // of a RECORD or RANGE
}

// A record is the columns of the table, of a RECORD or of a RANGE.
type record struct {
	prefix   string // of its columns' paths
	columns  []*column
	byName   map[string]*column // by the name as spelt and in lower case
	required int                // how many REQUIRED columns the payload must fill
}

// find returns the column with this name in any letter case, or nil.
func (r *record) find(name string) *column {
	if c := r.byName[name]; c != nil {
		return c
	}
	var buf [128]byte
	return r.byName[string(appendFolded(buf[:0], name))]
}

func appendFolded(dst []byte, name string) []byte {
	for _, r := range name {
		dst = utf8.AppendRune(dst, unicode.ToLower(r))
	}
	return dst
}

// A compiler turns a table schema into records.
type compiler struct {
	Mismatch
	columns  int
	halfEven []string
	file     bool
}

func (b *compiler) record(prefix string, fields []*storagepb.TableFieldSchema, depth int) *record {
	r := &record{prefix: prefix, byName: make(map[string]*column, len(fields))}
	for _, f := range fields {
		b.add(r, f, depth)
	}
	return r
}

func (b *compiler) add(r *record, f *storagepb.TableFieldSchema, depth int) *column {
	c := &column{
		name:       f.GetName(),
		path:       r.prefix + f.GetName(),
		kind:       f.GetType(),
		id:         b.columns,
		number:     protowire.Number(len(r.columns) + 1),
		repeated:   f.GetMode() == storagepb.TableFieldSchema_REPEATED,
		required:   f.GetMode() == storagepb.TableFieldSchema_REQUIRED,
		hasDefault: f.GetDefaultValueExpression() != "",
		maxLength:  int(f.GetMaxLength()),
		precision:  int(f.GetPrecision()),
		scale:      int(f.GetScale()),

		picoseconds: f.GetType() == typeTimestamp && f.GetTimestampPrecision().GetValue() == 12,
	}
	if slices.Contains(b.halfEven, c.path) {
		c.rounding = halfEven
	}
	b.columns++
	if r.find(c.name) != nil {
		b.addf("column %q occurs twice; letter case does not tell columns apart", c.path)
	}
	r.columns = append(r.columns, c)
	r.byName[c.name], r.byName[string(appendFolded(nil, c.name))] = c, c
	if c.required {
		r.required++
	}

	_, known := layouts[c.kind]
	c.tag = protowire.EncodeTag(c.number, c.layout().wire)
	switch {
	case c.name == "":
		b.addf("column %d under %q has no name", c.number, r.prefix)
	case !known:
		b.addf("column %q has the unsupported type %s", c.path, c.kind)
	case c.kind == typeRecord && depth == maxRecordDepth:
		b.addf("column %q is nested in more than %d RECORDs", c.path, maxRecordDepth)
	case c.kind == typeRecord:
		c.fields = b.record(c.path+".", f.GetFields(), depth+1)
	case c.kind == typeRange:
		element := f.GetRangeElementType().GetType()
		if element != typeDate && element != typeDatetime && element != typeTimestamp {
			b.addf("column %q must be a RANGE of DATE, DATETIME or TIMESTAMP", c.path)
			break
		}
		c.fields = b.record(c.path+".", []*storagepb.TableFieldSchema{{Name: "start", Type: element}, {Name: "end", Type: element}}, depth)
	case c.kind == typeNumeric || c.kind == typeBigNumeric:
		whole, scale := decimalDigits(c.kind)
		if b.file && c.precision == 0 && c.kind == typeBigNumeric { // a part of BigQuery's range has a 77th digit
			c.precision, c.scale = 76, scale
		}
		if c.scale < 0 || c.scale > scale || c.precision < c.scale || c.precision-c.scale > whole {
			b.addf("column %q cannot have precision %d and scale %d", c.path, c.precision, c.scale)
		}
	}
	return c
}

func (c *column) appendVarint(dst []byte, n int64) []byte {
	return protowire.AppendVarint(protowire.AppendVarint(dst, c.tag), uint64(n))
}

func (c *column) appendBytes(dst, b []byte) []byte { return wire.AppendField(dst, c.number, b) }

// closeNested fills in the length of a nested message, making room if that
// takes more than the one byte that open left.
func closeNested(dst []byte, start int) []byte {
	size := len(dst) - start
	if extra := protowire.SizeVarint(uint64(size)) - 1; extra > 0 {
		dst = append(dst, make([]byte, extra)...)
		copy(dst[start+extra:], dst[start:])
	}
	protowire.AppendVarint(dst[:start-1], uint64(size))
	return dst
}
