package broker

import (
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/rules/relation"
	"github.com/sidepost/sidepost/rules/schema"
)

type storedSchema struct {
	id      uint64
	history schema.History
}

// Schema returns a schema's revisions, which must not be modified.
func (b *Broker) Schema(name string) (schema.History, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if s, ok := b.schemas[name]; ok {
		return s.history, nil
	}
	return nil, relation.NotFound("schema", name)
}

// SchemaRevision returns one revision, or the newest if the ID is empty.
func (b *Broker) SchemaRevision(name, revisionID string) (schema.Kept, error) {
	history, _ := b.Schema(name) // none if it does not exist
	return relation.Revision(history, name, revisionID)
}

// Schemas returns the newest revision of every schema, by name.
func (b *Broker) Schemas() []*pubsubpb.Schema {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return relation.ByName(b.schemas, func(s storedSchema) *pubsubpb.Schema { return s.history[0].Schema })
}

// CreateSchema adds a schema, and returns its first revision.
func (b *Broker) CreateSchema(definition *pubsubpb.Schema) (*pubsubpb.Schema, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	if _, ok := b.schemas[definition.GetName()]; ok {
		return nil, relation.AlreadyExists("schema", definition.GetName())
	}
	return b.addRevision(storedSchema{id: b.lastID.next()}, definition)
}

// CommitSchema adds a revision, if it and the schema's others can read each other's messages.
func (b *Broker) CommitSchema(definition *pubsubpb.Schema) (*pubsubpb.Schema, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	s, ok := b.schemas[definition.GetName()]
	if !ok {
		return nil, relation.NotFound("schema", definition.GetName())
	}
	return b.addRevision(s, definition)
}

func (b *Broker) addRevision(s storedSchema, definition *pubsubpb.Schema) (_ *pubsubpb.Schema, err error) {
	if s.history, err = relation.WithRevision(s.history, definition); err != nil {
		return nil, err
	}
	return s.history[0].Schema, b.putSchema(s)
}

func (b *Broker) putSchema(s storedSchema) error {
	var value []byte
	for _, revision := range s.history {
		value = append(value, resourceField(revision.Schema)...)
	}
	return b.change(func() { b.schemas[s.history[0].GetName()] = s }, write{schemasBucket, s.id, value})
}

func (b *Broker) loadSchema(id uint64, value []byte) error {
	s := storedSchema{id: id}
	revisions := wire.Read(value)
	for revisions.Next() {
		revision := &pubsubpb.Schema{}
		if err := proto.Unmarshal(revisions.Bytes, revision); err != nil {
			return err
		}
		s.history = append(s.history, schema.Keep(revision))
		b.schemas[revision.GetName()] = s
	}
	return revisions.Err()
}

// DeleteSchemaRevision removes one revision, and returns the newest that is left.
func (b *Broker) DeleteSchemaRevision(name, revisionID string) (_ *pubsubpb.Schema, err error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	s := b.schemas[name]
	if s.history, err = relation.WithoutRevision(s.history, name, revisionID, b.Topics()); err != nil {
		return nil, err
	}
	return s.history[0].Schema, b.putSchema(s)
}

// DeleteSchema removes a schema. Its topics then refuse every publish.
func (b *Broker) DeleteSchema(name string) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	s, ok := b.schemas[name]
	if !ok {
		return relation.NotFound("schema", name)
	}
	writes := []write{{schemasBucket, s.id, nil}, {policiesBucket, s.id, nil}}
	orphans := map[*topic]*pubsubpb.Topic{}
	for _, t := range b.topics {
		if t.settings.Load().GetSchemaSettings().GetSchema() == name {
			orphans[t] = relation.Orphaned(t.settings.Load())
			writes = append(writes, t.write(orphans[t]))
		}
	}
	return b.change(func() {
		delete(b.schemas, name)
		delete(b.policies, s.id)
		for t, settings := range orphans {
			t.settings.Store(settings)
		}
	}, writes...)
}

func (b *Broker) checkSchemaSettings(topic, before *pubsubpb.Topic) error {
	return relation.CheckSchemaSettings(topic, before, b.schemas[topic.GetSchemaSettings().GetSchema()].history)
}
