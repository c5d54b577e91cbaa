package format

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/rules/schema"
)

// The schemas that Pub/Sub documents.
const (
	metadataFields = `{"name":"subscription_name","type":"string"},` +
		`{"name":"message_id","type":"string"},` +
		`{"name":"publish_time","type":{"type":"long","logicalType":"timestamp-micros"}},` +
		`{"name":"attributes","type":{"type":"map","values":"string"}}`
	dataField = `{"name":"data","type":"bytes"}`

	plainDefinition    = `{"type":"record","namespace":"com.google.pubsub","name":"PubsubMessage","fields":[` + dataField + `]}`
	metadataDefinition = `{"type":"record","namespace":"com.google.pubsub","name":"PubsubMessageWithMetadata","fields":[` + metadataFields + `,` + dataField + `]}`
)

var metadataNames = []string{"subscription_name", "message_id", "publish_time", "attributes"}

// definition returns the schema of a file that holds messages of rev.
func (f *Format) definition(rev *schema.Revision) (string, error) {
	switch {
	case rev == nil:
		return "", errors.New("use_topic_schema needs an Avro schema, but the topic has none: give it one, or turn use_topic_schema off")
	case rev.Avro == nil:
		return "", errors.New("use_topic_schema needs an Avro schema, but the topic's is Protocol Buffers: turn use_topic_schema off")
	case !f.metadata:
		return string(unwrap(jsontext.Value(rev.Avro.Definition))), nil
	}
	if err := checkExtensible(rev.Avro.Root); err != nil {
		return "", fmt.Errorf("write_metadata cannot add its fields to the topic schema, %w: change the schema, or turn write_metadata off", err)
	}
	extended, err := withMetadata(unwrap(jsontext.Value(rev.Avro.Definition)))
	return string(extended), err
}

func checkExtensible(root *avro.Type) error {
	if root.Kind != avro.Record {
		return fmt.Errorf("which is of type %s, not a record", root.Kind)
	}
	for _, field := range root.Fields {
		if slices.Contains(metadataNames, field.Name) {
			return fmt.Errorf("which has a field named %q already", field.Name)
		}
	}
	// The inner records would be read as having the new fields too.
	inner := map[*avro.Type]bool{}
	collect(root, inner)
	if inner[root] {
		return fmt.Errorf("whose record %q contains itself", root.Name)
	}
	return nil
}

// collect adds the types that occur within t to found.
func collect(t *avro.Type, found map[*avro.Type]bool) {
	children := append([]*avro.Type{t.Elem}, t.Branches...)
	for _, field := range t.Fields {
		children = append(children, field.Type)
	}
	for _, child := range children {
		if child != nil && !found[child] {
			found[child] = true
			collect(child, found)
		}
	}
}

// unwrap removes each {"type": ...} around a definition, which not every reader accepts.
func unwrap(definition jsontext.Value) jsontext.Value {
	var outer struct {
		Type jsontext.Value `json:"type"`
	}
	if json.Unmarshal(definition, &outer, jsontext.AllowDuplicateNames(true)) != nil || outer.Type.Kind() != '{' {
		return definition
	}
	return unwrap(outer.Type)
}

// withMetadata appends the metadata fields to the definition of a record, and
// keeps all else that it says.
func withMetadata(record jsontext.Value) (jsontext.Value, error) {
	options := json.JoinOptions(jsontext.AllowDuplicateNames(true), json.Deterministic(true))
	var members map[string]jsontext.Value
	err := json.Unmarshal(record, &members, options)
	if err != nil {
		return nil, err
	}
	var own, added []jsontext.Value
	if err := errors.Join(json.Unmarshal(members["fields"], &own, options), json.Unmarshal([]byte("["+metadataFields+"]"), &added)); err != nil {
		return nil, err
	}
	if members["fields"], err = json.Marshal(append(own, added...), options); err != nil {
		return nil, err
	}
	return json.Marshal(members, options)
}
