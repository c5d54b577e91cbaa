package broker

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/rules"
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
	return nil, notFound("schema", name)
}

// SchemaRevision returns one revision, or the newest if the ID is empty.
func (b *Broker) SchemaRevision(name, revisionID string) (schema.Kept, error) {
	history, err := b.Schema(name)
	if err != nil {
		return schema.Kept{}, err
	}
	if kept, ok := history.Find(revisionID); ok {
		return kept, nil
	}
	return schema.Kept{}, notFound("schema revision", name+"@"+revisionID)
}

// Schemas returns the newest revision of every schema, by name.
func (b *Broker) Schemas() []*pubsubpb.Schema {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return byName(b.schemas, func(s storedSchema) *pubsubpb.Schema { return s.history[0].Schema })
}

// CreateSchema adds a schema, and returns its first revision.
func (b *Broker) CreateSchema(definition *pubsubpb.Schema) (*pubsubpb.Schema, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	if _, ok := b.schemas[definition.GetName()]; ok {
		return nil, alreadyExists("schema", definition.GetName())
	}
	return b.addRevision(storedSchema{id: b.lastID.next()}, definition)
}

// CommitSchema adds a revision, if it and the schema's others can read each other's messages.
func (b *Broker) CommitSchema(definition *pubsubpb.Schema) (*pubsubpb.Schema, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	s, ok := b.schemas[definition.GetName()]
	if !ok {
		return nil, notFound("schema", definition.GetName())
	}
	if len(s.history) >= rules.MaxRevisions {
		return nil, status.Errorf(codes.FailedPrecondition, "schema %s has %d revisions, which is the limit; delete one that no message needs", definition.GetName(), rules.MaxRevisions)
	}
	return b.addRevision(s, definition)
}

func (b *Broker) addRevision(s storedSchema, definition *pubsubpb.Schema) (*pubsubpb.Schema, error) {
	var id [4]byte
	_, _ = rand.Read(id[:]) // it never fails
	revision := proto.CloneOf(definition)
	revision.RevisionId, revision.RevisionCreateTime = hex.EncodeToString(id[:]), timestamppb.New(time.Now().Truncate(time.Millisecond))
	var err error
	if s.history, err = s.history.With(revision); err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "schema %s: %v", definition.GetName(), err)
	}
	return revision, b.putSchema(s)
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
func (b *Broker) DeleteSchemaRevision(name, revisionID string) (*pubsubpb.Schema, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	s := b.schemas[name]
	i := s.history.Index(revisionID)
	if i < 0 {
		return nil, notFound("schema revision", name+"@"+revisionID)
	}
	if len(s.history) == 1 {
		return nil, status.Errorf(codes.FailedPrecondition, "%s is the only revision of %s; delete the schema instead", revisionID, name)
	}
	for _, t := range b.topics {
		if settings := t.settings.Load().GetSchemaSettings(); settings.GetSchema() == name &&
			(settings.GetFirstRevisionId() == revisionID || settings.GetLastRevisionId() == revisionID) {
			return nil, status.Errorf(codes.FailedPrecondition, "revision %s bounds the range that %s accepts; update the topic first", revisionID, t.name())
		}
	}
	s.history = slices.Delete(slices.Clone(s.history), i, i+1)
	return s.history[0].Schema, b.putSchema(s)
}

// DeleteSchema removes a schema. Its topics then refuse every publish.
func (b *Broker) DeleteSchema(name string) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	s, ok := b.schemas[name]
	if !ok {
		return notFound("schema", name)
	}
	writes := []write{{schemasBucket, s.id, nil}, {policiesBucket, s.id, nil}}
	orphans := map[*topic]*pubsubpb.Topic{}
	for _, t := range b.topics {
		if t.settings.Load().GetSchemaSettings().GetSchema() == name {
			orphans[t] = proto.CloneOf(t.settings.Load())
			orphans[t].SchemaSettings.Schema = schema.DeletedName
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

// checkSchemaSettings requires newly set schema settings to name revisions that exist.
func (b *Broker) checkSchemaSettings(topic, before *pubsubpb.Topic) error {
	settings := topic.GetSchemaSettings()
	if settings == nil || proto.Equal(settings, before.GetSchemaSettings()) {
		return nil
	}
	s, ok := b.schemas[settings.GetSchema()]
	if !ok {
		return notFound("schema", settings.GetSchema())
	}
	if _, err := s.history.Allowed(settings); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}
