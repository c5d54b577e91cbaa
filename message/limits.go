package message

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Pub/Sub's limits on what is published.
const (
	MaxRequestBytes        = 10_000_000
	MaxRequestMessages     = 1000
	MaxAttributes          = 100
	MaxAttributeKeyBytes   = 256
	MaxAttributeValueBytes = 1024
	MaxOrderingKeyBytes    = 1024
)

// The attributes that say how a message of a topic with a schema is encoded.
const (
	SchemaNameAttribute     = "googclient_schemaname"
	SchemaEncodingAttribute = "googclient_schemaencoding"
	SchemaRevisionAttribute = "googclient_schemarevisionid"
)

// The attributes in which Google's clients pass on the publisher's trace.
const (
	TraceParentAttribute = "googclient_traceparent"
	TraceStateAttribute  = "googclient_tracestate"
)

// Check reports why Pub/Sub would refuse to publish m.
func (m *Message) Check() error {
	switch {
	case len(m.Data) == 0 && len(m.Attributes) == 0:
		return errors.New("a message needs data or at least one attribute")
	case len(m.Data) > MaxRequestBytes:
		return fmt.Errorf("the data has %d bytes; the limit is %d", len(m.Data), MaxRequestBytes)
	case len(m.Attributes) > MaxAttributes:
		return ErrTooManyAttributes
	case len(m.OrderingKey) > MaxOrderingKeyBytes:
		return fmt.Errorf("the ordering key has %d bytes; the limit is %d", len(m.OrderingKey), MaxOrderingKeyBytes)
	case !utf8.ValidString(m.OrderingKey):
		return errors.New("the ordering key is not valid UTF-8")
	}
	for _, a := range m.Attributes {
		switch {
		case a.Key == "" || len(a.Key) > MaxAttributeKeyBytes:
			return fmt.Errorf("attribute key %.40q has %d bytes; it needs 1 to %d", a.Key, len(a.Key), MaxAttributeKeyBytes)
		case len(a.Value) > MaxAttributeValueBytes:
			return fmt.Errorf("attribute %q has %d bytes; the limit is %d", a.Key, len(a.Value), MaxAttributeValueBytes)
		case !utf8.ValidString(a.Key) || !utf8.ValidString(a.Value):
			return fmt.Errorf("attribute %q is not valid UTF-8; put binary values in the data", a.Key)
		case reserved(a.Key):
			return fmt.Errorf("attribute key %q is reserved: keys may not start with \"goog\"", a.Key)
		}
	}
	return nil
}

func reserved(key string) bool {
	if len(key) < 4 || !strings.EqualFold(key[:4], "goog") {
		return false
	}
	switch key {
	case SchemaNameAttribute, SchemaEncodingAttribute, SchemaRevisionAttribute, TraceParentAttribute, TraceStateAttribute:
		return false
	}
	return true
}
