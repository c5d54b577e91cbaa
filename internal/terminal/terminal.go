// Package terminal keeps other people's text from acting on a terminal.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Is reports whether f is a terminal.
func Is(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Text escapes control characters, other than tabs and line endings, and bytes
// that are not UTF-8. Valid JSON keeps its meaning.
func Text(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for len(s) > 0 {
		plain := 0
		for plain < len(s) && s[plain] >= ' ' && s[plain] <= '~' {
			plain++
		}
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case plain > 0:
			size = plain
			b.WriteString(s[:size])
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case r == '\n' || r == '\t' || strings.HasPrefix(s, "\r\n"):
			b.WriteByte(s[0])
		case unicode.IsControl(r) || r >= utf8.RuneSelf && unicode.Is(unicode.Bidi_Control, r):
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// Line is Text on one line.
func Line(s string) string { return Text(strings.Join(strings.Fields(s), " ")) }

// A Writer passes each write through Text, so a write must hold whole characters.
type Writer struct{ To io.Writer }

func (w Writer) Write(p []byte) (int, error) {
	if _, err := io.WriteString(w.To, Text(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}
