package api

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// A selection is the fields that a caller wants of a message. Nil is all of it.
type selection map[protoreflect.FieldDescriptor]selection

// parseSelection reads the fields parameter, such as "topics(name,schemaSettings/schema),nextPageToken".
func parseSelection(text string, m protoreflect.MessageDescriptor) (selection, error) {
	if text == "" {
		return nil, nil
	}
	s := selection{}
	rest, err := s.addList(strings.ReplaceAll(text, " ", ""), m)
	if err == nil && rest != "" {
		err = fmt.Errorf("%.50q is out of place", rest)
	}
	if err != nil {
		return nil, invalid("invalid fields parameter: %v", err)
	}
	return s, nil
}

func (s selection) addList(text string, m protoreflect.MessageDescriptor) (rest string, err error) {
	for more := true; more && err == nil; text, more = strings.CutPrefix(rest, ",") {
		rest, err = s.addPath(text, m)
	}
	return rest, err
}

func (s selection) addPath(text string, m protoreflect.MessageDescriptor) (rest string, err error) {
	end := strings.IndexAny(text+",", ",()/.")
	name, rest := text[:end], text[end:]
	if name == "*" {
		for i := range m.Fields().Len() {
			s[m.Fields().Get(i)] = nil
		}
		return rest, nil
	}
	field := fieldNamed(m, name)
	if field == nil {
		return "", fmt.Errorf("%s has no field %.50q", m.Name(), name)
	}
	if rest == "" || rest[0] == ',' || rest[0] == ')' {
		s[field] = nil
		return rest, nil
	}
	if field.Message() == nil || field.IsMap() {
		return "", fmt.Errorf("%s can only be selected whole", name)
	}
	inner, selected := s[field]
	if inner == nil {
		inner = selection{}
	}
	if !selected {
		s[field] = inner
	}
	if rest[0] != '(' {
		return inner.addPath(rest[1:], field.Message())
	}
	rest, err = inner.addList(rest[1:], field.Message())
	rest, closed := strings.CutPrefix(rest, ")")
	if err == nil && !closed {
		err = errors.New("a parenthesis is not closed")
	}
	return rest, err
}

func (s selection) prune(m protoreflect.Message) {
	for field, value := range m.Range {
		switch inner, selected := s[field]; {
		case !selected:
			m.Clear(field)
		case inner == nil:
		case field.IsList():
			for i := range value.List().Len() {
				inner.prune(value.List().Get(i).Message())
			}
		default:
			inner.prune(value.Message())
		}
	}
}
