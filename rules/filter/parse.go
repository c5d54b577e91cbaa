package filter

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxBytes is Pub/Sub's limit on the length of a filter.
const maxBytes = 256

const errorPrefix = "Invalid filter expression: "

var wordPattern = regexp.MustCompile(`^[\pL\pM\pN_]+(-+[\pL\pM\pN_]+)*`)

// Parse reads a filter. The empty text gives nil, which matches every message.
// An error starts as Google's does, and gives the line and column of the fault.
func Parse(text string) (*Filter, error) {
	if text == "" {
		return nil, nil
	}
	if len(text) > maxBytes {
		return nil, fmt.Errorf("%smust be at most %d bytes, not %d", errorPrefix, maxBytes, len(text))
	}
	p := parser{text: text, rest: text}
	f := p.expression()
	if p.rest != "" {
		p.expected("AND, OR or the end")
	}
	if p.err != nil {
		return nil, p.err
	}
	return f, nil
}

// A parser keeps its first error and then sees no more text, so its rules need not check for one.
type parser struct {
	text, rest string
	err        error
}

// expression also takes the space that follows it.
func (p *parser) expression() *Filter {
	f := &Filter{op: opAnd}
	var joiner string
	for {
		f.terms = append(f.terms, p.term())
		spaced := p.space()
		word := p.word()
		switch {
		case word != "AND" && word != "OR":
			return f
		case !spaced:
			p.fail("put a space before " + word)
		case joiner != "" && word != joiner:
			p.fail("AND and OR cannot be mixed without parentheses")
		case word == "OR":
			f.op = opOr
		}
		joiner = word
		p.take(word)
	}
}

func (p *parser) term() *Filter {
	p.space()
	negated := p.take("-")
	if !negated && p.takeWord("NOT") {
		negated = true
		p.space()
	}
	f := p.simple()
	f.negated = f.negated != negated
	return f
}

func (p *parser) simple() *Filter {
	f := &Filter{}
	switch {
	case p.take("("):
		f = p.expression()
		p.need(")", "AND, OR or )")
	case p.takeWord("hasPrefix"):
		f.op = opPrefix
		p.need("(", "( directly after hasPrefix")
		p.space()
		p.need("attributes.", "attributes.KEY")
		f.key = p.key()
		p.need(",", "a comma and a prefix")
		f.value = p.value()
		p.space()
		p.need(")", ")")
	case p.take("attributes."):
		f.op, f.key = opEqual, p.key()
		f.negated = p.take("!=")
		if !f.negated {
			p.need("=", "= or !=")
		}
		f.value = p.value()
	case p.takeWord("attributes"):
		p.space()
		p.need(":", ".KEY or :KEY after attributes")
		p.space()
		f.op, f.key = opHas, p.name()
	default:
		p.expected("attributes, hasPrefix or (")
	}
	return f
}

// key reads a name and the space after it.
func (p *parser) key() string {
	name := p.name()
	p.space()
	return name
}

func (p *parser) name() string {
	if strings.HasPrefix(p.rest, `"`) {
		return p.value()
	}
	word := p.word()
	p.take(word)
	if word == "" || strings.IndexAny(p.rest, `./\`) == 0 {
		p.expected("a key, in double quotes unless it is only letters, digits, _ and -")
	}
	return word
}

func (p *parser) value() string {
	p.space()
	start := p.rest
	p.need(`"`, "a string in double quotes")
	var value []byte
	for !p.take(`"`) {
		if p.rest == "" {
			p.rest = start
			p.fail("the string has no closing quote")
			break
		}
		r, multibyte, rest, err := strconv.UnquoteChar(p.rest, '"')
		switch {
		case err != nil:
			p.fail(`unknown escape; write a backslash as \\`)
			return ""
		case multibyte:
			value = utf8.AppendRune(value, r)
		default:
			value = append(value, byte(r))
		}
		p.rest = rest
	}
	return string(value)
}

// word returns the word that comes next, without taking it.
func (p *parser) word() string { return wordPattern.FindString(p.rest) }

func (p *parser) takeWord(word string) bool { return p.word() == word && p.take(word) }

func (p *parser) take(prefix string) (ok bool) {
	p.rest, ok = strings.CutPrefix(p.rest, prefix)
	return ok
}

func (p *parser) space() bool {
	before := len(p.rest)
	p.rest = strings.TrimLeft(p.rest, " \t\r\n")
	return len(p.rest) < before
}

func (p *parser) need(prefix, description string) {
	if !p.take(prefix) {
		p.expected(description)
	}
}

func (p *parser) expected(description string) {
	found := "the end"
	if word := p.word(); word != "" {
		found = strconv.Quote(word)
	} else if p.rest != "" {
		found = fmt.Sprintf("%.1q", p.rest)
	}
	p.fail("expected " + description + ", found " + found)
}

func (p *parser) fail(reason string) {
	if p.err == nil {
		lines := strings.Split(p.text[:len(p.text)-len(p.rest)], "\n")
		column := utf8.RuneCountInString(lines[len(lines)-1]) + 1
		p.err = fmt.Errorf("%sline %d, column %d: %s", errorPrefix, len(lines), column, reason)
	}
	p.rest = ""
}
