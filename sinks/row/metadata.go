package row

import (
	"encoding/json/jsontext"

	"github.com/sidepost/sidepost/message"
)

const orderingKeyName = "ordering_key"

// metadata is the columns that write_metadata fills.
type metadata struct {
	subscription                      []byte
	name, id, publishTime, attributes *column
}

func newMetadata(root *record, subscription string, m *Mismatch) *metadata {
	claim := func(name string, types ...columnType) *column {
		if c := root.find(name); c != nil {
			c.role = roleMetadata
			if c.required {
				root.required--
			}
		}
		return root.expect(name, "write_metadata needs it", m, types...)
	}
	return &metadata{
		subscription: []byte(subscription),
		name:         claim("subscription_name", typeString),
		id:           claim("message_id", typeString),
		publishTime:  claim("publish_time", typeTimestamp),
		attributes:   claim("attributes", typeString, typeJSON),
	}
}

func (e *Encoder) writeMetadata(md *metadata, m *message.Message) error {
	e.text = append(e.text[:0], m.ID...)
	e.text = appendAttributes(e.text, m)
	for _, field := range [...]struct {
		column *column
		value  value
	}{
		{md.name, value{kind: textValue, bytes: md.subscription}},
		{md.id, value{kind: textValue, bytes: e.text[:len(m.ID)]}},
		{md.publishTime, timeOf(m.PublishTime.UnixMicro())},
		{md.attributes, value{kind: textValue, bytes: e.text[len(m.ID):]}},
	} {
		if err := e.write(field.column, &field.value); err != nil {
			return err
		}
	}
	return nil
}

// appendAttributes writes a JSON object. A key may occur only once, so an
// attribute named like the ordering key is kept in its stead.
func appendAttributes(dst []byte, m *message.Message) []byte {
	dst = append(dst, '{')
	for _, a := range m.Attributes {
		dst = appendQuoted(appendKey(dst, a.Key), a.Value)
	}
	if _, taken := m.Attributes.Get(orderingKeyName); m.OrderingKey != "" && !taken {
		dst = appendQuoted(appendKey(dst, orderingKeyName), m.OrderingKey)
	}
	return append(dst, '}')
}

// appendKey starts a member of the JSON object that is open in dst.
func appendKey(dst []byte, key string) []byte {
	if dst[len(dst)-1] != '{' {
		dst = append(dst, ',')
	}
	return append(appendQuoted(dst, key), ':')
}

func appendQuoted[T string | []byte](dst []byte, text T) []byte {
	// The only error is for invalid UTF-8, which is written as U+FFFD.
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}
