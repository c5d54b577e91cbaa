package bigquerytest

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A Row maps column names to values; NULL and empty arrays are absent. A value
// is a bool, int64, float64, []byte, json.RawMessage (JSON), Row (RECORD and
// RANGE), []any (REPEATED) or string. Decimals and times are strings such as
// "1.5", "2030-01-02", "03:04:05.5", "2030-01-02T03:04:05" and "2030-01-02T03:04:05Z".
type Row map[string]any

// String returns the row as JSON with sorted keys.
func (r Row) String() string {
	text, err := json.Marshal(r)
	if err != nil { // NaN or an infinity
		return fmt.Sprint(map[string]any(r))
	}
	return string(text)
}

const (
	timeLayout     = "15:04:05.999999"
	datetimeLayout = time.DateOnly + "T" + timeLayout
)

var (
	errRange          = errors.New("the value is out of range")
	picosecondPattern = regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,12})?Z$`)
	intervalPattern   = regexp.MustCompile(`^[+-]?\d+-\d+ [+-]?\d+ [+-]?\d+:\d+:\d+(\.\d{1,6})?$`)
)

func decodeRecord(layout []binding, m protoreflect.Message) (Row, error) {
	if len(m.GetUnknown()) > 0 {
		return nil, errors.New("the row has a field that its descriptor lacks")
	}
	row := Row{}
	for _, b := range layout {
		var err error
		switch {
		case m.Has(b.field) && b.field.IsList():
			row[b.column.Name], err = b.decodeList(m.Get(b.field).List())
		case m.Has(b.field):
			row[b.column.Name], err = b.decode(m.Get(b.field))
		case b.column.Mode == storagepb.TableFieldSchema_REQUIRED:
			err = errors.New("a required value is missing")
		}
		if err != nil {
			return nil, fmt.Errorf("field %s: %w", b.column.Name, err)
		}
	}
	return row, nil
}

func (b binding) decodeList(list protoreflect.List) (values []any, err error) {
	values = make([]any, list.Len())
	for i := range values {
		if values[i], err = b.decode(list.Get(i)); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (b binding) decode(v protoreflect.Value) (any, error) {
	if kind := b.column.Type; kind == storagepb.TableFieldSchema_NUMERIC || kind == storagepb.TableFieldSchema_BIGNUMERIC {
		return decodeDecimal(b.column, v, b.halfEven)
	}
	switch value := v.Interface().(type) {
	case protoreflect.Message:
		return decodeRecord(b.nested, value)
	case bool:
		return value, nil
	case float32, float64:
		return v.Float(), nil
	case int32, int64:
		return decodeInteger(b.column, v.Int())
	case uint32, uint64:
		return decodeInteger(b.column, int64(v.Uint()))
	case []byte:
		return decodeText(b.column, string(value))
	default:
		return decodeText(b.column, v.String())
	}
}

func decodeInteger(c *Column, n int64) (any, error) {
	switch c.Type {
	case storagepb.TableFieldSchema_BOOL:
		return n != 0, nil
	case storagepb.TableFieldSchema_DATE:
		if n < -719162 || n > 2932896 {
			return nil, errRange
		}
		return time.Unix(n*86400, 0).UTC().Format(time.DateOnly), nil
	case storagepb.TableFieldSchema_TIMESTAMP:
		if n < -62135596800000000 || n > 253402300799999999 {
			return nil, errRange
		}
		return time.UnixMicro(n).UTC().Format(time.RFC3339Nano), nil
	case storagepb.TableFieldSchema_TIME:
		if n < 0 || n>>37 != 0 {
			return nil, errRange
		}
		return unpack(n|(1<<26|1<<22|1<<17)<<20, timeLayout)
	case storagepb.TableFieldSchema_DATETIME:
		return unpack(n, datetimeLayout)
	}
	return n, nil
}

// unpack reads the bit fields of a civil time. Parsing their text checks each one's range.
func unpack(n int64, layout string) (any, error) {
	micros, s := n&(1<<20-1), n>>20
	t, err := time.Parse(datetimeLayout, fmt.Sprintf("%04d-%02d-%02dT%02d:%02d:%02d.%06d", s>>26, s>>22&15, s>>17&31, s>>12&31, s>>6&63, s&63, micros))
	if err != nil || micros > 999999 || t.Year() < 1 {
		return nil, errRange
	}
	return t.Format(layout), nil
}

func decodeText(c *Column, text string) (any, error) {
	if c.Type == storagepb.TableFieldSchema_BYTES {
		if c.MaxLength > 0 && int64(len(text)) > c.MaxLength {
			return nil, errors.New("the value is too long")
		}
		return []byte(text), nil
	}
	if !utf8.ValidString(text) {
		return nil, errors.New("the value is not UTF-8")
	}
	switch c.Type {
	case storagepb.TableFieldSchema_STRING:
		if c.MaxLength > 0 && int64(utf8.RuneCountInString(text)) > c.MaxLength {
			return nil, errors.New("the value is too long")
		}
	case storagepb.TableFieldSchema_JSON:
		if !json.Valid([]byte(text)) {
			return nil, errors.New("the value is not JSON")
		}
		return json.RawMessage(text), nil
	case storagepb.TableFieldSchema_INTERVAL:
		if !intervalPattern.MatchString(text) {
			return nil, errors.New("the value is not an interval")
		}
	case storagepb.TableFieldSchema_TIMESTAMP:
		if !picosecondPattern.MatchString(text) {
			return nil, errors.New("the value is not an ISO 8601 timestamp of up to 12 fraction digits")
		}
	case storagepb.TableFieldSchema_DATE:
		return reformat(text, time.DateOnly, "2006-1-2")
	case storagepb.TableFieldSchema_TIME:
		return reformat("0001 "+text, timeLayout, "2006 15:4:5")
	case storagepb.TableFieldSchema_DATETIME:
		return reformat(strings.ToUpper(text), datetimeLayout, "2006-1-2T15:4:5", "2006-1-2 15:4:5", "2006-1-2")
	}
	return text, nil
}

func reformat(text, to string, from ...string) (any, error) {
	for _, layout := range from {
		if t, err := time.Parse(layout, text); err == nil && t.Year() >= 1 && t.Nanosecond()%1000 == 0 {
			return t.Format(to), nil
		}
	}
	return nil, errors.New("the value is not a date or time")
}

func decodeDecimal(c *Column, v protoreflect.Value, halfEven bool) (any, error) {
	scale, limit := int64(9), pow10(38)
	if c.Type == storagepb.TableFieldSchema_BIGNUMERIC {
		scale, limit = 38, new(big.Int).Lsh(big.NewInt(1), 255)
	}
	value := new(big.Rat)
	if packed, ok := v.Interface().([]byte); ok {
		if len(packed) == 0 || len(packed) > (limit.BitLen()+7)/8 {
			return nil, errRange
		}
		packed = slices.Clone(packed)
		slices.Reverse(packed)
		units := new(big.Int).SetBytes(packed)
		if packed[0] >= 0x80 {
			units.Sub(units, new(big.Int).Lsh(big.NewInt(1), uint(8*len(packed))))
		}
		value.SetFrac(units, pow10(scale))
	} else if _, ok := value.SetString(v.String()); !ok {
		return nil, errors.New("the value is not a decimal")
	}

	bound := new(big.Rat).SetFrac(limit, pow10(scale))
	reachesMinimum := c.Type == storagepb.TableFieldSchema_BIGNUMERIC && c.Precision == 0
	if c.Precision > 0 {
		scale, bound = c.Scale, bound.SetInt(pow10(c.Precision-c.Scale))
	}
	text := value.FloatString(int(scale)) // rounds half away from zero
	if units := new(big.Rat).Mul(value, new(big.Rat).SetInt(pow10(scale))); halfEven && units.Denom().Cmp(big.NewInt(2)) == 0 && text[len(text)-1]%2 == 1 {
		text = value.SetFrac(new(big.Int).Quo(units.Num(), units.Denom()), pow10(scale)).FloatString(int(scale))
	}
	value.SetString(text)
	if over := new(big.Rat).Abs(value).Cmp(bound); over > 0 || over == 0 && (value.Sign() > 0 || !reachesMinimum) {
		return nil, errRange
	}
	if scale > 0 {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return text, nil
}

func pow10(n int64) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(n), nil) }
