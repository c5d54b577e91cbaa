package jetstream

import (
	"context"
	"strings"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/rules/relation"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/rules/schema"
)

// A catalog is the resources at one revision of the bucket. It is never modified.
type catalog struct {
	revision uint64
	records  map[string]record // by key

	topics        map[string]*topic
	streams       map[string]*topic // by stream, deleted topics too
	subscriptions map[string]*Subscription
	schemas       map[string]schema.History
}

type topic struct {
	topicRecord
	stream        string
	settings      *pubsubpb.Topic // as this replica serves them
	subscriptions []*Subscription
}

// retention is for how long it keeps acked messages.
func (t *topic) retention() time.Duration {
	return t.Settings.message.GetMessageRetentionDuration().AsDuration()
}

func (t *topic) hasStream() bool { return t.Numbering != numbering{} }

// index needs b.installing.
//
// A replica serves a declared resource by its own declaration, until the API
// changes it. So a rolling update reaches each replica only as that restarts.
func (b *Broker) index(records map[string]record, revision uint64) *catalog {
	c := &catalog{
		revision: revision, records: records, topics: map[string]*topic{}, streams: map[string]*topic{},
		subscriptions: map[string]*Subscription{}, schemas: map[string]schema.History{},
	}
	for _, r := range records {
		if r.history != nil {
			c.schemas[r.history[0].GetName()] = r.history
		}
	}
	for key, r := range records {
		if r.topic != nil {
			c.addTopic(&topic{topicRecord: *r.topic, stream: strings.TrimPrefix(key, topicPrefix)}, b.declared)
		}
	}
	for _, r := range records {
		if r.subscription != nil {
			c.addSubscription(&Subscription{broker: b, record: *r.subscription}, b.declared)
		}
	}
	return c
}

func (c *catalog) addTopic(t *topic, declared declaration) {
	t.settings = t.Settings.message
	name := t.settings.GetName()
	if own := declared.topics[name]; own != nil && t.Declared && !proto.Equal(own, t.settings) {
		t.settings = proto.CloneOf(own)
		t.settings.MessageRetentionDuration = t.Settings.message.GetMessageRetentionDuration() // the stream has only one
	}
	if s := t.settings.GetSchemaSettings(); s != nil && c.schemas[s.GetSchema()] == nil {
		t.settings = relation.Orphaned(t.settings)
	}
	c.streams[t.stream] = t
	if t.Deleted {
		t.settings = relation.Remains(t.settings)
	} else {
		c.topics[name] = t
	}
}

func (c *catalog) addSubscription(s *Subscription, declared declaration) {
	s.settings, s.topic = s.record.Settings.message, c.streams[s.record.TopicStream]
	if s.topic == nil { // an adopted reader of a foreign stream
		s.topic = &topic{settings: &pubsubpb.Topic{Name: resource.DeletedTopic}}
	}
	own, declaredHere := declared.subscriptions[s.name()]
	if s.record.Declared && declaredHere && s.checkImmutable(own) == nil {
		s.settings = own.Subscription
	} else {
		s.withdrawn = s.record.Declared && (!declaredHere || !s.settings.GetDetached())
	}
	s.topic.subscriptions = append(s.topic.subscriptions, s)
	c.subscriptions[s.name()] = s
}

// lookUp finds a resource in the view or, since another replica may just have made it, in the newest catalog.
func lookUp[R any](ctx context.Context, b *Broker, kind, name string, among func(*catalog) map[string]R) (R, error) {
	found, ok := among(b.view.Load())[name]
	if ok {
		return found, nil
	}
	if err := b.Refresh(ctx); err != nil {
		return found, err
	}
	if found, ok = among(b.view.Load())[name]; !ok {
		return found, relation.NotFound(kind, name)
	}
	return found, nil
}
