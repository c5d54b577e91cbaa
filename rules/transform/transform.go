// Package transform applies Pub/Sub's Single Message Transforms: JavaScript
// functions and compression.
package transform

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/message"
)

// timeLimit is what Google allows one call of a function.
const timeLimit = 500 * time.Millisecond

// ErrBusy means that a function was not run, because too many earlier calls
// are still running past their time. It is no fault of the message: try later.
var ErrBusy = errors.New("earlier calls are still running past their time limit; fix the function that timed out, and restart if this lasts")

// A Chain is the enabled transforms of one topic or subscription, in order.
// It is safe for concurrent use. A nil Chain changes nothing.
type Chain struct{ steps []step }

type step struct {
	name string
	// apply may replace m's data and attributes, but not write through them.
	apply func(m *message.Message) (keep bool, err error)
}

// Check loads the code of an enabled function, which takes time, and reports what is wrong with it.
func Check(t *pubsubpb.MessageTransform) error { return checkWithin(timeLimit, t) }

func checkWithin(limit time.Duration, t *pubsubpb.MessageTransform) error {
	udf := t.GetJavascriptUdf()
	if udf == nil || t.GetDisabled() {
		return nil
	}
	if err := newFunction(udf.GetFunctionName(), udf.GetCode(), limit).check(); err != nil {
		return fmt.Errorf("%s: %w", stepName(udf), err)
	}
	return nil
}

func stepName(udf *pubsubpb.JavaScriptUDF) string {
	return fmt.Sprintf("function %.100s", udf.GetFunctionName())
}

// Compile prepares transforms that have passed [Check], and returns nil if none is
// enabled. It runs no code, so its result does not depend on how busy the process is.
// A Chain needs no closing: it starts interpreters on demand and ends idle ones.
func Compile(transforms []*pubsubpb.MessageTransform) (*Chain, error) {
	return compileWithin(timeLimit, transforms)
}

func compileWithin(limit time.Duration, transforms []*pubsubpb.MessageTransform) (*Chain, error) {
	var steps []step
	for _, t := range transforms {
		if t.GetDisabled() {
			continue
		}
		var s step
		var err error
		switch kind := t.GetTransform().(type) {
		case *pubsubpb.MessageTransform_JavascriptUdf:
			udf := kind.JavascriptUdf
			s = step{stepName(udf), newFunction(udf.GetFunctionName(), udf.GetCode(), limit).apply}
		case *pubsubpb.MessageTransform_Compression:
			s, err = compression(kind.Compression)
		default:
			return nil, errors.New("a transform must hold a JavaScript function or a compression")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		steps = append(steps, s)
	}
	if steps == nil {
		return nil, nil
	}
	return &Chain{steps}, nil
}

// Apply transforms m, and reports false if a function dropped it. Changed data
// and attributes are in new memory. After an error or a drop, m is as it was.
func (c *Chain) Apply(m *message.Message) (keep bool, err error) {
	if c == nil {
		return true, nil
	}
	result := *m
	for _, s := range c.steps {
		keep, err := s.apply(&result)
		if err == nil && keep {
			err = checkResult(result, m.Attributes)
		}
		if err != nil {
			return false, fmt.Errorf("%s: %w", s.name, err)
		}
		if !keep {
			return false, nil
		}
	}
	m.Data, m.Attributes = result.Data, result.Attributes
	return true, nil
}

// checkResult holds m to Pub/Sub's limits, except for the attributes it arrived
// with: a broker adds some that a publisher may not.
func checkResult(m message.Message, arrived message.Attributes) error {
	err := m.Check()
	if err != nil && len(m.Attributes) <= max(message.MaxAttributes, len(arrived)) {
		m.Attributes = slices.DeleteFunc(slices.Clone(m.Attributes), func(a message.Attribute) bool { return slices.Contains(arrived, a) })
		err = m.Check()
	}
	if err != nil {
		return fmt.Errorf("the result is not a valid message: %w", err)
	}
	return nil
}
