package main

import (
	"bytes"
	"fmt"
	"strings"
)

const (
	// A message's number is written at a fixed width, so that copies of one
	// encoded message need only be stamped.
	numberWidth = 9
	maxCount    = 999_999_999
	maxSize     = 10_000_000

	orderHead = `{"id":"`
	orderTail = `","customer":"Ada Example","quantity":3,"total":59.97,"paid":true,"tags":["gift","express","fragile"],` +
		`"address":{"street":"1 Example Street","city":"Springfield","zip":"12345"},"note":"%s"}`
	// briefTail is for sizes too small for every field.
	briefTail = `","quantity":3,"total":59.97,"paid":true,"note":"%s"}`
)

var orderAttributes = map[string]string{"region": "europe", "type": "order.created"}

// order is the payload of message 0: JSON with six scalar fields, an array and
// a nested record. Other messages differ in the id alone.
type order []byte

func newOrder(size int) (order, error) {
	id := orderHead + strings.Repeat("0", numberWidth)
	layout := id + orderTail
	if size < len(layout) {
		layout = id + briefTail
	}
	least := len(layout) - len("%s")
	if size < least || size > maxSize {
		return nil, fmt.Errorf("the size must be from %d to %d", least, maxSize)
	}
	const words = "leave it with a neighbour "
	note := strings.Repeat(words, size/len(words))[:size-least]
	return fmt.Appendf(nil, layout, note), nil
}

// numberOf returns the number of the message that has exactly this payload.
func (o order) numberOf(payload []byte) (int, bool) {
	const tail = len(orderHead) + numberWidth
	if len(payload) != len(o) || !bytes.HasPrefix(payload, o[:len(orderHead)]) || !bytes.Equal(payload[tail:], o[tail:]) {
		return 0, false
	}
	return readNumber(payload[len(orderHead):])
}

// brief reports whether the order lacks its customer, tags and address.
func (o order) brief() bool { return !bytes.Contains(o, []byte(`"customer"`)) }

// note returns the text that pads the order to its size.
func (o order) note() []byte {
	_, rest, _ := bytes.Cut(o, []byte(`"note":"`))
	return bytes.TrimSuffix(rest, []byte(`"}`))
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
