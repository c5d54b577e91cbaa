// Package transcode turns protobuf's JSON encoding into its binary one, without
// building a message in between, which is most of what protojson costs.
//
// It takes only the spellings that encoders write. Anything else, whether right or
// wrong, it declines, so that protojson stays the one judge of what is valid.
package transcode

import (
	"bytes"
	"encoding/json/jsontext"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sidepost/sidepost/internal/wire"
)

// maxDepth is below any recursion limit that protojson is given.
const maxDepth = 16

// A Message is the plan for one message type. It is safe for concurrent use.
type Message struct {
	fields   map[string]*field // by either name; nil for a type with a JSON form of its own
	required int
}

type field struct {
	protoreflect.FieldDescriptor
	number   protowire.Number
	kind     protoreflect.Kind
	slot     int // the same for fields of which only one may be given
	list     bool
	required bool
	implicit bool     // zero is not written
	message  *Message // of a message
	mapValue *field   // of a map with strings as keys
}

// New plans how to transcode a message type.
func New(descriptor protoreflect.MessageDescriptor) *Message { return plans{}.of(descriptor) }

type plans map[protoreflect.FullName]*Message

func (known plans) of(descriptor protoreflect.MessageDescriptor) *Message {
	if m := known[descriptor.FullName()]; m != nil {
		return m
	}
	m := &Message{required: descriptor.RequiredNumbers().Len()}
	known[descriptor.FullName()] = m
	if strings.HasPrefix(string(descriptor.FullName()), "google.protobuf.") {
		return m
	}
	m.fields = map[string]*field{}
	for fields, i := descriptor.Fields(), 0; i < fields.Len(); i++ {
		fd := fields.Get(i)
		f := known.field(fd)
		for _, name := range []string{fd.JSONName(), fd.TextName()} {
			if first := fields.ByJSONName(name); (first == nil || first == fd) && !strings.HasPrefix(name, "[") {
				m.fields[name] = f
			}
		}
	}
	return m
}

func (known plans) field(fd protoreflect.FieldDescriptor) *field {
	f := &field{
		FieldDescriptor: fd, number: fd.Number(), kind: fd.Kind(), slot: fd.Index(), list: fd.IsList(),
		required: fd.Cardinality() == protoreflect.Required, implicit: !fd.HasPresence() && !fd.IsList() && !fd.ContainingMessage().IsMapEntry(),
	}
	if oneof := fd.ContainingOneof(); oneof != nil {
		f.slot = oneof.Fields().Get(0).Index()
	}
	if fd.IsMap() && fd.MapKey().Kind() == protoreflect.StringKind {
		f.mapValue = known.field(fd.MapValue())
	} else if !fd.IsMap() && fd.Kind() == protoreflect.MessageKind {
		f.message = known.of(fd.Message())
	}
	return f
}

// A transcoder is the state of one call. Its methods report false to decline.
type transcoder struct {
	decoder   jsontext.Decoder
	input     bytes.Buffer // the one kind of reader that the decoder does not copy from
	out       []byte
	unescaped []byte
}

var transcoders = sync.Pool{New: func() any { return new(transcoder) }}

// Append appends the binary form of text to dst. If it declines, it returns dst and false.
func (m *Message) Append(dst, text []byte) ([]byte, bool) {
	t := transcoders.Get().(*transcoder)
	defer func() {
		t.input, t.out = bytes.Buffer{}, nil
		t.decoder.Reset(&t.input)
		transcoders.Put(t)
	}()
	t.input, t.out = *bytes.NewBuffer(text), dst
	t.decoder.Reset(&t.input)
	if !t.message(m) || len(bytes.TrimLeft(t.decoder.UnreadBuffer(), " \t\r\n")) > 0 {
		return dst, false
	}
	return t.out, true
}

// accept passes the next token if it is of this kind.
func (t *transcoder) accept(kind jsontext.Kind) bool {
	if t.decoder.PeekKind() != kind {
		return false
	}
	_, err := t.decoder.ReadToken()
	return err == nil
}

// scalar returns the next value without any quotes, valid until the next call. After a fault its kind is 0.
func (t *transcoder) scalar() (jsontext.Kind, []byte) {
	value, err := t.decoder.ReadValue()
	switch {
	case err != nil:
		return 0, nil
	case value[0] != '"':
		return value.Kind(), value
	case bytes.IndexByte(value, '\\') < 0:
		return '"', value[1 : len(value)-1]
	}
	t.unescaped, _ = jsontext.AppendUnquote(t.unescaped[:0], value) // the decoder has checked it
	return '"', t.unescaped
}

func (t *transcoder) message(m *Message) bool {
	if m.fields == nil || t.decoder.StackDepth() >= maxDepth || !t.accept('{') {
		return false
	}
	var seen [256]bool
	required := 0
	for !t.accept('}') {
		kind, name := t.scalar()
		f := m.fields[string(name)]
		if kind == 0 || f == nil || f.slot >= len(seen) || seen[f.slot] || !t.field(f) {
			return false
		}
		if seen[f.slot] = true; f.required {
			required++
		}
	}
	return required == m.required
}

func (t *transcoder) field(f *field) bool {
	switch {
	case f.list:
		ok := t.accept('[')
		for ok && !t.accept(']') {
			ok = t.value(f)
		}
		return ok
	case f.mapValue != nil:
		ok := t.accept('{')
		for ok && !t.accept('}') {
			start := t.open(f)
			kind, key := t.scalar()
			t.out = wire.AppendField(t.out, 1, key)
			ok = kind != 0 && t.value(f.mapValue)
			t.close(start)
		}
		return ok
	default:
		return t.value(f)
	}
}

func (t *transcoder) value(f *field) (ok bool) {
	if f.message == nil {
		kind, text := t.scalar()
		t.out, ok = f.appendScalar(t.out, kind, text)
		return ok
	}
	start := t.open(f)
	ok = t.message(f.message)
	t.close(start)
	return ok
}

// open begins a length-delimited field, with room for a length of one byte.
func (t *transcoder) open(f *field) (start int) {
	t.out = wire.AppendHeader(t.out, f.number, 0)
	return len(t.out)
}

func (t *transcoder) close(start int) {
	length := protowire.AppendVarint(make([]byte, 0, 10), uint64(len(t.out)-start))
	t.out = slices.Replace(t.out, start-1, start, length...)
}
