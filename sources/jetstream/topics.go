package jetstream

import (
	"context"
	"strconv"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/rules/relation"
)

// admin makes a change for the API, then fits the streams to it. It takes no
// context, since a caller who leaves is no reason to stop halfway.
func (b *Broker) admin(apply func(*change) (stream string, err error)) error {
	var stream string
	err := b.change(b.open, func(c *change) (err error) {
		stream, err = apply(c)
		return err
	})
	if err == nil {
		err = b.fitStream(b.open, stream, false)
	}
	return b.asStatus(err)
}

func (b *Broker) topic(ctx context.Context, name string) (*topic, error) {
	return lookUp(ctx, b, "topic", name, func(c *catalog) map[string]*topic { return c.topics })
}

// Topic returns a topic's settings, which must not be modified.
func (b *Broker) Topic(name string) (*pubsubpb.Topic, error) {
	t, err := b.topic(b.open, name)
	if err != nil {
		return nil, err
	}
	return t.settings, nil
}

// Topics returns the settings of every topic, by name. They must not be modified.
func (b *Broker) Topics() []*pubsubpb.Topic { return b.view.Load().topicSettings() }

func (c *catalog) topicSettings() []*pubsubpb.Topic {
	return relation.ByName(c.topics, func(t *topic) *pubsubpb.Topic { return t.settings })
}

// unusedStream names a new topic's stream. No name is used twice, so a replica
// that is late in deleting one stream cannot delete its successor.
func (c *catalog) unusedStream(topic string) string {
	name := natsName(topic)
	for n := 2; ; n++ {
		if _, used := c.records[topicPrefix+name]; !used {
			return name
		}
		name = natsName(topic) + "-" + strconv.Itoa(n)
	}
}

// CreateTopic adds a topic, and keeps settings.
func (b *Broker) CreateTopic(settings *pubsubpb.Topic) error {
	return b.admin(func(c *change) (string, error) {
		if t := c.topics[settings.GetName()]; t != nil && c.doubtful && proto.Equal(t.settings, settings) {
			return t.stream, nil
		} else if t != nil {
			return "", relation.AlreadyExists("topic", settings.GetName())
		}
		if err := c.checkSchemaSettings(settings, nil); err != nil {
			return "", err
		}
		stream := c.unusedStream(settings.GetName())
		return stream, c.putTopicWithStream(stream, topicRecord{Settings: encoded[*pubsubpb.Topic]{settings}})
	})
}

func (c *catalog) checkSchemaSettings(settings, before *pubsubpb.Topic) error {
	return relation.CheckSchemaSettings(settings, before, c.schemas[settings.GetSchemaSettings().GetSchema()])
}

// UpdateTopic lets edit change a copy of the topic's settings, and stores it.
func (b *Broker) UpdateTopic(name string, edit func(*pubsubpb.Topic) error) (settings *pubsubpb.Topic, err error) {
	err = b.admin(func(c *change) (string, error) {
		t := c.topics[name]
		if t == nil {
			return "", relation.NotFound("topic", name)
		}
		settings = proto.CloneOf(t.settings)
		if err := edit(settings); err != nil {
			return "", err
		}
		if err := c.checkSchemaSettings(settings, t.settings); err != nil {
			return "", err
		}
		r := t.topicRecord
		r.Settings.message, r.Declared = settings, false
		return t.stream, c.putTopic(t.stream, r)
	})
	return settings, err
}

// DeleteTopic ends publishing to a topic. Its subscriptions keep their backlogs.
func (b *Broker) DeleteTopic(name string) error {
	var stream string
	return b.admin(func(c *change) (string, error) {
		t := c.topics[name]
		if c.doubtful && (t == nil || t.stream != stream) {
			return stream, nil
		} else if t == nil {
			return "", relation.NotFound("topic", name)
		}
		r := t.topicRecord
		stream, r.Deleted = t.stream, true
		return stream, c.putTopic(stream, r)
	})
}
