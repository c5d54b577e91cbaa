package avro

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
)

const (
	// blockItems is the largest count that takes one byte. Writing blocks of
	// this size lets the count be filled in afterwards, without moving the items.
	blockItems = 63

	// bytesPerMove is how many bytes are moved for the price of one value.
	bytesPerMove = 16

	maxPooledBytes = 1 << 20
)

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// AppendBinary appends the binary form of a datum in Avro's JSON encoding.
// Fields may come in any order, and those with a default may be left out.
// After an error it returns dst as it was.
func (s *Schema) AppendBinary(dst, avroJSON []byte) ([]byte, error) {
	e := encoders.Get().(*encoder)
	e.values = allowance(len(avroJSON))
	out, err := e.encode(dst, s.Root, bytes.TrimPrefix(avroJSON, []byte("\ufeff")), maxDepth)
	if len(avroJSON) <= maxPooledBytes && cap(e.scratch) <= maxPooledBytes {
		encoders.Put(e)
	}
	if err != nil {
		if _, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			err = syntaxError(strings.TrimPrefix(string(avroJSON), "\ufeff"), err)
		}
		return dst, err
	}
	return out, nil
}

// An encoder turns JSON tokens into binary.
type encoder struct {
	in      jsontext.Decoder
	source  bytes.Buffer // jsontext reads from this type in place
	out     []byte
	spans   []span // of the fields seen so far in every open record
	scratch []byte
	values  int // how much more work the datum may cause

	// pending is set only while a schema's defaults are encoded. It holds the
	// text of those not yet done, and nil for those under way.
	pending map[*Field]jsontext.Value
}

// A span is where in the output a record's field lies.
type span struct{ field, start, end int }

func (e *encoder) encode(dst []byte, t *Type, text []byte, depth int) ([]byte, error) {
	e.source = *bytes.NewBuffer(text)
	e.in.Reset(&e.source, repeatedKeys)
	e.out, e.spans = dst, e.spans[:0]
	err := e.value(t, depth)
	if errors.Is(err, io.EOF) {
		err = errors.New("the data is empty")
	} else if err == nil && len(bytes.TrimLeft(text[e.in.InputOffset():], " \t\r\n")) > 0 {
		err = errors.New("more text follows the end of the value")
	}
	// A pooled encoder must not keep the caller's memory alive.
	dst, e.out, e.source = e.out, nil, bytes.Buffer{}
	e.in.Reset(&e.source)
	return dst, err
}

func (e *encoder) spend(values int) error {
	e.values -= values
	if e.values < 0 {
		return errTooManyValues
	}
	return nil
}

func (e *encoder) value(t *Type, depth int) error {
	if depth < 0 {
		return errTooDeep
	}
	switch kind := e.in.PeekKind(); {
	case t.Kind == Union && e.pending != nil:
		return e.unionDefault(t, depth)
	case t.Kind == Union:
		return e.union(t, depth)
	case t.Kind == Record && kind == '{':
		return e.record(t, depth-1)
	case t.Kind == Array && kind == '[', t.Kind == Map && kind == '{':
		return e.collection(t, depth-1)
	}
	text, err := e.in.ReadValue()
	if err != nil {
		return err
	}
	return e.scalar(t, text)
}

// delimiter moves past a bracket or brace.
func (e *encoder) delimiter() error {
	_, err := e.in.ReadToken()
	return err
}

// key reads the name of an object's member. The result is valid until the next read.
func (e *encoder) key() ([]byte, error) {
	text, err := e.in.ReadValue()
	if err != nil {
		return nil, err
	}
	return e.unquote(text), nil
}

// unquote takes a string that the decoder has checked.
func (e *encoder) unquote(text []byte) []byte {
	if bytes.IndexByte(text, '\\') < 0 {
		return text[1 : len(text)-1]
	}
	e.scratch, _ = jsontext.AppendUnquote(e.scratch[:0], text)
	return e.scratch
}

func (e *encoder) record(t *Type, depth int) error {
	if err := cmp.Or(e.delimiter(), e.spend(len(t.Fields))); err != nil {
		return err
	}
	start, base, inOrder := len(e.out), len(e.spans), true
	for seen := 0; e.in.PeekKind() != '}'; seen++ {
		name, err := e.key()
		if err != nil {
			return err
		}
		i := seen
		if i >= len(t.Fields) || t.Fields[i].Name != string(name) {
			var known bool
			i, known = t.positions[string(name)]
			if !known {
				return fmt.Errorf("record %s has no field %.40q", t.Name, name)
			}
			inOrder = false
		}
		from := len(e.out)
		if err := e.value(t.Fields[i].Type, depth); err != nil {
			return inField(t.Fields[i].Name, err)
		}
		e.spans = append(e.spans, span{i, from, len(e.out)})
		if seen == len(t.Fields) {
			break // one was given twice, and arrange says which
		}
	}
	spans := e.spans[base:]
	e.spans = e.spans[:base]
	if !inOrder || len(spans) < len(t.Fields) {
		if err := e.arrange(t, start, spans, depth); err != nil {
			return err
		}
	}
	return e.delimiter()
}

// arrange rewrites the output from start with t's fields in order, and
// defaults for those that have no span.
func (e *encoder) arrange(t *Type, start int, spans []span, depth int) error {
	slices.SortFunc(spans, func(a, b span) int { return a.field - b.field })
	for i := 1; i < len(spans); i++ {
		if spans[i].field == spans[i-1].field {
			return inField(t.Fields[spans[i].field].Name, errors.New("is given twice"))
		}
	}
	if err := e.spend((len(e.out) - start) / bytesPerMove); err != nil {
		return err
	}
	e.scratch = append(e.scratch[:0], e.out[start:]...)
	e.out = e.out[:start]
	for i := range t.Fields {
		if len(spans) > 0 && spans[0].field == i {
			e.out = append(e.out, e.scratch[spans[0].start-start:spans[0].end-start]...)
			spans = spans[1:]
			continue
		}
		f := &t.Fields[i]
		if !f.hasDefault {
			return inField(f.Name, errors.New("is missing and has no default"))
		}
		if f.defaultFault != "" {
			return inField(f.Name, fmt.Errorf("is missing, and its default cannot be used (%s); send the field, or correct the schema", f.defaultFault))
		}
		if err := e.encodeDefault(f, depth); err != nil {
			return inField(f.Name, err)
		}
		if err := e.spend(len(f.defaultValue)); err != nil {
			return err
		}
		e.out = append(e.out, f.defaultValue...)
	}
	return nil
}

func (e *encoder) collection(t *Type, depth int) error {
	if err := e.delimiter(); err != nil {
		return err
	}
	count := 0 // where the current block's count lies
	for i := 0; ; i++ {
		if kind := e.in.PeekKind(); kind == ']' || kind == '}' {
			e.out = append(e.out, 0)
			return e.delimiter()
		}
		if i%blockItems == 0 {
			count, e.out = len(e.out), append(e.out, 0)
		}
		e.out[count] += 2 // one more, in zigzag form
		if t.Kind == Map {
			if err := e.entry(t.Elem, depth); err != nil {
				return err
			}
		} else if err := e.value(t.Elem, depth); err != nil {
			return inItem(i, err)
		}
	}
}

func (e *encoder) entry(t *Type, depth int) error {
	key, err := e.key()
	if err != nil {
		return err
	}
	e.out = AppendBytes(e.out, key)
	key = e.out[len(e.out)-len(key):]
	if err := e.value(t, depth); err != nil {
		return inEntry(key, err)
	}
	return nil
}
