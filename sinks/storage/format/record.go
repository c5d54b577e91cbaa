package format

import (
	"context"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/schema"
)

const orderingKeyName = "ordering_key"

// A record is a message as an Avro datum. It comes in two pieces so that the
// payload need not be copied to join the other fields.
type record struct {
	head, tail []byte
	definition string
	revision   *schema.Revision // nil unless the schema is the topic's
}

// An encoder makes records, each valid until the next.
type encoder struct {
	*Format
	fields []byte // all but the payload
	datum  []byte // a JSON payload in binary encoding

	// The revision last met, and the schema of its files.
	revision *schema.Revision
	defined  string
}

func (e *encoder) encode(ctx context.Context, m *message.Message) (record, error) {
	e.fields = e.fields[:0]
	definition := plainDefinition
	if e.metadata {
		e.fields, definition = appendMetadata(e.fields, e.subscription, m), metadataDefinition
	}
	if e.topicSchema {
		datum, err := e.topicDatum(ctx, m)
		return record{head: datum, tail: e.fields, definition: e.defined, revision: e.revision}, err
	}
	e.fields = avro.AppendLong(e.fields, int64(len(m.Data)))
	return record{head: e.fields, tail: m.Data, definition: definition}, nil
}

// topicDatum returns m's payload in binary encoding, and notes its revision.
func (e *encoder) topicDatum(ctx context.Context, m *message.Message) ([]byte, error) {
	rev, encoding, err := e.schemas.Of(ctx, m)
	if err != nil {
		return nil, err
	}
	if rev == nil || rev != e.revision {
		definition, err := e.definition(rev)
		if err != nil {
			return nil, &proxy.Refused{Reason: err.Error(), State: proxy.StateSchemaMismatch}
		}
		e.revision, e.defined = rev, definition
	}
	datum, err := rev.Binary(&e.datum, m.Data, encoding)
	if err != nil {
		return nil, &proxy.Refused{Reason: "the message does not fit its topic schema: " + err.Error()}
	}
	return datum, nil
}

// appendMetadata writes the values of metadataFields.
func appendMetadata(b []byte, subscription string, m *message.Message) []byte {
	b = avro.AppendBytes(avro.AppendBytes(b, subscription), m.ID)
	b = avro.AppendLong(b, m.PublishTime.UnixMicro())

	// A key may occur only once, so an attribute named like the ordering key is kept in its stead.
	_, taken := m.Attributes.Get(orderingKeyName)
	if m.OrderingKey != "" && !taken {
		b = avro.AppendLong(b, int64(len(m.Attributes)+1))
		b = avro.AppendBytes(avro.AppendBytes(b, orderingKeyName), m.OrderingKey)
	} else if len(m.Attributes) > 0 {
		b = avro.AppendLong(b, int64(len(m.Attributes)))
	}
	for _, a := range m.Attributes {
		b = avro.AppendBytes(avro.AppendBytes(b, a.Key), a.Value)
	}
	return avro.AppendLong(b, 0)
}
