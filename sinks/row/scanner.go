package row

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
)

// maxJSONDepth is BigQuery's limit for a JSON value.
const maxJSONDepth = 500

// Columns catch repeated keys themselves, and inside a JSON value BigQuery keeps the first.
var allowDuplicates = jsontext.AllowDuplicateNames(true)

// A scanner reads JSON in place. The first fault stays in err and ends every
// loop, so callers need only look once.
type scanner struct {
	decoder   jsontext.Decoder
	input     bytes.Buffer // the one kind of reader that the decoder does not copy from
	err       error
	unescaped []byte
}

func (s *scanner) reset(data []byte) {
	s.input, s.err = *bytes.NewBuffer(data), nil
	s.decoder.Reset(&s.input, allowDuplicates)
}

// validate reports whether data is exactly one JSON value.
func (s *scanner) validate(data []byte, depth int) error {
	s.reset(data)
	s.skip(depth)
	s.end()
	return s.err
}

func (s *scanner) fail(err error) {
	if s.err != nil {
		return
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		err = fmt.Errorf("%w at byte %d", syntax.Err, syntax.ByteOffset)
	}
	s.err = fmt.Errorf("invalid JSON: %w", err)
}

// peek returns the kind of the next token, or 0 at the end or a fault.
func (s *scanner) peek() byte { return byte(s.decoder.PeekKind()) }

func (s *scanner) token() {
	if _, err := s.decoder.ReadToken(); err != nil {
		s.fail(err)
	}
}

func (s *scanner) end() {
	if len(bytes.TrimLeft(s.decoder.UnreadBuffer(), " \t\r\n")) > 0 {
		s.fail(fmt.Errorf("more follows the value at byte %d", s.decoder.InputOffset()))
	}
}

// enter passes an opening bracket, and reports whether an element follows.
func (s *scanner) enter(closer byte) bool {
	s.token()
	return s.next(closer)
}

// next reports whether another element follows, and otherwise passes the closing bracket.
func (s *scanner) next(closer byte) bool {
	if kind := s.peek(); kind == closer || kind == 0 {
		s.token()
		return false
	}
	return s.err == nil
}

// text reads a string or a key. It is valid until the next one.
func (s *scanner) text() []byte {
	quoted := s.skip(0)
	if s.err != nil {
		return nil
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	s.unescaped, _ = jsontext.AppendUnquote(s.unescaped[:0], quoted) // the decoder has checked it
	return s.unescaped
}

// skip passes one value, of at most depth levels, and returns it as written.
func (s *scanner) skip(depth int) []byte {
	value, err := s.decoder.ReadValue()
	switch {
	case errors.Is(err, io.EOF):
		s.fail(io.ErrUnexpectedEOF)
	case err != nil:
		s.fail(err)
	case (value[0] == '{' || value[0] == '[') && deeperThan(depth, value):
		s.fail(fmt.Errorf("more than %d levels of nesting", maxJSONDepth))
	}
	return value
}

func deeperThan(depth int, value []byte) bool {
	if bytes.Count(value, []byte("{"))+bytes.Count(value, []byte("[")) <= depth {
		return false
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), allowDuplicates)
	for decoder.StackDepth() <= depth {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
