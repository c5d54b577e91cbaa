package row

import (
	"fmt"
	"strconv"
	"strings"
)

// maxQuoted caps what an error repeats of a message, in bytes.
const maxQuoted = 64

// An Error says why one message cannot become a row.
type Error struct {
	// Column is the full path, such as "address.zip". It is empty when the
	// fault lies with the message as a whole.
	Column string
	// Reason gives the value and what is wrong with it.
	Reason string
	// SchemaMismatch says that a change to the table could let the message in.
	SchemaMismatch bool
}

func (e *Error) Error() string {
	if e.Column == "" {
		return e.Reason
	}
	return fmt.Sprintf("column %q: %s", e.Column, e.Reason)
}

// A Mismatch lists every way in which a table does not suit a subscription or
// a topic schema.
type Mismatch struct{ Problems []string }

func (m *Mismatch) Error() string {
	return "incompatible table schema: " + strings.Join(m.Problems, "; ")
}

func (m *Mismatch) addf(format string, args ...any) {
	m.Problems = append(m.Problems, fmt.Sprintf(format, args...))
}

func (m *Mismatch) err() error {
	if len(m.Problems) == 0 {
		return nil
	}
	return m
}

func (c *column) refuse(reason string) error {
	return &Error{Column: c.path, Reason: reason}
}

func (c *column) refuseValue(v *value, why error) error {
	return c.refuse(fmt.Sprintf("cannot store %s as %s: %v", quote(v.String()), typeName(c.kind), why))
}

func quote(text string) string { return strconv.Quote(shorten(text)) }

func shorten(text string) string {
	if len(text) <= maxQuoted {
		return text
	}
	return strings.ToValidUTF8(text[:maxQuoted], "") + "..."
}
