package jetstream

import (
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sidepost/sidepost/message"
)

const (
	// formatHeader marks a body as a PubsubMessage, since headers cannot hold every attribute.
	formatHeader = "Sidepost-Format"
	formatProto  = "pubsub"
	// keyHeader lets a plain NATS publisher choose an ordering key other than the subject.
	keyHeader = "Sidepost-Ordering-Key"
)

// marked reports whether Sidepost published msg. If its body is empty, a transform dropped it.
func marked(msg *nats.Msg) bool { return msg.Header.Get(formatHeader) == formatProto }

// markOnly is shared by messages, and never written.
var markOnly = nats.Header{formatHeader: {formatProto}}

// encode addresses m to the partition of key, or without a key to any. Its body is in room, if that is enough.
func encode(stream, key string, m *message.Message, room []byte) nats.Msg {
	partition := rand.IntN(partitions)
	if key != "" {
		partition = int(crc32.ChecksumIEEE([]byte(key)) % partitions)
	}
	return nats.Msg{Subject: partitionSubject(stream, partition), Header: markOnly, Data: m.AppendContent(room[:0:len(room)])}
}

// encodedSize is at least what encode needs.
func encodedSize(m *message.Message) int { return m.Size() + 10*len(m.Attributes) + 8 }

// decode sets m's data, attributes and ordering key. The data points into msg.
func decode(d *message.Decoder, msg *nats.Msg, m *message.Message) {
	if marked(msg) && d.Decode(msg.Data, m) == nil {
		d.Detach(m) // or d would keep the payloads of its last few dozen messages
		return
	}
	*m = message.Message{Data: msg.Data, OrderingKey: validText(msg.Subject)}
	attrs := make([]message.Attribute, 0, len(msg.Header))
	for key, values := range msg.Header {
		value := validText(strings.Join(values, ", "))
		if strings.EqualFold(key, keyHeader) {
			if value != "" {
				m.OrderingKey = value
			}
		} else {
			attrs = append(attrs, message.Attribute{Key: validText(key), Value: value})
		}
	}
	m.Attributes = m.Attributes.Merge(attrs...)
}

// validText makes UTF-8 of a subject or header, which NATS lets be any bytes.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// read decodes a message of f's stream, and reports false for the place of one that a transform dropped.
func (f *feed) read(d *message.Decoder, msg *nats.Msg, seq uint64, stored time.Time, m *message.Message) bool {
	decode(d, msg, m)
	m.ID, m.PublishTime = strconv.FormatUint(f.Numbering.id(seq), 10), stored.UTC().Truncate(time.Millisecond)
	return len(msg.Data) > 0 || !marked(msg)
}
