package row

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/sidepost/sidepost/internal/wire"
)

var byteOrderMark = []byte("\uFEFF")

// writeJSON writes the columns that a JSON object names.
func (e *Encoder) writeJSON(data []byte) error {
	data = bytes.TrimPrefix(data, byteOrderMark)
	s := &e.json
	s.reset(data)
	if s.peek() != '{' {
		return &Error{Reason: "the message must be a JSON object, but is " + quote(wire.Text(data))}
	}
	err := e.jsonObject(e.table.root)
	if err == nil {
		s.end()
	} else if s.err == nil {
		// No change to the table helps a message that is malformed further on.
		s.err = s.validate(data, maxJSONDepth+2*(maxRecordDepth+1))
	}
	if s.err != nil {
		return &Error{Reason: "the message is " + s.err.Error()}
	}
	return err
}

func (e *Encoder) jsonObject(r *record) error {
	s := &e.json
	e.objects++
	object, required, next := e.objects, 0, 0
	for more := s.enter('}'); more; more = s.next('}') {
		key := wire.Text(s.text())
		// Keys mostly come in the order of the columns.
		var c *column
		if next < len(r.columns) && r.columns[next].name == key {
			c = r.columns[next]
		} else {
			c = r.find(key)
		}
		if c == nil || c.role == roleMetadata {
			if !e.table.dropUnknown {
				return e.table.unknownKey(r, key, c)
			}
			e.info.Dropped++
			s.skip(maxJSONDepth)
			continue
		}
		if e.seen[c.id] == object {
			return c.refuse(fmt.Sprintf("the key %s is the second for this column", quote(key)))
		}
		e.seen[c.id], next = object, int(c.number)
		if c.required {
			required++
		}
		if err := e.jsonColumn(c); err != nil {
			return err
		}
	}
	if required < r.required {
		for _, c := range r.columns {
			if c.required && c.role == rolePayload && e.seen[c.id] != object {
				return c.refuse("it is REQUIRED, but the message has no value for it")
			}
		}
	}
	return nil
}

func (t *Table) unknownKey(r *record, key string, metadata *column) error {
	missing, orDrop := "the table has no such column: add it", " or set drop_unknown_fields"
	if t.file {
		missing, orDrop = "the columns file has no such column: add it and reload", ", or remove the key with a transform"
	}
	if metadata != nil {
		return metadata.refuse("write_metadata fills it, so the message cannot: rename the key" + orDrop)
	}
	return &Error{
		Column:         r.prefix + strings.Clone(shorten(key)), // key is borrowed
		Reason:         missing + orDrop,
		SchemaMismatch: true,
	}
}

func (e *Encoder) jsonColumn(c *column) error {
	s := &e.json
	switch first := s.peek(); {
	case first == 'n':
		s.token()
		if c.required {
			return c.refuse("it is REQUIRED, but the value is null")
		}
		return nil
	case !c.repeated:
		return e.jsonValue(c, first)
	case first != '[':
		return c.refuse(fmt.Sprintf("it is REPEATED, but %s is not an array", quote(wire.Text(s.skip(maxJSONDepth)))))
	}
	for more := s.enter(']'); more; more = s.next(']') {
		first := s.peek()
		if first == 'n' {
			return c.refuse(nullElement)
		}
		if err := e.jsonValue(c, first); err != nil {
			return err
		}
	}
	return nil
}

const nullElement = "a BigQuery array cannot hold null"

func (e *Encoder) jsonValue(c *column, first byte) error {
	s := &e.json
	if first == '{' && c.fields != nil {
		start := e.open(c)
		if err := e.jsonObject(c.fields); err != nil {
			return err
		}
		return e.close(c, start)
	}
	var v value
	switch first {
	case '"':
		v.kind, v.bytes, v.validUTF8 = textValue, s.text(), true
	case '{', '[':
		v.kind, v.bytes = jsonValue, s.skip(maxJSONDepth)
	case 't', 'f':
		s.skip(0)
		v = boolOf(first == 't')
	default:
		v.kind, v.bytes = numberValue, s.skip(0)
	}
	if s.err != nil {
		return s.err
	}
	return e.write(c, &v)
}
