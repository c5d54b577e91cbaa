package schema

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sidepost/sidepost/internal/wire"
)

// maxProtoDepth is the nesting that protobuf's C++ and Java libraries allow.
const maxProtoDepth = 100

// A layout is what checking a message's wire form needs of its descriptor.
type layout struct {
	descriptor protoreflect.MessageDescriptor
	fields     map[protowire.Number]*fieldLayout
	required   []*fieldLayout
}

type fieldLayout struct {
	name     protoreflect.Name
	kind     protoreflect.Kind
	wireType protowire.Type
	packable bool
	required int     // its position among the required fields, or -1
	message  *layout // of a message or group
}

type layouts map[protoreflect.FullName]*layout

func (known layouts) of(descriptor protoreflect.MessageDescriptor) *layout {
	if l := known[descriptor.FullName()]; l != nil {
		return l
	}
	l := &layout{descriptor: descriptor, fields: map[protowire.Number]*fieldLayout{}}
	known[descriptor.FullName()] = l
	for i := range descriptor.Fields().Len() {
		field := descriptor.Fields().Get(i)
		f := &fieldLayout{name: field.Name(), kind: field.Kind(), wireType: wire.TypeOf(field.Kind()), required: -1}
		f.packable = field.IsList() && f.wireType != protowire.BytesType && f.wireType != protowire.StartGroupType
		if field.Cardinality() == protoreflect.Required {
			f.required, l.required = len(l.required), append(l.required, f)
		}
		if field.Message() != nil {
			f.message = known.of(field.Message())
		}
		l.fields[field.Number()] = f
	}
	return l
}

var errMalformed = errors.New("the data is cut short or is not in protobuf's binary form")

// check walks one encoded message. Unknown fields pass, as protobuf intends. A
// known field of another wire type does not, or its value would vanish unseen.
func (l *layout) check(b []byte, depth int) error {
	if depth == 0 {
		return fmt.Errorf("messages are nested more than %d deep", maxProtoDepth)
	}
	seen := make([]bool, len(l.required))
	value := wire.Read(b)
	for value.Next() && value.Number <= protowire.MaxValidNumber {
		if f := l.fields[value.Number]; f != nil {
			if err := f.check(value.Field, depth); err != nil {
				return fmt.Errorf("field %s: %w", f.name, err)
			}
			if f.required >= 0 {
				seen[f.required] = true
			}
		}
	}
	if value.Err() != nil || value.Number > protowire.MaxValidNumber {
		return errMalformed
	}
	if i := slices.Index(seen, false); i >= 0 {
		return fmt.Errorf("required field %s is missing", l.required[i].name)
	}
	return nil
}

func (f *fieldLayout) check(value wire.Field, depth int) (err error) {
	switch {
	case value.Type == protowire.BytesType && f.packable:
		item := wire.Field{Type: f.wireType}
		for packed := value.Bytes; len(packed) > 0; {
			if packed, err = item.ConsumeValue(packed); err != nil {
				return errMalformed
			}
		}
	case value.Type != f.wireType:
		return fmt.Errorf("wire type %d cannot hold the type %s; was the message written with another schema?", value.Type, f.kind)
	case f.message != nil:
		return f.message.check(value.Bytes, depth-1)
	case f.kind == protoreflect.StringKind && !utf8.Valid(value.Bytes):
		return errors.New("the string is not valid UTF-8")
	}
	return nil
}
