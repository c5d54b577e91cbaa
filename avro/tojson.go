package avro

import (
	"encoding/json/jsontext"
	"errors"
	"math"
	"strconv"
)

// maxJSONBytes bounds a rendering, in which every item repeats its field names.
const maxJSONBytes = 64 << 20

var errLongJSON = errors.New("the value takes more than 64 MiB as JSON")

// AppendJSON appends a binary datum in Avro's JSON encoding, on one line. It is
// the reverse of AppendBinary. After an error it returns dst as it was.
func (s *Schema) AppendJSON(dst, datum []byte) ([]byte, error) {
	if err := s.Check(datum); err != nil {
		return dst, err
	}
	p := printer{Reader: NewReader(datum), out: dst, limit: len(dst) + maxJSONBytes}
	p.value(s.Root)
	if p.err != nil {
		return dst, p.err
	}
	return p.out, nil
}

// A printer reads a checked datum.
type printer struct {
	Reader
	out   []byte
	limit int
}

func (p *printer) value(t *Type) {
	if len(p.out) > p.limit {
		p.fail(errLongJSON)
		return
	}
	switch t.Kind {
	case Null:
		p.out = append(p.out, "null"...)
	case Boolean:
		p.out = strconv.AppendBool(p.out, p.Bool())
	case Int, Long:
		p.out = strconv.AppendInt(p.out, p.Long(), 10)
	case Float:
		p.float(float64(p.Float()), 32)
	case Double:
		p.float(p.Double(), 64)
	case Bytes:
		p.octets(p.Bytes())
	case Fixed:
		p.octets(p.Fixed(t.Size))
	case String:
		p.out = appendString(p.out, p.Bytes())
	case Enum:
		p.out = appendString(p.out, t.Symbols[p.Index(len(t.Symbols))])
	case Union:
		p.branch(t.Branches[p.Index(len(t.Branches))])
	case Record:
		p.out = append(p.out, '{')
		for i := 0; i < len(t.Fields) && p.err == nil; i++ {
			p.member(t.Fields[i].Name, t.Fields[i].Type)
		}
		p.end('}')
	case Array:
		p.out = append(p.out, '[')
		p.items(func() {
			p.value(t.Elem)
			p.out = append(p.out, ',')
		})
		p.end(']')
	case Map:
		p.out = append(p.out, '{')
		p.items(func() { p.member(string(p.Bytes()), t.Elem) })
		p.end('}')
	}
}

func (p *printer) branch(t *Type) {
	if t.Kind == Null {
		p.value(t)
		return
	}
	p.out = append(p.out, '{')
	p.member(t.String(), t)
	p.end('}')
}

func (p *printer) items(item func()) {
	for n := p.Block(); n > 0; n = p.Block() {
		for ; n > 0 && p.err == nil; n-- {
			item()
		}
	}
}

func (p *printer) member(name string, t *Type) {
	p.out = append(appendString(p.out, name), ':')
	p.value(t)
	p.out = append(p.out, ',')
}

// end closes an object or array, in place of the comma after its last part.
func (p *printer) end(delimiter byte) {
	if last := len(p.out) - 1; p.out[last] == ',' {
		p.out = p.out[:last]
	}
	p.out = append(p.out, delimiter)
}

func (p *printer) float(v float64, bits int) {
	switch {
	case math.IsNaN(v):
		p.out = append(p.out, `"NaN"`...)
	case math.IsInf(v, 1):
		p.out = append(p.out, `"Infinity"`...)
	case math.IsInf(v, -1):
		p.out = append(p.out, `"-Infinity"`...)
	default:
		p.out = jsontext.AppendFloat(p.out, v, bits)
	}
}

func (p *printer) octets(b []byte) {
	const hex = "0123456789abcdef"
	p.out = append(p.out, '"')
	for _, c := range b {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			p.out = append(p.out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		} else {
			p.out = append(p.out, c)
		}
	}
	p.out = append(p.out, '"')
}

// appendString takes valid UTF-8, which cannot fail to be quoted.
func appendString[T string | []byte](b []byte, s T) []byte {
	b, _ = jsontext.AppendQuote(b, s)
	return b
}
