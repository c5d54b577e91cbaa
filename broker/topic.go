package broker

import (
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/rules/relation"
	"github.com/sidepost/sidepost/rules/resource"
)

// A topic stays, under the name DeletedTopic, for as long as its log is needed.
type topic struct {
	id       uint64
	log      *seglog.Log
	settings atomic.Pointer[pubsubpb.Topic]  // never modified, only replaced
	attached atomic.Pointer[[]*Subscription] // never modified, only replaced

	numbering   atomic.Pointer[numbering]
	numberedEnd atomic.Uint64 // sequence numbers below it have IDs
	promised    atomic.Uint64 // no publish that has begun will reach this sequence number

	refusing atomic.Bool // the disk failed the last publish, and the log has said so

	counting sync.Mutex
	counted  int64        // this topic's share of Broker.bytes
	leaving  atomic.Int64 // bytes in retired segments, which the log no longer counts

	// Under Broker.writing:
	retainedFrom uint64 // the topic's retention does not cover earlier messages
	snapshots    []*snapshot
	savedEnd     uint64
	listing      listing
	retired      []seglog.Segment // to delete after the next checkpoint
	pins         map[uint64]int   // by segment, the backups that have yet to copy it
	sweptEnd     uint64
	swept        bool // there has been a sweep since the last checkpoint
	quiet        bool // nothing was published between the last two sweeps
}

func (t *topic) name() string                   { return t.settings.Load().GetName() }
func (t *topic) subscriptions() []*Subscription { return *t.attached.Load() }

// publishTime is when a message was published, or otherwise if it cannot be read.
func (t *topic) publishTime(seq uint64, otherwise time.Time) time.Time {
	r := t.log.Reader()
	defer r.Close()
	if record, err := r.Read(seq, 0); err == nil { // damage is reported by whoever leases it
		return record.Time
	}
	return otherwise
}

func (b *Broker) openTopic(id uint64, settings *pubsubpb.Topic, manifest seglog.Manifest) (*topic, error) {
	t := &topic{id: id, savedEnd: manifest.End, pins: map[uint64]int{}}
	t.settings.Store(settings)
	t.attached.Store(new([]*Subscription))
	t.numbering.Store(new(numbering))
	var err error
	t.log, err = seglog.Open(b.logDir(id), manifest, seglog.Options{
		FS:           b.opts.FS,
		SegmentBytes: b.fittingSegmentBytes(),
		Logger:       b.opts.Log,
		OnAppend: func() {
			b.recount(t)
			for _, s := range t.subscriptions() {
				s.waiters.wakeOne()
			}
			b.dirty.Send()
		},
	})
	if err != nil {
		return nil, err
	}
	t.numberedEnd.Store(t.log.End())
	t.promised.Store(t.log.End())
	return t, nil
}

func (b *Broker) addTopic(t *topic) {
	b.logs[t.id] = t
	if t.name() != resource.DeletedTopic {
		b.topics[t.name()] = t
	}
	b.recount(t)
}

func (b *Broker) topic(name string) (*topic, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if t := b.topics[name]; t != nil {
		return t, nil
	}
	return nil, relation.NotFound("topic", name)
}

// CreateTopic adds a topic, and keeps settings.
func (b *Broker) CreateTopic(settings *pubsubpb.Topic) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.topics[settings.GetName()] != nil {
		return relation.AlreadyExists("topic", settings.GetName())
	}
	if err := b.checkSchemaSettings(settings, nil); err != nil {
		return err
	}
	// Starting from the time keeps a position in this log from being one in its predecessor's.
	manifest := seglog.Manifest{End: uint64(time.Now().UnixMicro())}
	t, err := b.openTopic(b.lastID.next(), settings, manifest)
	if err != nil {
		return err
	}
	return b.change(func() { b.addTopic(t) }, t.write(settings), write{manifestsBucket, t.id, manifest.Encode()})
}

// Topic returns a topic's settings, which must not be modified.
func (b *Broker) Topic(name string) (*pubsubpb.Topic, error) {
	t, err := b.topic(name)
	if err != nil {
		return nil, err
	}
	return t.settings.Load(), nil
}

// Topics returns the settings of every topic, by name. They must not be modified.
func (b *Broker) Topics() []*pubsubpb.Topic {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return relation.ByName(b.topics, func(t *topic) *pubsubpb.Topic { return t.settings.Load() })
}

// UpdateTopic lets edit change a copy of the topic's settings, and stores it.
func (b *Broker) UpdateTopic(name string, edit func(*pubsubpb.Topic) error) (*pubsubpb.Topic, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	t, err := b.topic(name)
	if err != nil {
		return nil, err
	}
	settings := proto.CloneOf(t.settings.Load())
	if err := edit(settings); err != nil {
		return nil, err
	}
	if err := b.checkSchemaSettings(settings, t.settings.Load()); err != nil {
		return nil, err
	}
	if proto.Equal(settings, t.settings.Load()) {
		return settings, nil
	}
	if t.retainedFrom, err = t.retainsFrom(time.Now()); err != nil { // a longer retention brings nothing back
		return nil, readError(err)
	}
	return settings, b.change(func() { t.settings.Store(settings) }, t.write(settings))
}

// DeleteTopic ends publishing to a topic. Its subscriptions keep their backlogs.
func (b *Broker) DeleteTopic(name string) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	t, err := b.topic(name)
	if err != nil {
		return err
	}
	remains := relation.Remains(t.settings.Load())
	if len(t.subscriptions()) == 0 {
		remains.MessageRetentionDuration = nil
	}
	return b.change(func() {
		delete(b.topics, name)
		delete(b.policies, t.id)
		t.settings.Store(remains)
	}, t.write(remains), write{policiesBucket, t.id, nil})
}
