package message

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/internal/wire"
)

// Field numbers of google.pubsub.v1.PubsubMessage.
const (
	fieldData        = 1
	fieldAttributes  = 2
	fieldID          = 3
	fieldPublishTime = 4
	fieldOrderingKey = 5
)

// maxDecodedAttributes is far above what Pub/Sub allows. It only keeps a
// hostile request from taking many times its size in memory.
const maxDecodedAttributes = 1000

// ErrTooManyAttributes is returned for a message that no broker would accept.
var ErrTooManyAttributes = errors.New("more than 100 attributes")

// A Decoder reads PubsubMessage protobufs. The messages of one Decoder share
// allocations, so use one per batch. The zero value is ready.
type Decoder struct {
	spare Attributes // empty, with the capacity left from the last allocation
	chunk int        // size of that allocation
	text  strings.Builder
}

// Decode sets m from b. The result points into b, which must not change while
// m is in use. Text is not checked for valid UTF-8.
func (d *Decoder) Decode(b []byte, m *Message) error {
	*m = Message{}
	attrs := d.spare
	var err error
	f := wire.Read(b)
	for err == nil && f.Next() {
		switch f.Number {
		case fieldData:
			m.Data = slices.Clip(f.Bytes)
		case fieldAttributes:
			if len(attrs) == maxDecodedAttributes {
				return ErrTooManyAttributes
			}
			if len(attrs) == cap(attrs) {
				d.chunk = min(max(4, 2*d.chunk), 128)
				attrs = slices.Grow(attrs, d.chunk)
			}
			attrs = append(attrs, Attribute{})
			err = decodeAttribute(f.Bytes, &attrs[len(attrs)-1])
		case fieldID:
			m.ID = f.Text()
		case fieldPublishTime:
			m.PublishTime, err = decodeTime(f.Bytes)
		case fieldOrderingKey:
			m.OrderingKey = f.Text()
		}
	}
	if err := errors.Join(err, f.Err()); err != nil {
		return fmt.Errorf("decode message: %w", err)
	}
	if len(attrs) > 0 {
		m.Attributes = slices.Clip(normalize(attrs))
		d.spare = attrs[len(attrs):]
	}
	return nil
}

// Detach copies the text of a decoded message, so that only its Data still
// points into what it was decoded from.
func (d *Decoder) Detach(m *Message) {
	m.ID, m.OrderingKey = d.copyOf(m.ID), d.copyOf(m.OrderingKey)
	for i, a := range m.Attributes {
		m.Attributes[i] = Attribute{d.copyOf(a.Key), d.copyOf(a.Value)}
	}
}

func (d *Decoder) copyOf(s string) string {
	if size := d.text.Cap(); len(s) > size-d.text.Len() {
		d.text.Reset()
		d.text.Grow(max(len(s), min(max(128, 2*size), 4096)))
	}
	start := d.text.Len()
	d.text.WriteString(s)
	return d.text.String()[start:]
}

func decodeAttribute(b []byte, a *Attribute) error {
	f := wire.Read(b)
	for f.Next() {
		switch f.Number {
		case 1:
			a.Key = f.Text()
		case 2:
			a.Value = f.Text()
		}
	}
	return f.Err()
}

func decodeTime(b []byte) (time.Time, error) {
	var seconds, nanos int64
	f := wire.Read(b)
	for f.Next() {
		switch f.Number {
		case 1:
			seconds = int64(f.Bits)
		case 2:
			nanos = int64(int32(f.Bits))
		}
	}
	return time.Unix(seconds, nanos).UTC(), f.Err()
}

// normalize sorts attrs in place. Of equal keys the last wins, as in a protobuf map.
func normalize(attrs Attributes) Attributes {
	for i := 1; i < len(attrs); i++ {
		if attrs[i-1].Key >= attrs[i].Key {
			slices.Reverse(attrs)
			slices.SortStableFunc(attrs, byKey)
			return slices.CompactFunc(attrs, func(a, b Attribute) bool { return a.Key == b.Key })
		}
	}
	return attrs
}

// AppendContent appends the fields of a PubsubMessage that its publisher
// chooses: data, attributes and ordering key.
func (m *Message) AppendContent(b []byte) []byte {
	if len(m.Data) > 0 {
		b = wire.AppendField(b, fieldData, m.Data)
	}
	for _, a := range m.Attributes {
		b = wire.AppendHeader(b, fieldAttributes, wire.FieldSize(len(a.Key))+wire.FieldSize(len(a.Value)))
		b = wire.AppendField(wire.AppendField(b, 1, a.Key), 2, a.Value)
	}
	if m.OrderingKey != "" {
		b = wire.AppendField(b, fieldOrderingKey, m.OrderingKey)
	}
	return b
}

// AppendStamp appends the fields of a PubsubMessage that its broker chooses.
// Together with the content, in either order, they make the whole message.
func AppendStamp(b, id []byte, published time.Time) []byte {
	seconds, nanos := uint64(published.Unix()), uint64(published.Nanosecond())
	b = wire.AppendField(b, fieldID, id)
	b = wire.AppendHeader(b, fieldPublishTime, 2+protowire.SizeVarint(seconds)+protowire.SizeVarint(nanos))
	return wire.AppendVarint(wire.AppendVarint(b, 1, seconds), 2, nanos)
}
