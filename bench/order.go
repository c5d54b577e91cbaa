package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
)

const (
	// A message's number is written at a fixed width, so that copies of one
	// encoded message need only be stamped.
	numberWidth = 9
	firstNumber = "000000000"
	maxCount    = 999_999_999
	maxSize     = 10_000_000

	orderHead = `{"id":"`
	orderTail = `"}`
	// An order has a place for more tags, and one for its note.
	orderLayout = orderHead + firstNumber + `","customer":"Ada Example","quantity":3,"total":59.97,"paid":true,"tags":["gift","express","fragile"%s],` +
		`"address":{"street":"1 Example Street","city":"Springfield","zip":"12345"},"note":"%s"}`
	// briefLayout is for sizes too small for every field.
	briefLayout = orderHead + firstNumber + `","quantity":3,"total":59.97,"paid":true,"note":"%s%s"}`
)

var orderAttributes = map[string]string{"region": "europe", "type": "order.created"}

// A padding brings an order to its size with pieces of JSON, picked at random.
type padding struct{ tags, note []string }

var (
	plainWords = []string{"leave ", "it ", "with ", "a ", "neighbour "}
	paddings   = map[string]padding{
		"plain":   {note: plainWords},
		"escaped": {note: append([]string{`\"please\" `, `\n`, `caf\u00e9 `, "Grüße ", "東京 ", "📦 "}, plainWords...)},
		"array":   {tags: []string{`,"sale"`, `,"returning-customer"`, `,"sku-40417"`, `,"b2b"`}},
	}
)

// pad returns as many pieces as fit in size bytes.
func pad(pieces []string, size int) string {
	var text strings.Builder
	for random := rand.New(rand.NewPCG(1, 1)); len(pieces) > 0; {
		piece := pieces[random.IntN(len(pieces))]
		if text.Len()+len(piece) > size {
			break
		}
		text.WriteString(piece)
	}
	return text.String()
}

// order is the payload of message 0: JSON with six scalar fields, an array and
// a nested record. Other messages differ in the id alone.
type order []byte

func newOrder(size int, p padding) (order, error) {
	const places = len("%s%s")
	layout := orderLayout
	if size < len(layout) {
		layout, p.tags = briefLayout, nil
	}
	least := len(layout) - places
	if size < least || size > maxSize {
		return nil, fmt.Errorf("the size must be from %d to %d", least, maxSize)
	}
	tags := pad(p.tags, size-least)
	note := pad(p.note, size-least-len(tags))
	return fmt.Appendf(nil, layout, tags, note+strings.Repeat(".", size-least-len(tags)-len(note))), nil
}

// orderFields are an order's values.
type orderFields struct {
	ID, Customer, Note string
	Quantity           int64
	Total              float64
	Paid               bool
	Tags               []string
	Address            struct{ Street, City, Zip string }
}

func (o order) fields() (f orderFields) {
	_ = json.Unmarshal(o, &f) // newOrder wrote it
	return f
}

// numberOf returns the number of the message that has exactly this payload.
func (o order) numberOf(payload []byte) (int, bool) {
	const tail = len(orderHead) + numberWidth
	if len(payload) != len(o) || !bytes.HasPrefix(payload, o[:len(orderHead)]) || !bytes.Equal(payload[tail:], o[tail:]) {
		return 0, false
	}
	return readNumber(payload[len(orderHead):])
}

// numbered returns the payload of message n.
func (o order) numbered(n int) []byte {
	payload := bytes.Clone(o)
	stampNumber(payload[len(orderHead):], n)
	return payload
}

// stampNumber overwrites the start of b with n.
func stampNumber(b []byte, n int) {
	for i := numberWidth - 1; i >= 0; i-- {
		b[i], n = "0123456789"[n%10], n/10
	}
}

func readNumber(b []byte) (n int, ok bool) {
	if len(b) < numberWidth {
		return 0, false
	}
	for _, digit := range b[:numberWidth] {
		if digit < '0' || digit > '9' {
			return 0, false
		}
		n = n*10 + int(digit-'0')
	}
	return n, true
}
