package jetstream

import (
	"cmp"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/relation"
)

const defaultRetention = 7 * 24 * time.Hour

// A Subscription is one subscription, as it was when it was looked up. Its methods' errors are gRPC statuses.
type Subscription struct {
	broker    *Broker
	record    subscriptionRecord
	settings  *pubsubpb.Subscription // as this replica serves them
	topic     *topic
	withdrawn bool
}

func (s *Subscription) name() string { return s.settings.GetName() }

// Settings returns the settings, which must not be modified.
func (s *Subscription) Settings() *pubsubpb.Subscription { return s.settings }

// Topic returns the settings of its topic, which must not be modified.
func (s *Subscription) Topic() *pubsubpb.Topic { return s.topic.settings }

// Generation changes when the name comes to mean another backlog.
func (s *Subscription) Generation() string { return s.record.Feed.Name }

// Paused reports whether it is to lease nothing.
func (s *Subscription) Paused() bool { return s.record.Paused }

// Withdrawn reports whether a replica declared it, and this one does not.
func (s *Subscription) Withdrawn() bool { return s.withdrawn }

// retention is for how long it keeps unacked messages.
func (s *Subscription) retention() time.Duration {
	return max(cmp.Or(s.record.Settings.message.GetMessageRetentionDuration().AsDuration(), defaultRetention), s.topic.retention())
}

// checkImmutable fails if s could become want only by being deleted. A foreign stream stands for the topic.
func (s *Subscription) checkImmutable(want Declared) error {
	have, wanted := proto.CloneOf(s.settings), proto.CloneOf(want.Subscription)
	have.Topic = s.Topic().GetName()
	if s.record.Feed.Foreign {
		have.Topic = "stream " + s.record.Feed.Stream
	}
	if want.Stream != "" {
		wanted.Topic = "stream " + want.Stream
	}
	return rules.CheckImmutable(have, wanted)
}

// Subscription finds a subscription by name.
func (b *Broker) Subscription(name string) (*Subscription, error) {
	return lookUp(b.open, b, "subscription", name, func(c *catalog) map[string]*Subscription { return c.subscriptions })
}

// Known returns a subscription as this replica last saw it, or nil. It asks no server.
func (b *Broker) Known(name string) *Subscription { return b.view.Load().subscriptions[name] }

// Subscriptions returns every subscription, by name.
func (b *Broker) Subscriptions() []*Subscription {
	return relation.ByName(b.view.Load().subscriptions, func(s *Subscription) *Subscription { return s })
}

func (c *catalog) checkDeadLetterTopic(settings, before *pubsubpb.Subscription) error {
	return relation.CheckDeadLetterTopic(settings, before, func(name string) bool { return c.topics[name] != nil })
}

// CreateSubscription adds a subscription, and keeps settings.
func (b *Broker) CreateSubscription(settings *pubsubpb.Subscription) (created *Subscription, err error) {
	name, draft := settings.GetName(), &draft{}
	defer draft.discardIfUnused()
	err = b.admin(func(c *change) (string, error) {
		if created = c.subscriptions[name]; created != nil && created.Generation() == draft.Name {
			return created.topic.stream, nil
		} else if created != nil {
			return "", relation.AlreadyExists("subscription", name)
		}
		if c.topics[settings.GetTopic()] == nil {
			return "", relation.NotFound("topic", settings.GetTopic())
		}
		if err := c.checkDeadLetterTopic(settings, nil); err != nil {
			return "", err
		}
		err := c.subscribe(Declared{Subscription: settings}, subscriptionRecord{}, draft)
		created = c.subscriptions[name]
		return c.topics[settings.GetTopic()].stream, err
	})
	return created, err
}

// subscribe stores r with the given settings and a new feed. Their topic exists.
func (c *change) subscribe(want Declared, r subscriptionRecord, d *draft) (err error) {
	t := c.topics[want.GetTopic()]
	if !t.hasStream() && want.Stream == "" {
		if err := c.putTopicWithStream(t.stream, t.topicRecord); err != nil {
			return err
		}
	}
	f, err := c.newFeed(want, t)
	if err != nil {
		return err
	}
	r.Settings.message, r.TopicStream = want.Subscription, t.stream
	return d.commit(c, r, f)
}

// revise lets edit store or delete a subscription's record.
// It then drops the consumers that the subscription no longer reads.
func (b *Broker) revise(name string, edit func(*change, *Subscription) error) (revised *Subscription, err error) {
	var before *Subscription
	err = b.admin(func(c *change) (stream string, err error) {
		current := c.subscriptions[name]
		if current == nil && !c.doubtful {
			return "", relation.NotFound("subscription", name)
		}
		// After a write in doubt, another generation shows that it was stored.
		if before == nil || !c.doubtful || current != nil && current.Generation() == before.Generation() {
			if before = current; current == nil {
				return "", relation.NotFound("subscription", name)
			}
			err = edit(c, current)
		}
		revised = c.subscriptions[name]
		return before.topic.stream, err
	})
	if err == nil && (revised == nil || revised.Generation() != before.Generation()) {
		b.dropFeed(before.record.Feed)
	}
	return revised, err
}

// UpdateSubscription lets edit change a copy of the subscription's settings,
// and stores it. Edit leaves the immutable ones alone.
func (b *Broker) UpdateSubscription(name string, edit func(*pubsubpb.Subscription) error) (*Subscription, error) {
	updated, err := b.revise(name, func(c *change, s *Subscription) error {
		r := s.record
		r.Settings.message, r.Declared = proto.CloneOf(s.settings), false
		if err := edit(r.Settings.message); err != nil {
			return err
		}
		if err := c.checkDeadLetterTopic(r.Settings.message, s.settings); err != nil {
			return err
		}
		return c.putSubscription(r)
	})
	if err == nil && updated == nil {
		err = relation.NotFound("subscription", name)
	}
	return updated, err
}

// DeleteSubscription removes a subscription and its backlog.
func (b *Broker) DeleteSubscription(name string) error {
	_, err := b.revise(name, func(c *change, _ *Subscription) error { return c.put(subscriptionKey(name), nil) })
	return err
}

// reviseAttached is revise for a subscription that must not be detached.
func (b *Broker) reviseAttached(name string, edit func(*change, *Subscription) error) error {
	_, err := b.revise(name, func(c *change, s *Subscription) error {
		if err := relation.CheckAttached(s.settings); err != nil {
			return err
		}
		return edit(c, s)
	})
	return err
}

// DetachSubscription drops the backlog and cuts the subscription off from its topic for good.
func (b *Broker) DetachSubscription(name string) error {
	return b.reviseAttached(name, func(c *change, s *Subscription) error {
		r := s.record
		r.Settings.message, r.Feed.Name, r.Feed.Starts = proto.CloneOf(s.settings), "", nil
		r.Settings.message.Detached = true
		return c.putSubscription(r)
	})
}

// Pause stops or resumes leasing on every replica. Leases that are out can still be settled.
func (s *Subscription) Pause(on bool) error {
	return s.broker.reviseAttached(s.name(), func(c *change, s *Subscription) error {
		r := s.record
		r.Paused = on
		return c.putSubscription(r)
	})
}
