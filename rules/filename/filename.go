// Package filename names a Cloud Storage subscription's files as Pub/Sub does:
// <prefix><UTC datetime>_<uuid><suffix>.
package filename

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	defaultFormat = "YYYY-MM-DDThh:mm:ss+00:00"
	separators    = "-_:/"

	// Cloud Storage's rules for the name of an object.
	maxBytes       = 1024
	reservedPrefix = ".well-known/acme-challenge/"
)

// A Part is one of the settings that make a name, spelled as in the Pub/Sub API.
type Part string

// The parts of a name.
const (
	Prefix         Part = "filename_prefix"
	DatetimeFormat Part = "filename_datetime_format"
	Suffix         Part = "filename_suffix"
)

// An Error says which part is at fault, and why.
type Error struct {
	Part          Part
	Value, Reason string
}

func (e *Error) Error() string { return fmt.Sprintf("%s %.80q: %s", e.Part, e.Value, e.Reason) }

// A token is one element of a datetime format. It stands for itself unless it
// has a layout. A format may name each unit once.
type token struct{ text, layout, unit string }

var matchers = []token{
	{"YYYY", "2006", "year"}, {"YY", "06", "year"}, {"MM", "01", "month"}, {"DD", "02", "day"},
	{"hh", "15", "hour"}, {"mm", "04", "minute"}, {"ss", "05", "second"},
	{"T", "", "separator of date and time"}, {"Z", "", "time zone"}, {"+00:00", "", "time zone"},
}

// A Pattern makes names. Goroutines may share it.
type Pattern struct {
	prefix, suffix string
	datetime       []token // ends in a separator
}

// New returns the pattern for a subscription's settings, any of which may be
// empty. Its error is an *Error.
func New(prefix, datetimeFormat, suffix string) (*Pattern, error) {
	if datetimeFormat == "" {
		datetimeFormat = defaultFormat
	}
	datetime, err := parse(datetimeFormat)
	if err != nil {
		return nil, &Error{DatetimeFormat, datetimeFormat, err.Error()}
	}
	p := &Pattern{prefix: prefix, suffix: suffix, datetime: datetime}
	name := p.Name("", time.Time{})

	parts := []Error{{Part: Prefix, Value: prefix}, {Part: DatetimeFormat, Value: datetimeFormat}, {Part: Suffix, Value: suffix}}
	for _, part := range parts {
		if strings.ContainsAny(part.Value, "\r\n") {
			return nil, &Error{part.Part, part.Value, "must not hold a line break"}
		}
		if !utf8.ValidString(part.Value) {
			return nil, &Error{part.Part, part.Value, "must be valid UTF-8"}
		}
	}
	switch {
	case strings.HasPrefix(name, reservedPrefix):
		return nil, &Error{Prefix, prefix, "must not make a name start with " + reservedPrefix}
	case strings.HasSuffix(suffix, "/"):
		return nil, &Error{Suffix, suffix, "must not end in /"}
	case len(name) > maxBytes:
		longest := slices.MaxFunc(parts, func(a, b Error) int { return len(a.Value) - len(b.Value) })
		longest.Reason = fmt.Sprintf("makes a file's name %d bytes long; it must be at most %d", len(name), maxBytes)
		return nil, &longest
	}
	return p, nil
}

func parse(format string) ([]token, error) {
	if len(format) > maxBytes {
		return nil, fmt.Errorf("must be shorter than a file's name, which is at most %d bytes", maxBytes)
	}
	var tokens []token
	seen := map[string]bool{}
	for rest := format; rest != ""; {
		next := token{text: rest[:1]}
		if i := slices.IndexFunc(matchers, func(m token) bool { return strings.HasPrefix(rest, m.text) }); i >= 0 {
			next = matchers[i]
			if seen[next.unit] {
				return nil, fmt.Errorf("has the %s twice", next.unit)
			}
			seen[next.unit] = true
		} else if !strings.Contains(separators, next.text) {
			return nil, fmt.Errorf("has a stray %.1q; use YYYY or YY, MM, DD, hh, mm and ss once each, T and Z or +00:00 at most once, and any of %s", rest, separators)
		}
		tokens, rest = append(tokens, next), rest[len(next.text):]
	}
	for _, m := range matchers {
		if m.layout != "" && !seen[m.unit] {
			return nil, fmt.Errorf("lacks the %s: add %s", m.unit, m.text)
		}
	}
	if tokens[len(tokens)-1].unit != "" {
		tokens = append(tokens, token{text: "_"})
	}
	return tokens, nil
}

// Name returns a new name for a file created at t. It holds 128 random bits,
// so replicas need not agree on anything to avoid each other's names.
// A partition, which may be empty, follows the prefix.
func (p *Pattern) Name(partition string, t time.Time) string {
	name := []byte(p.prefix + partition)
	for _, tok := range p.datetime {
		if tok.layout == "" {
			name = append(name, tok.text...)
		} else {
			name = t.UTC().AppendFormat(name, tok.layout)
		}
	}
	return string(name) + rand.Text() + p.suffix
}
