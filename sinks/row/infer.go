package row

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
)

// An Inferrer finds the columns that take every one of some JSON objects. The zero value is ready.
type Inferrer struct {
	root    place
	columns int
	line    int
	json    jsontext.Decoder
	encoder Encoder // for its parser of times
}

// A place is one key of the samples, and what they have held there.
type place struct {
	name, path string
	// kind and array are unset until a value other than null comes. Line is where the first did.
	kind     columnType
	array    bool
	line     int
	kindLine int
	// opaque is set by what only a JSON column can hold.
	opaque bool
	// precise is set by a number that a FLOAT would change, and wide by one that only a FLOAT holds.
	precise, wide bool

	fields []*place
	byName map[string]*place // in lower case
}

// maxNameLength stays out of columnName, where a count would take megabytes to compile.
const maxNameLength = 300

// columnName is what BigQuery allows, flexible names included.
var columnName = regexp.MustCompile(`^[\pL\pN\pM\p{Pc}\p{Pd}&%=+:'<>#| ]+$`)

// Add takes the sample on a line. After an error the Inferrer is of no more use.
func (in *Inferrer) Add(line int, sample []byte) error {
	in.line, sample = line, bytes.TrimPrefix(sample, byteOrderMark)
	if err := in.encoder.json.validate(sample, maxJSONDepth); err != nil {
		return fmt.Errorf("line %d is %w", line, err)
	}
	in.json.Reset(bytes.NewBuffer(sample), jsontext.AllowDuplicateNames(true))
	if in.json.PeekKind() != '{' {
		return fmt.Errorf("line %d must be a JSON object", line)
	}
	return in.value(&in.root, false, 0)
}

// value merges the next value, which may be an element of an array, into s.
func (in *Inferrer) value(s *place, element bool, depth int) error {
	next := in.json.PeekKind()
	if element && (next == 'n' || next == '[') || next == '{' && depth > maxRecordDepth {
		s.opaque = true
	}
	// A JSON column takes anything but a string, whose text it would parse.
	if next == 'n' || s.opaque && (element || next != '"') {
		return in.json.SkipValue()
	}
	if !element {
		if s.line > 0 && s.array != (next == '[') {
			forms := map[bool]string{true: "an array", false: "a single value"}
			return in.conflict(s, s.line, forms[s.array], forms[!s.array])
		}
		s.array, s.line = next == '[', cmp.Or(s.line, in.line)
	}
	token, err := in.json.ReadToken()
	if err != nil {
		return err
	}
	if next == '[' {
		return in.elements(s, depth)
	}
	if err := in.merge(s, token); err != nil || next != '{' {
		return err
	}
	return in.members(s, depth)
}

func (in *Inferrer) elements(s *place, depth int) error {
	for in.json.PeekKind() != ']' {
		if err := in.value(s, true, depth); err != nil {
			return err
		}
	}
	_, err := in.json.ReadToken()
	return err
}

func (in *Inferrer) members(s *place, depth int) error {
	seen := map[*place]bool{}
	for in.json.PeekKind() != '}' {
		token, err := in.json.ReadToken()
		if err != nil {
			return err
		}
		name := token.String()
		member := s.byName[strings.ToLower(name)]
		if member == nil {
			in.columns++
			if in.columns > maxColumns {
				return fmt.Errorf("line %d takes the samples past %d columns; keys that are data, such as IDs, belong in an array", in.line, maxColumns)
			}
			member = s.addField(name)
		}
		badName := member.line == 0 && (!columnName.MatchString(name) || utf8.RuneCountInString(name) > maxNameLength)
		switch {
		case s != &in.root:
			s.opaque = s.opaque || seen[member] || badName
		case seen[member]:
			return fmt.Errorf("line %d has the key %s twice, as columns ignore letter case; rename one", in.line, quote(name))
		case badName:
			return fmt.Errorf("line %d has the key %s, which BigQuery allows no column as its name; rename it", in.line, quote(name))
		}
		seen[member] = true
		if err := in.value(member, false, depth+1); err != nil {
			return err
		}
	}
	_, err := in.json.ReadToken()
	return err
}

func (s *place) addField(name string) *place {
	member := &place{name: name, path: strings.TrimPrefix(s.path+"."+name, ".")}
	if s.byName == nil {
		s.byName = map[string]*place{}
	}
	s.byName[strings.ToLower(name)], s.fields = member, append(s.fields, member)
	return member
}

var (
	timestampText = regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:?\d\d)$`)
	dateText      = regexp.MustCompile(`^\d{4}-\d\d-\d\d$`)
	// families says which kinds one column can merge.
	families = map[columnType]string{
		typeBool: "a boolean", typeRecord: "an object",
		typeString: "a string", typeTimestamp: "a string", typeDate: "a string",
		typeInt64: "a number", typeFloat64: "a number", typeBigNumeric: "a number",
	}
)

// kindOf returns the narrowest column for a token.
func (in *Inferrer) kindOf(token jsontext.Token) columnType {
	switch token.Kind() {
	case '{':
		return typeRecord
	case '"':
		for kind, form := range map[columnType]*regexp.Regexp{typeTimestamp: timestampText, typeDate: dateText} {
			if text := token.String(); form.MatchString(text) {
				if _, _, err := in.encoder.parseTemporal(kind, []byte(text)); err == nil {
					return kind
				}
			}
		}
		return typeString
	case '0':
		text := token.String()
		if _, err := strconv.ParseInt(text, 10, 64); err == nil {
			return typeInt64
		} else if errors.Is(err, strconv.ErrRange) && len(text) <= 38 && !strings.ContainsAny(text, ".eE") {
			return typeBigNumeric
		}
		return typeFloat64
	default:
		return typeBool
	}
}

func (in *Inferrer) merge(s *place, token jsontext.Token) error {
	kind := in.kindOf(token)
	if kind == typeFloat64 {
		if _, err := strconv.ParseFloat(token.String(), 64); err != nil {
			return fmt.Errorf("line %d: %q is too large a number for any column", in.line, s.path)
		}
	}
	if token.Kind() == '0' {
		s.noteNumber(token.String())
	}
	switch {
	case s.kindLine == 0:
		s.kind, s.kindLine = kind, in.line
	case families[s.kind] != families[kind]:
		return in.conflict(s, s.kindLine, families[s.kind], families[kind])
	case s.kind == kind:
	case families[kind] == families[typeString]:
		s.kind = typeString
	case s.kind == typeFloat64 || kind == typeFloat64:
		s.kind = typeFloat64
	default:
		s.kind = typeBigNumeric
	}
	return nil
}

func (s *place) noteNumber(text string) {
	const floatDigits, decimalDigits = 17, 38 // the most that programs print of a float; on either side of a BIGNUMERIC's point
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	if strings.ContainsAny(text, "eE") || max(len(whole), len(fraction)) > decimalDigits {
		s.wide = true
		return
	}
	nearest, _ := strconv.ParseFloat(whole, 64)
	s.precise = s.precise || len(strings.Trim(whole+fraction, "0")) > floatDigits || strconv.FormatFloat(nearest, 'f', 0, 64) != whole
}

func (in *Inferrer) conflict(s *place, line int, there, here string) error {
	return fmt.Errorf("%q is %s on line %d, but %s on line %d; no column takes both, so mend or leave out one of them", s.path, there, line, here, in.line)
}

// Schema returns the columns for the samples so far.
func (in *Inferrer) Schema() (Schema, error) {
	fields := slices.DeleteFunc(in.root.columns(), func(f *field) bool {
		return strings.EqualFold(f.GetName(), "_CHANGE_TYPE") || strings.EqualFold(f.GetName(), "_CHANGE_SEQUENCE_NUMBER")
	})
	if len(fields) == 0 {
		return Schema{}, errors.New("the samples have no keys")
	}
	return schemaOf(fields), nil
}

func (s *place) columns() (fields []*field) {
	for _, member := range s.fields {
		f := newField(member.name, cmp.Or(member.kind, typeString))
		if f.Type == typeFloat64 && member.precise && !member.wide {
			f.Type = typeBigNumeric
		}
		switch {
		case member.opaque || f.Type == typeRecord && len(member.fields) == 0:
			f.Type = typeJSON
		case member.array:
			f.Mode, f.Fields = storagepb.TableFieldSchema_REPEATED, member.columns()
		default:
			f.Fields = member.columns()
		}
		fields = append(fields, f)
	}
	return fields
}
