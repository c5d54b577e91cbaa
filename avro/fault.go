package avro

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	maxDepth = 10_000

	// A few bytes can declare any number of nulls or empty records, so values
	// are rationed. The base covers all that a 10 MB message can spell out in JSON.
	baseValues    = 1 << 22
	valuesPerByte = 16

	maxPathSteps = 16
)

// The limits on a datum.
var (
	ErrTooDeep       = errors.New("values are nested more than 10,000 deep")
	ErrTooManyValues = errors.New("the data expands to more than 4 million values plus 16 for each of its bytes")
)

func allowance(size int) int { return baseValues + valuesPerByte*size }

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
