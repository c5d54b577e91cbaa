package jetstream

import (
	"encoding/json/v2"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/rules/schema"
)

// A record is what one key of the catalog holds. A deleted one has no value.
type record struct {
	value        []byte
	topic        *topicRecord
	subscription *subscriptionRecord
	history      schema.History
}

// A topicRecord outlasts its topic for as long as a subscription reads its stream.
type topicRecord struct {
	Settings encoded[*pubsubpb.Topic] `json:"settings"`
	// Declared says that the settings last came from a replica's variables or file.
	Declared bool `json:"declared,omitzero"`
	Deleted  bool `json:"deleted,omitzero"`
	// Numbering is zero while the topic has no stream, since it only stands for foreign ones.
	Numbering numbering `json:"numbering,omitzero"`
}

type subscriptionRecord struct {
	Settings encoded[*pubsubpb.Subscription] `json:"settings"`
	Declared bool                            `json:"declared,omitzero"`
	Paused   bool                            `json:"paused,omitzero"`
	// TopicStream tells its topic from any other of that name.
	TopicStream string `json:"topicStream"`
	Feed        feed   `json:"feed"`
}

// encoded keeps a message in protobuf's binary form, which preserves the fields of a later version.
type encoded[M proto.Message] struct{ message M }

func (e encoded[M]) MarshalJSON() ([]byte, error) {
	value, err := proto.MarshalOptions{Deterministic: true}.Marshal(e.message)
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

func (e *encoded[M]) UnmarshalJSON(text []byte) error {
	var value []byte
	if err := json.Unmarshal(text, &value); err != nil {
		return err
	}
	e.message = e.message.ProtoReflect().Type().New().Interface().(M)
	return proto.Unmarshal(value, e.message)
}

func decodeRecord(key string, value []byte) (r record, err error) {
	r.value = value
	switch {
	case len(value) == 0:
	case strings.HasPrefix(key, topicPrefix):
		err = json.Unmarshal(value, &r.topic)
	case strings.HasPrefix(key, subscriptionPrefix):
		err = json.Unmarshal(value, &r.subscription)
	default:
		// Schemas share their kind of key with numberings.
		var list pubsubpb.ListSchemaRevisionsResponse
		if proto.Unmarshal(value, &list) == nil && len(list.Schemas) > 0 && recordKey(list.Schemas[0].GetName()) == key {
			for _, revision := range list.Schemas {
				r.history = append(r.history, schema.Keep(revision))
			}
		}
	}
	return r, err
}

// putJSON stores a value, unless the key has it already.
func putJSON[T topicRecord | subscriptionRecord | numbering](c *change, key string, value T) error {
	text, err := json.Marshal(value)
	if err != nil || string(text) == string(c.records[key].value) {
		return err
	}
	return c.put(key, text)
}

func (c *change) putTopic(stream string, r topicRecord) error {
	return putJSON(c, topicPrefix+stream, r)
}

func (c *change) putSubscription(r subscriptionRecord) error {
	return putJSON(c, subscriptionKey(r.Settings.message.GetName()), r)
}

func (c *change) putSchema(history schema.History) error {
	var list pubsubpb.ListSchemaRevisionsResponse
	for _, kept := range history {
		list.Schemas = append(list.Schemas, kept.Schema)
	}
	value, err := proto.Marshal(&list)
	if err != nil {
		return err
	}
	return c.put(recordKey(history[0].GetName()), value)
}
