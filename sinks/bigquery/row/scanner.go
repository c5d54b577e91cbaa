package row

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxJSONDepth is BigQuery's limit for a JSON value.
const maxJSONDepth = 500

// A scanner reads RFC 8259 JSON in place. It accepts what jsontext does, whose
// tokens alone cost about as much as a whole row does here (see BenchmarkLibraryTokens).
//
// The first fault stays in err and moves the scanner to the end, so that every
// loop stops and callers need only look once.
type scanner struct {
	data      []byte
	pos       int
	err       error
	unescaped []byte
}

func (s *scanner) reset(data []byte) { s.data, s.pos, s.err = data, 0, nil }

// validate reports whether data is exactly one JSON value.
func (s *scanner) validate(data []byte, depth int) error {
	s.reset(data)
	s.skip(depth)
	s.end()
	return s.err
}

func (s *scanner) fail(want string) {
	switch {
	case s.err != nil:
	case s.pos == len(s.data):
		s.err = fmt.Errorf("invalid JSON: it ends where %s should be", want)
	default:
		s.err = fmt.Errorf("invalid JSON: want %s at byte %d", want, s.pos)
	}
	s.pos = len(s.data)
}

// peek passes white space and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.data); s.pos++ {
		if c := s.data[s.pos]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *scanner) end() {
	if s.peek(); s.pos < len(s.data) {
		s.fail("nothing more")
	}
}

// enter passes an opening bracket, and reports whether an element follows.
func (s *scanner) enter(closer byte) bool {
	s.pos++
	if s.peek() == closer {
		s.pos++
		return false
	}
	return true
}

// next passes what follows an element, and reports whether another does.
func (s *scanner) next(closer byte) bool {
	switch s.peek() {
	case ',':
		s.pos++
		return true
	case closer:
		s.pos++
	default:
		s.fail("a comma or " + string(closer))
	}
	return false
}

// key reads a member's name and colon. The name is valid until the next string.
func (s *scanner) key() []byte {
	if s.peek() != '"' {
		s.fail("a quoted key")
		return nil
	}
	name := s.text()
	if s.peek() != ':' {
		s.fail("a colon")
		return nil
	}
	s.pos++
	return name
}

// text reads the string that starts here. It is valid until the next one.
func (s *scanner) text() []byte {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	data, i := s.data, s.pos+1
	var all uint64 // the union of the bytes, and of a few that follow them
	for escaped := false; ; {
		// Find a quote, backslash or control character, eight bytes at a time.
		for ; i+8 <= len(data); i += 8 {
			w := binary.LittleEndian.Uint64(data[i : i+8])
			all |= w
			if found := (((w ^ ones*'"') - ones) | ((w ^ ones*'\\') - ones) | (w - ones*' ')) &^ w & highs; found != 0 {
				i += bits.TrailingZeros64(found) / 8
				break
			}
		}
		switch {
		case i >= len(data) || data[i] < ' ':
			s.pos = min(i, len(data))
			s.fail("a closing quote")
			return nil
		case data[i] == '\\':
			escaped, i = true, i+2
			continue
		case data[i] != '"':
			all, i = all|uint64(data[i]), i+1
			continue
		}
		text, valid := data[s.pos+1:i], true
		if escaped {
			var err error
			s.unescaped, err = jsontext.AppendUnquote(s.unescaped[:0], data[s.pos:i+1])
			text, valid = s.unescaped, err == nil
		} else if all&highs != 0 {
			valid = utf8.Valid(text)
		}
		if !valid {
			s.fail("a string with valid escapes and UTF-8")
			return nil
		}
		s.pos = i + 1
		return text
	}
}

func (s *scanner) number() {
	s.accept('-')
	if !s.accept('0') {
		s.digits("a value")
	}
	if s.accept('.') {
		s.digits("a digit")
	}
	if s.accept('e') || s.accept('E') {
		if !s.accept('+') {
			s.accept('-')
		}
		s.digits("a digit")
	}
}

func (s *scanner) accept(c byte) bool {
	if s.pos < len(s.data) && s.data[s.pos] == c {
		s.pos++
		return true
	}
	return false
}

func (s *scanner) digits(want string) {
	start := s.pos
	for s.pos < len(s.data) && isDigit(s.data[s.pos]) {
		s.pos++
	}
	if s.pos == start {
		s.fail(want)
	}
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func (s *scanner) literal(word string) {
	if rest := s.data[s.pos:]; len(rest) < len(word) || string(rest[:len(word)]) != word {
		s.fail("a value")
		return
	}
	s.pos += len(word)
}

// skip passes one value, of at most depth levels, and returns it as written.
func (s *scanner) skip(depth int) []byte {
	first := s.peek()
	start := s.pos
	if depth == 0 && (first == '{' || first == '[') {
		s.fail(fmt.Sprintf("at most %d levels of nesting", maxJSONDepth))
		return nil
	}
	switch first {
	case '{':
		for more := s.enter('}'); more; more = s.next('}') {
			s.key()
			s.skip(depth - 1)
		}
	case '[':
		for more := s.enter(']'); more; more = s.next(']') {
			s.skip(depth - 1)
		}
	case '"':
		s.text()
	case 't':
		s.literal("true")
	case 'f':
		s.literal("false")
	case 'n':
		s.literal("null")
	default:
		s.number()
	}
	return s.data[start:s.pos]
}
