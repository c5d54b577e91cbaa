package row

import (
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/schema"
)

// Info describes an encoded row.
type Info struct {
	// CDC says that the row has a change type, and so follows Descriptor(true).
	CDC bool
	// Sequenced says that the change has a sequence number.
	Sequenced bool
	// Dropped counts the fields that drop_unknown_fields discarded.
	Dropped int
}

// An Encoder writes rows for one table. It holds scratch space, so only one
// goroutine may use it at a time.
type Encoder struct {
	table *Table

	// The row being written.
	out  []byte
	info Info

	// seen holds, by column id, the last JSON object to name the column.
	// Numbering the objects saves clearing it for each of them.
	seen    []uint64
	objects uint64

	json, embedded scanner // of the payload, and of JSON within a value

	text    []byte // a value on its way to write
	scratch []byte // write's own
	digits  []byte // a decimal's
	zones   map[string]*time.Location

	topic topicState
}

// NewEncoder returns an Encoder for t.
func (t *Table) NewEncoder() *Encoder {
	return &Encoder{table: t, seen: make([]uint64, t.columns), zones: map[string]*time.Location{}}
}

// Append appends m's row to dst. In topic-schema mode rev and enc say how the
// payload is written, and a nil rev means that the topic has no schema; the
// other modes ignore them. An error is an *Error, and comes with dst as it was.
func (e *Encoder) Append(dst []byte, m *message.Message, rev *schema.Revision, enc pubsubpb.Encoding) ([]byte, Info, error) {
	e.out, e.info = dst, Info{}
	err := e.writeRow(m, rev, enc)
	out := e.out
	// An idle Encoder must not keep a batch in memory.
	e.out = nil
	e.json.reset(nil)
	e.embedded.reset(nil)
	if err != nil {
		return dst, Info{}, err
	}
	return out, e.info, nil
}

func (e *Encoder) writeRow(m *message.Message, rev *schema.Revision, enc pubsubpb.Encoding) (err error) {
	t := e.table
	switch {
	case t.mode == modeTableSchema:
		err = e.writeJSON(m.Data)
	case t.mode == modeTopicSchema && rev != nil:
		err = e.writeDatum(m.Data, rev, enc)
	case t.data == nil:
		err = &Error{Reason: "the message has no topic schema: " + t.noData.Error(), SchemaMismatch: true}
	case t.data.kind == typeBytes:
		err = e.write(t.data, &value{kind: bytesValue, bytes: m.Data})
	default:
		err = e.write(t.data, &value{kind: textValue, bytes: m.Data})
	}
	switch {
	case err != nil:
		return err
	case e.info.Sequenced && !e.info.CDC:
		return t.changeType.refuse("a message with _CHANGE_SEQUENCE_NUMBER must set it to UPSERT or DELETE")
	case t.metadata != nil:
		return e.writeMetadata(t.metadata, m)
	}
	return nil
}
