// Package message defines the Pub/Sub message that every part of Sidepost
// passes around, and reads and writes its protobuf form without copying.
package message

import (
	"bytes"
	"slices"
	"strings"
	"time"
)

// TimeLayout is how Pub/Sub writes a publish time in push requests. Apply it to UTC.
const TimeLayout = "2006-01-02T15:04:05.000Z07:00"

// A Message is one published event.
//
// Its fields may point into a buffer shared with the rest of its batch. Never
// write through them, and clone whatever must outlive the delivery: the memory
// of Data may be reused, and text keeps its whole buffer alive.
type Message struct {
	ID          string
	Data        []byte
	Attributes  Attributes
	OrderingKey string
	PublishTime time.Time
	// Attempt counts deliveries from 1. Zero means that they are not counted,
	// which is what a destination sees without a dead-letter policy.
	Attempt int
}

// Size is what m counts for in flow control and batch limits.
func (m *Message) Size() int {
	size := len(m.Data) + len(m.OrderingKey)
	for _, a := range m.Attributes {
		size += len(a.Key) + len(a.Value)
	}
	return size
}

// Clone returns a copy that shares no memory with m.
func (m *Message) Clone() Message {
	c := *m
	c.ID = strings.Clone(m.ID)
	c.Data = bytes.Clone(m.Data)
	c.OrderingKey = strings.Clone(m.OrderingKey)
	c.Attributes = slices.Clone(m.Attributes)
	for i, a := range c.Attributes {
		c.Attributes[i] = Attribute{strings.Clone(a.Key), strings.Clone(a.Value)}
	}
	return c
}

// An Attribute is one key and its value.
type Attribute struct{ Key, Value string }

// Attributes are sorted by key, and each key occurs once. Unlike a map, they
// cost no allocation per message.
type Attributes []Attribute

// FromMap returns the attributes in m.
func FromMap(m map[string]string) Attributes {
	var attrs Attributes
	for key, value := range m {
		attrs = append(attrs, Attribute{key, value})
	}
	slices.SortFunc(attrs, byKey)
	return attrs
}

// Map returns the attributes as a new map.
func (as Attributes) Map() map[string]string {
	m := make(map[string]string, len(as))
	for _, a := range as {
		m[a.Key] = a.Value
	}
	return m
}

// Get returns the value of key, and whether it is present.
func (as Attributes) Get(key string) (string, bool) {
	for _, a := range as {
		if a.Key == key {
			return a.Value, true
		}
	}
	return "", false
}

// With returns a copy in which key has value.
func (as Attributes) With(key, value string) Attributes { return as.Merge(Attribute{key, value}) }

// Merge returns a copy with more attributes, which replace any of the same key.
func (as Attributes) Merge(more ...Attribute) Attributes { return normalize(slices.Concat(as, more)) }

func byKey(a, b Attribute) int { return strings.Compare(a.Key, b.Key) }
