package avro

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/linkedin/goavro/v2"
)

// validate has goavro apply Avro's rules for names, symbols, fields and unions.
// It is shown only the outline of the schema, because it panics on some valid
// logical types and misreads some valid defaults.
func validate(root *Type) error {
	o := outline{names: map[*Type]string{}}
	o.write(root, false)
	if _, err := goavro.NewCodec(o.text.String()); err != nil {
		if strings.Contains(err.Error(), "ought to have valid name") {
			return fmt.Errorf("%.1000s; a name has only ASCII letters, digits and _, and starts with no digit", err.Error())
		}
		return fmt.Errorf("%.1000s", err.Error())
	}
	return nil
}

type outline struct {
	text  strings.Builder
	names map[*Type]string // of the types already written
}

func (o *outline) write(t *Type, inNamespace bool) {
	if name, written := o.names[t]; written {
		o.text.WriteString(name)
		return
	}
	switch t.Kind {
	case Array, Map:
		key := map[Kind]string{Array: "items", Map: "values"}[t.Kind]
		fmt.Fprintf(&o.text, `{"type":"%s","%s":`, t.Kind, key)
		o.write(t.Elem, inNamespace)
		o.text.WriteByte('}')
	case Union:
		o.list(len(t.Branches), func(i int) { o.write(t.Branches[i], inNamespace) })
	case Record, Enum, Fixed:
		o.define(t, inNamespace)
	default:
		o.text.WriteString(strconv.Quote(t.Kind.String()))
	}
}

func (o *outline) define(t *Type, inNamespace bool) {
	name := t.Name
	if inNamespace && !strings.Contains(name, ".") {
		name = "_." + name // goavro has no way back to the null namespace
	}
	o.names[t] = quote(name)
	fmt.Fprintf(&o.text, `{"type":"%s","name":%s,`, t.Kind, o.names[t])
	switch t.Kind {
	case Record:
		o.text.WriteString(`"fields":`)
		o.list(len(t.Fields), func(i int) {
			fmt.Fprintf(&o.text, `{"name":%s,"type":`, quote(t.Fields[i].Name))
			o.write(t.Fields[i].Type, strings.Contains(name, "."))
			o.text.WriteByte('}')
		})
	case Enum:
		o.text.WriteString(`"symbols":`)
		o.list(len(t.Symbols), func(i int) { o.text.WriteString(quote(t.Symbols[i])) })
	default:
		o.text.WriteString(`"size":1`) // goavro refuses 0, which Avro allows
	}
	o.text.WriteByte('}')
}

func (o *outline) list(n int, item func(i int)) {
	o.text.WriteByte('[')
	for i := range n {
		if i > 0 {
			o.text.WriteByte(',')
		}
		item(i)
	}
	o.text.WriteByte(']')
}

func quote(s string) string { return string(appendString(nil, s)) }
