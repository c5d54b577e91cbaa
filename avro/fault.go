package avro

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxPathSteps keeps the error of a deeply nested value short.
const maxPathSteps = 16

// A pathError says where in a datum or schema a fault lies. The path is built
// while the stack unwinds, so it costs nothing until there is a fault.
type pathError struct {
	steps []string // innermost first
	err   error
}

func (e *pathError) Unwrap() error { return e.err }

func (e *pathError) Error() string {
	var path strings.Builder
	for _, step := range slices.Backward(e.steps) {
		path.WriteString(step)
	}
	return fmt.Sprintf("field %s: %v", strings.TrimPrefix(path.String(), "."), e.err)
}

func within(step string, err error) error {
	e, ok := errors.AsType[*pathError](err)
	switch {
	case !ok:
		e = &pathError{steps: []string{step}, err: err}
	case len(e.steps) < maxPathSteps:
		e.steps = append(e.steps, step)
	default:
		e.steps[maxPathSteps-1] = "…"
	}
	return e
}

func inField(name string, err error) error { return within("."+name, err) }
func inItem(i int, err error) error        { return within(fmt.Sprintf("[%d]", i), err) }
func inEntry(key []byte, err error) error  { return within(fmt.Sprintf("[%.40q]", key), err) }

// syntaxError says at which line and column text stops being JSON.
func syntaxError(text string, err error) error {
	e, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	before := text[:min(int(e.ByteOffset), len(text))]
	line := 1 + strings.Count(before, "\n")
	column := 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	return fmt.Errorf("line %d, column %d: not valid JSON: %w", line, column, e.Err)
}

// excerpt shortens a value for an error.
func excerpt(text []byte) string {
	short := fmt.Sprintf("%.60s", text)
	if len(short) < len(text) {
		short += "..."
	}
	return strings.NewReplacer("\r", "", "\n", "").Replace(short)
}
