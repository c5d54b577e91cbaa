// Package row turns Pub/Sub messages into the protobuf rows that BigQuery's
// Storage Write API takes. A Table is compiled once; its Encoders then go from
// JSON, Avro or protobuf input straight to wire bytes.
package row

import (
	"slices"

	"cloud.google.com/go/bigquery/storage/apiv1/storagepb"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
)

// Options are the parts of a subscription that shape its rows.
type Options struct {
	// Subscription is the full resource name, for the subscription_name column.
	Subscription string
	Config       *pubsubpb.BigQueryConfig
	// Base64Decimals reads base64 in a decimal column as BigQuery's byte form.
	Base64Decimals bool
	// File says that the rows go to a file, which takes no changes.
	File bool
}

// A Schema is a table's columns.
type Schema struct {
	*storagepb.TableSchema
	// HalfEven has the paths of the columns that are known to have ROUND_HALF_EVEN.
	// A schema file tells that, and the Storage Write API does not.
	HalfEven []string
}

// Equal reports whether two schemas are the same.
func (s Schema) Equal(other Schema) bool {
	return proto.Equal(s.TableSchema, other.TableSchema) && slices.Equal(s.HalfEven, other.HalfEven)
}

type mode uint8

const (
	modeData mode = iota
	modeTableSchema
	modeTopicSchema
)

// A Table is a table schema compiled for one subscription. It never changes,
// and is safe for concurrent use.
type Table struct {
	root           *record
	columns        int // at every depth
	mode           mode
	dropUnknown    bool
	file           bool
	base64Decimals bool
	metadata       *metadata // nil unless it is written

	// data is nil if the table cannot take whole payloads, and noData says why.
	data   *column
	noData Mismatch

	changeType *column // nil in modeData, and for a file
}

// NewTable compiles s. Its error is a *Mismatch.
func NewTable(s Schema, o Options) (*Table, error) {
	b := compiler{halfEven: s.HalfEven, file: o.File}
	t := &Table{root: b.record("", s.GetFields(), 0), dropUnknown: o.Config.GetDropUnknownFields(), base64Decimals: o.Base64Decimals, file: o.File}
	switch {
	case o.Config.GetUseTableSchema():
		t.mode = modeTableSchema
	case o.Config.GetUseTopicSchema():
		t.mode = modeTopicSchema
	}
	if o.Config.GetWriteMetadata() {
		t.metadata = newMetadata(t.root, o.Subscription, &b.Mismatch)
	}
	t.findData()
	if t.mode == modeData {
		b.Problems = append(b.Problems, t.noData.Problems...)
	} else if !o.File {
		t.changeType = b.add(t.root, &storagepb.TableFieldSchema{Name: "_CHANGE_TYPE", Type: typeString}, 0)
		t.changeType.role = roleChangeType
		b.add(t.root, &storagepb.TableFieldSchema{Name: "_CHANGE_SEQUENCE_NUMBER", Type: typeString}, 0).role = roleChangeSequence
	}
	if err := b.err(); err != nil {
		return nil, err
	}
	t.columns = b.columns
	return t, nil
}

// findData finds the column for whole payloads. Topic-schema mode needs it too
// when the topic has no schema.
func (t *Table) findData() {
	data := t.root.expect("data", "without a topic or table schema the payload goes there", &t.noData, typeBytes, typeString, typeJSON)
	for _, c := range t.root.columns {
		defaulted := c.hasDefault && t.mode == modeData // see Descriptor
		if c.required && c.role == rolePayload && c != t.root.find("data") && !defaulted {
			t.noData.addf("column %q is REQUIRED, but nothing is written to it: make it NULLABLE", c.path)
		}
	}
	if t.noData.err() == nil {
		t.data = data
	}
}

// expect returns the named column if it holds one value of one of the types.
func (r *record) expect(name, purpose string, m *Mismatch, types ...columnType) *column {
	want := typeNames(types)
	switch c := r.find(name); {
	case c == nil:
		m.addf("column %q (%s) is missing: %s", name, want, purpose)
	case c.repeated || !slices.Contains(types, c.kind):
		m.addf("column %q is %s, but must be %s", c.path, c.declaration(), want)
	default:
		return c
	}
	return nil
}

func (c *column) declaration() string {
	if c.repeated {
		return "REPEATED " + typeName(c.kind)
	}
	return typeName(c.kind)
}
