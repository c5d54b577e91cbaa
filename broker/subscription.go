package broker

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/relation"
	"github.com/sidepost/sidepost/rules/transform"
)

// An Origin says who last set a subscription's settings.
type Origin int

// The origins of a subscription.
const (
	FromAPI  Origin = iota
	Declared        // by Sidepost's own variables or file
)

// idlePrecision is what a subscription's stored idle time is rounded down to.
const idlePrecision = time.Hour

// A Subscription is one subscription, until it is deleted; one created again
// under its name is another.
type Subscription struct {
	broker   *Broker
	id       uint64
	name     string
	topic    *topic
	first    uint64                                // the topic's end when it was created
	settings atomic.Pointer[pubsubpb.Subscription] // never modified, only replaced
	filter   *filter.Filter
	waiters  waiters
	paused   atomic.Bool
	// troubleSince is since when nothing could be delivered, in Unix milliseconds, or zero.
	troubleSince atomic.Int64

	mu         sync.Mutex
	origin     Origin
	transforms func() (*transform.Chain, error) // compiled at the first pull
	ended      error                            // why it can no longer be used
	backlog    backlog
	// replayable is what the subscription's own retention may bring back once it
	// is acked: whatever was unacked or retained when the settings last changed.
	replayable unacked
	intents    []*Intent
	pulls      pulls
	streams    int
	active     time.Time

	// Under Broker.writing:
	savedEdits      edits
	savedTrouble    int64
	savedIdle       time.Duration
	failuresSavedAt time.Time
	loggedExpired   uint64
}

func (b *Broker) newSubscription(id uint64, t *topic, first uint64, settings *pubsubpb.Subscription, origin Origin) (*Subscription, error) {
	s := &Subscription{broker: b, id: id, name: settings.GetName(), topic: t, first: first, backlog: newBacklog(first), pulls: newPulls()}
	s.replayable = unacked{roaring64.New(), first}
	s.backlog.ordered = settings.GetEnableMessageOrdering()
	s.apply(settings, origin)
	var err error
	s.filter, err = filter.Parse(settings.GetFilter())
	return s, err
}

// apply takes the lock, and puts settings into effect.
func (s *Subscription) apply(settings *pubsubpb.Subscription, origin Origin) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings.Store(settings)
	s.origin, s.active = origin, time.Now()
	s.transforms = sync.OnceValues(func() (*transform.Chain, error) { return transform.Compile(settings.GetMessageTransforms()) })
	s.waiters.wakeAll()
}

func (b *Broker) addSubscription(s *Subscription) {
	b.subscriptions[s.name] = s
	attached := append(slices.Clone(s.topic.subscriptions()), s)
	s.topic.attached.Store(&attached)
}

// CreateSubscription adds a subscription, and keeps settings.
func (b *Broker) CreateSubscription(settings *pubsubpb.Subscription, origin Origin) (*Subscription, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.closing { // Close has already ended the other subscriptions
		return nil, ErrClosed
	}
	if b.subscriptions[settings.GetName()] != nil {
		return nil, relation.AlreadyExists("subscription", settings.GetName())
	}
	t, err := b.topic(settings.GetTopic())
	if err != nil {
		return nil, err
	}
	if err := b.checkDeadLetterTopic(settings, nil); err != nil {
		return nil, err
	}
	// The subscription starts at the end of the stored manifest. No checkpoint can
	// delete later messages before it is added, since this holds writing.
	if err := b.checkpoint(nil); err != nil {
		return nil, err
	}
	s, err := b.newSubscription(b.lastID.next(), t, t.savedEnd, settings, origin)
	if err != nil {
		return nil, err
	}
	if err := b.store(s.settingsWrite(settings, origin), s.progressWrite()); err != nil {
		return nil, err
	}
	b.announce(func() { b.addSubscription(s) })
	return s, nil
}

func (b *Broker) checkDeadLetterTopic(settings, before *pubsubpb.Subscription) error {
	return relation.CheckDeadLetterTopic(settings, before, func(topic string) bool { return b.topics[topic] != nil })
}

// Subscription finds a subscription by name.
func (b *Broker) Subscription(name string) (*Subscription, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if s := b.subscriptions[name]; s != nil {
		return s, nil
	}
	return nil, relation.NotFound("subscription", name)
}

// Subscriptions returns every subscription, by name.
func (b *Broker) Subscriptions() []*Subscription {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return relation.ByName(b.subscriptions, func(s *Subscription) *Subscription { return s })
}

// UpdateSubscription lets edit change a copy of the subscription's settings,
// and stores it. Edit leaves the immutable ones alone.
func (b *Broker) UpdateSubscription(name string, origin Origin, edit func(*pubsubpb.Subscription) error) (*Subscription, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	s, err := b.Subscription(name)
	if err != nil {
		return nil, err
	}
	settings := proto.CloneOf(s.Settings())
	if err := edit(settings); err != nil {
		return nil, err
	}
	if err := b.checkDeadLetterTopic(settings, s.Settings()); err != nil {
		return nil, err
	}
	if proto.Equal(settings, s.Settings()) && origin == s.Origin() {
		s.apply(s.Settings(), origin) // still counts as activity
		return s, nil
	}
	if settings.GetRetainAckedMessages() {
		if err := s.narrowReplayable(time.Now()); err != nil {
			return nil, readError(err)
		}
	}
	return s, b.change(func() { s.apply(settings, origin) }, s.settingsWrite(settings, origin))
}

// DeleteSubscription removes a subscription and its backlog.
func (b *Broker) DeleteSubscription(name string) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	s, err := b.Subscription(name)
	if err != nil {
		return err
	}
	return b.deleteSubscription(s)
}

func (b *Broker) deleteSubscription(s *Subscription) error {
	writes := []write{{subscriptionsBucket, s.id, nil}, {policiesBucket, s.id, nil}}
	for _, bucket := range subscriptionBuckets {
		writes = append(writes, write{bucket, s.id, nil})
	}
	return b.change(func() {
		delete(b.subscriptions, s.name)
		delete(b.policies, s.id)
		attached := slices.DeleteFunc(slices.Clone(s.topic.subscriptions()), func(other *Subscription) bool { return other == s })
		s.topic.attached.Store(&attached)
		s.end(relation.NotFound("subscription", s.name))
	}, writes...)
}

// Pause durably stops or resumes leasing. Leases that are out can still be settled.
func (s *Subscription) Pause(on bool) error {
	s.broker.writing.Lock()
	defer s.broker.writing.Unlock()
	if err := s.checkUsable(); err != nil {
		return err
	}
	w := write{pausesBucket, s.id, nil}
	if on {
		w.value = []byte{}
	}
	return s.broker.change(func() {
		s.paused.Store(on)
		s.waiters.wakeAll()
	}, w)
}

// Paused reports whether it leases nothing.
func (s *Subscription) Paused() bool { return s.paused.Load() }

// end takes the lock, and makes every later use of s fail with reason.
func (s *Subscription) end(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = reason
	s.pulls.stopTimer()
	s.waiters.wakeAll()
}

// usable reports why messages cannot be leased or settled.
func (s *Subscription) usable() error { return cmp.Or(s.ended, relation.CheckAttached(s.Settings())) }

// checkUsable is usable, and takes the lock.
func (s *Subscription) checkUsable() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.usable()
}

// settled wakes readers and the checkpointer after a change to the backlog.
func (s *Subscription) settled() {
	if s.pulls.atLimit { // no client was in line, for want of room
		s.pulls.atLimit = false
		s.waiters.wakeAll()
	}
	s.waiters.wakeOne()
	s.broker.dirty.Send()
}

// idle is what is stored towards expiration. It is a length and not a date, as
// nobody could have used the subscription while the broker was down.
func (s *Subscription) idle() time.Duration { return time.Since(s.active).Truncate(idlePrecision) }

// Settings returns the stored settings, which must not be modified. An update
// replaces them, so the pointer changes exactly when they do.
func (s *Subscription) Settings() *pubsubpb.Subscription { return s.settings.Load() }

// A Generation changes when a name comes to mean another backlog: after a
// seek, or when a subscription is deleted and made again.
type Generation string

// Generation returns the current one. A [Consumer] serves only the one it began in.
func (s *Subscription) Generation() Generation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Generation(fmt.Sprint(s.id, ".", s.backlog.epoch))
}

// Topic returns the settings of its topic, which must not be modified.
func (s *Subscription) Topic() *pubsubpb.Topic { return s.topic.settings.Load() }

// Origin says who last set the settings.
func (s *Subscription) Origin() Origin {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.origin
}
