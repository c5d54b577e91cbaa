package jetstream

import (
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/rules/relation"
	"github.com/sidepost/sidepost/rules/schema"
)

// Schema returns a schema's revisions, which must not be modified.
func (b *Broker) Schema(name string) (schema.History, error) {
	return lookUp(b.open, b, "schema", name, func(c *catalog) map[string]schema.History { return c.schemas })
}

// SchemaRevision returns one revision, or the newest if the ID is empty.
func (b *Broker) SchemaRevision(name, revisionID string) (schema.Kept, error) {
	if kept, ok := b.view.Load().schemas[name].Find(revisionID); ok {
		return kept, nil
	}
	if err := b.Refresh(b.open); err != nil {
		return schema.Kept{}, err
	}
	return relation.Revision(b.view.Load().schemas[name], name, revisionID)
}

// Schemas returns the newest revision of every schema, by name.
func (b *Broker) Schemas() []*pubsubpb.Schema {
	return relation.ByName(b.view.Load().schemas, func(h schema.History) *pubsubpb.Schema { return h[0].Schema })
}

// reviseSchema stores the history that revise makes of a schema's, and returns its newest revision.
func (b *Broker) reviseSchema(name string, revise func(*change, schema.History) (schema.History, error)) (*pubsubpb.Schema, error) {
	var revised schema.History
	same := func(a, b schema.Kept) bool { return a.GetRevisionId() == b.GetRevisionId() }
	err := b.change(b.open, func(c *change) (err error) {
		if c.doubtful && revised != nil && slices.EqualFunc(c.schemas[name], revised, same) {
			return nil
		}
		if revised, err = revise(c, c.schemas[name]); err != nil {
			return err
		}
		return c.putSchema(revised)
	})
	if err != nil {
		return nil, b.asStatus(err)
	}
	return revised[0].Schema, nil
}

// CreateSchema adds a schema, and returns its first revision.
func (b *Broker) CreateSchema(definition *pubsubpb.Schema) (*pubsubpb.Schema, error) {
	name := definition.GetName()
	return b.reviseSchema(name, func(c *change, history schema.History) (schema.History, error) {
		if history != nil {
			return nil, relation.AlreadyExists("schema", name)
		}
		if err := c.orphanTopicsOf(name); err != nil {
			return nil, err
		}
		return relation.WithRevision(nil, definition)
	})
}

// orphanTopicsOf keeps the topics of a deleted schema from taking up another of its name.
func (c *change) orphanTopicsOf(name string) error {
	for _, t := range c.topics {
		if r := t.topicRecord; r.Settings.message.GetSchemaSettings().GetSchema() == name {
			r.Settings.message, r.Declared = relation.Orphaned(r.Settings.message), false
			if err := c.putTopic(t.stream, r); err != nil {
				return err
			}
		}
	}
	return nil
}

// CommitSchema adds a revision, if it and the schema's others can read each other's messages.
func (b *Broker) CommitSchema(definition *pubsubpb.Schema) (*pubsubpb.Schema, error) {
	return b.reviseSchema(definition.GetName(), func(_ *change, history schema.History) (schema.History, error) {
		if history == nil {
			return nil, relation.NotFound("schema", definition.GetName())
		}
		return relation.WithRevision(history, definition)
	})
}

// DeleteSchemaRevision removes one revision, and returns the newest that is left.
func (b *Broker) DeleteSchemaRevision(name, revisionID string) (*pubsubpb.Schema, error) {
	return b.reviseSchema(name, func(c *change, history schema.History) (schema.History, error) {
		return relation.WithoutRevision(history, name, revisionID, c.topicSettings())
	})
}

// DeleteSchema removes a schema. Its topics then refuse every publish.
func (b *Broker) DeleteSchema(name string) error {
	return b.asStatus(b.change(b.open, func(c *change) error {
		switch {
		case c.schemas[name] != nil:
			return c.put(recordKey(name), nil)
		case c.doubtful:
			return nil
		default:
			return relation.NotFound("schema", name)
		}
	}))
}
