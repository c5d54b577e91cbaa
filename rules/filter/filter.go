// Package filter implements Pub/Sub's language for choosing messages by their attributes.
package filter

import (
	"strings"

	"github.com/sidepost/sidepost/message"
)

type operator int

const (
	opHas operator = iota
	opEqual
	opPrefix
	opAnd
	opOr
)

// A Filter is a parsed expression. It is safe for concurrent use.
type Filter struct {
	op         operator
	negated    bool
	key, value string
	terms      []*Filter // of opAnd and opOr
}

// Match reports whether a message with these attributes passes. A nil Filter passes all.
func (f *Filter) Match(attrs message.Attributes) bool {
	return f == nil || f.holds(attrs) != f.negated
}

func (f *Filter) holds(attrs message.Attributes) bool {
	if f.op == opAnd || f.op == opOr {
		decisive := f.op == opOr
		for _, term := range f.terms {
			if term.Match(attrs) == decisive {
				return decisive
			}
		}
		return !decisive
	}
	value, ok := attrs.Get(f.key)
	if f.op == opEqual {
		return ok && value == f.value
	}
	return ok && strings.HasPrefix(value, f.value) // The value of opHas is empty.
}
