package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/sidepost/sidepost/rules/schema"
)

// Declared is a subscription to declare.
type Declared struct {
	*pubsubpb.Subscription
	// Stream names an existing stream to read instead of the topic's. Its settings are never changed.
	Stream string
	// AckWait is the length of a lease, unless the subscription is ordered.
	AckWait time.Duration
}

// A declaration is what this replica has declared, by name.
type declaration struct {
	topics        map[string]*pubsubpb.Topic
	subscriptions map[string]Declared
}

// Declare creates or updates resources, or changes nothing if one cannot be updated.
// It deletes nothing, and any number of replicas may call it at once.
func (b *Broker) Declare(ctx context.Context, schemas []*pubsubpb.Schema, topics []*pubsubpb.Topic, subs []Declared) error {
	if err := b.change(ctx, (*change).adopt); err != nil {
		return declareError("the resources", err)
	}
	if err := b.view.Load().checkDeclared(schemas, topics, subs); err != nil {
		return err
	}
	b.setDeclared(topics, subs)
	for _, s := range schemas {
		if err := b.change(ctx, func(c *change) error { return c.declareSchema(s) }); err != nil {
			return declareError("schema "+s.GetName(), err)
		}
	}
	for _, t := range topics {
		if err := b.change(ctx, func(c *change) error { return c.declareTopic(t, subs) }); err != nil {
			return declareError("topic "+t.GetName(), err)
		}
	}
	for _, s := range subs {
		draft := &draft{}
		err := b.change(ctx, func(c *change) error { return c.declareSubscription(s, draft) })
		draft.discardIfUnused()
		if err != nil {
			return declareError("subscription "+s.GetName(), err)
		}
	}
	for name, t := range b.view.Load().topics {
		if t.Declared && !slices.ContainsFunc(topics, func(own *pubsubpb.Topic) bool { return own.GetName() == name }) {
			continue // its limits are another replica's to set
		}
		if err := b.fitStream(ctx, t.stream, true); err != nil {
			return declareError("topic "+name, err)
		}
	}
	return nil
}

func (b *Broker) setDeclared(topics []*pubsubpb.Topic, subs []Declared) {
	b.installing.Lock()
	defer b.installing.Unlock()
	b.declared = declaration{map[string]*pubsubpb.Topic{}, map[string]Declared{}}
	for _, t := range topics {
		b.declared.topics[t.GetName()] = t
	}
	for _, s := range subs {
		b.declared.subscriptions[s.GetName()] = s
	}
	c := b.view.Load()
	b.view.Store(b.index(c.records, c.revision))
}

// checkDeclared finds whatever would stop Declare halfway.
func (c *catalog) checkDeclared(schemas []*pubsubpb.Schema, topics []*pubsubpb.Topic, subs []Declared) error {
	var faults []error
	for _, want := range subs {
		if s := c.subscriptions[want.GetName()]; s != nil {
			faults = append(faults, s.checkImmutable(want))
		}
	}
	return errors.Join(append(faults, schema.CheckDeclared(schemas, topics, c.historyWith))...)
}

// historyWith returns a schema's revisions with the declared one first. Its ID comes
// from its definition, so replicas that restart with different ones add each only once.
func (c *catalog) historyWith(want *pubsubpb.Schema) (schema.History, error) {
	want = schema.WithRevisionID(want)
	history := c.schemas[want.GetName()]
	if i := history.Index(want.GetRevisionId()); i >= 0 {
		return slices.Concat(history[i:i+1], history[:i], history[i+1:]), nil
	}
	history, err := history.With(want)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, schema.IncompatibleRemedy)
	}
	return history, nil
}

func (c *change) declareSchema(want *pubsubpb.Schema) error {
	history, err := c.historyWith(want)
	if err != nil || c.schemas[want.GetName()].Index(history[0].GetRevisionId()) == 0 {
		return err
	}
	return c.putSchema(history)
}

// declareTopic makes no stream for a topic that only stands for foreign ones.
func (c *change) declareTopic(want *pubsubpb.Topic, subs []Declared) error {
	r, stream := topicRecord{}, c.unusedStream(want.GetName())
	if t := c.topics[want.GetName()]; t != nil {
		r, stream = t.topicRecord, t.stream
	}
	r.Settings.message, r.Declared = want, true
	reads := func(foreign bool) bool {
		return slices.ContainsFunc(subs, func(s Declared) bool { return s.GetTopic() == want.GetName() && (s.Stream != "") == foreign })
	}
	if reads(true) && !reads(false) {
		return c.putTopic(stream, r)
	}
	return c.putTopicWithStream(stream, r)
}

// declareSubscription also replaces consumers that were deleted behind the catalog's back.
func (c *change) declareSubscription(want Declared, d *draft) error {
	t, s := c.topics[want.GetTopic()], c.subscriptions[want.GetName()]
	if t == nil {
		return fmt.Errorf("its topic %s has just been deleted", want.GetTopic())
	} else if s == nil {
		return c.subscribe(want, subscriptionRecord{Declared: true}, d)
	} else if err := s.checkImmutable(want); err != nil {
		return err
	}
	r := s.record
	r.Settings.message, r.Declared, r.TopicStream, r.Feed.AckSeconds = want.Subscription, true, t.stream, want.ackSeconds()
	stream, err := c.broker.js.Stream(c.ctx, r.Feed.Stream)
	var current numbering
	if err == nil {
		current, err = c.numberingOf(stream)
	}
	if errors.Is(err, js.ErrStreamNotFound) || err == nil && current != r.Feed.Numbering { // its positions were in another stream
		return c.subscribe(want, r, d)
	}
	if err == nil {
		err = c.broker.createConsumers(c.ctx, &r.Feed, want.GetName())
	}
	if err != nil {
		return err
	}
	return c.putSubscription(r)
}

// declareError says what could not be declared, and the remedy if one is known.
func declareError(what string, err error) error {
	var remedy string
	switch {
	case serverCode(err) == codeNoPeers:
		remedy = "; start more servers or give them more storage, or lower SIDEPOST_NATS_REPLICAS or SIDEPOST_MAX_DISK_BYTES"
	case errors.Is(err, js.ErrJetStreamNotEnabled), errors.Is(err, js.ErrJetStreamNotEnabledForAccount), isTransient(err):
		remedy = "; check that JetStream is enabled for this account, and that most of its servers are up"
	}
	return fmt.Errorf("declare %s on JetStream: %w%s", what, err, remedy)
}
