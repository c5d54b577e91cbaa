package avro

import (
	"errors"
	"fmt"
)

// encodeDefaults runs once every type is whole, since a default may be a value
// of the very record that declares it. Google accepts a default that does not
// fit its field, so that is a fault only of a message that needs it.
func (p *parser) encodeDefaults(size int) error {
	e := encoder{values: allowance(size), pending: p.defaults}
	for _, t := range p.records {
		for i := range t.Fields {
			f := &t.Fields[i]
			err := e.encodeDefault(f, maxDepth)
			if errors.Is(err, errTooManyValues) {
				return fmt.Errorf("the default of %s.%s: %w", t.Name, f.Name, err)
			} else if err != nil {
				f.defaultFault = err.Error()
			}
		}
	}
	return nil
}

// encodeDefault sets f.defaultValue, unless that is done.
func (e *encoder) encodeDefault(f *Field, depth int) error {
	text, pending := e.pending[f]
	if !pending {
		return nil
	}
	if text == nil {
		return errors.New("its default contains itself")
	}
	e.pending[f] = nil
	value, err := e.nested(nil, f.Type, text, depth)
	if err != nil {
		e.pending[f] = text
		return err
	}
	f.defaultValue = value
	delete(e.pending, f)
	return nil
}

// unionDefault encodes a union's default, which is not wrapped. Avro 1.11 wants
// it to fit the first branch, but few parsers insist and 1.12 takes any.
func (e *encoder) unionDefault(t *Type, depth int) error {
	text, err := e.in.ReadValue()
	if err != nil {
		return err
	}
	for i, branch := range t.Branches {
		out, err := e.nested(AppendLong(e.out, int64(i)), branch, text, depth)
		if err == nil || errors.Is(err, errTooManyValues) {
			e.out = out
			return err
		}
	}
	return fmt.Errorf("%s fits no branch of the union", excerpt(text))
}

// nested encodes other text in the middle of e's own, at e's expense.
func (e *encoder) nested(dst []byte, t *Type, text []byte, depth int) ([]byte, error) {
	if err := e.spend(valuesPerByte + len(text)); err != nil {
		return dst, err
	}
	inner := encoder{values: e.values, pending: e.pending}
	dst, err := inner.encode(dst, t, text, depth)
	e.values = inner.values
	return dst, err
}
