package avro

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"
)

// union encodes null, or an object whose one key names a branch.
func (e *encoder) union(t *Type, depth int) error {
	if e.in.PeekKind() != '{' {
		text, err := e.in.ReadValue()
		if err != nil {
			return err
		}
		i, nullable := t.positions["null"]
		if !nullable || text.Kind() != 'n' {
			return unwrapped(t, text)
		}
		e.out = AppendLong(e.out, int64(i))
		return nil
	}
	if err := e.delimiter(); err != nil {
		return err
	}
	if e.in.PeekKind() == '}' {
		return unwrapped(t, jsontext.Value("{}"))
	}
	name, err := e.key()
	if err != nil {
		return err
	}
	i, known := t.positions[string(name)]
	if !known {
		for _, branch := range t.Branches {
			if strings.HasSuffix(branch.Name, "."+string(name)) {
				return fmt.Errorf(`a union's branch goes by its full name: write {%q:...}, not {%q:...}`, branch.Name, name)
			}
			if branch.Logical != "" && strings.HasSuffix(string(name), branch.Logical) {
				return fmt.Errorf(`a union's branch goes by its base type: write {"%s":...}, not {%q:...}`, branch, name)
			}
		}
		return unwrapped(t, fmt.Appendf(nil, "{%.40q:...}", name))
	}
	e.out = AppendLong(e.out, int64(i))
	if err := e.value(t.Branches[i], depth); err != nil {
		return err
	}
	if e.in.PeekKind() == '"' {
		return errors.New("a union's wrapper must have exactly one key")
	}
	return e.delimiter()
}

// unwrapped explains the commonest mistake in Avro's JSON.
func unwrapped(t *Type, text jsontext.Value) error {
	var names []string
	var fitting *Type
	for _, branch := range t.Branches {
		names = append(names, branch.String())
		if fitting == nil && fits(branch, text) {
			fitting = branch
		}
	}
	if fitting == nil {
		return fmt.Errorf("%s fits no branch of the union [%.200s]", excerpt(text), strings.Join(names, ", "))
	}
	return fmt.Errorf(`in Avro's JSON a union's value is wrapped in its type: write {"%s":%s}, not %[2]s`, fitting, excerpt(text))
}

func fits(t *Type, text jsontext.Value) bool {
	switch t.Kind {
	case Record, Map:
		return text.Kind() == '{'
	case Array:
		return text.Kind() == '['
	}
	return new(encoder).scalar(t, text) == nil
}
