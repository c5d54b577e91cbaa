package broker

import (
	"errors"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/rules/relation"
)

// A snapshot lasts until its oldest message is snapshotLife old.
const (
	snapshotLife    = 7 * 24 * time.Hour
	minSnapshotLife = time.Hour
)

// A snapshot keeps what a subscription had not acked, and all that its topic gets later.
type snapshot struct {
	id       uint64
	topic    *topic
	unacked  unacked            // never modified
	settings *pubsubpb.Snapshot // only replaced, under Broker.mu
}

func (n *snapshot) describe() *pubsubpb.Snapshot {
	out := proto.CloneOf(n.settings)
	out.Topic = n.topic.name()
	return out
}

func (n *snapshot) write(settings *pubsubpb.Snapshot) write {
	value := wire.AppendField(appendUnacked(nil, &unacked{n.unacked.set.Clone(), n.unacked.horizon}), 3, resourceField(settings))
	return write{snapshotsBucket, n.id, wire.AppendVarint(value, 4, n.topic.id)}
}

func (b *Broker) loadSnapshot(id uint64, value []byte) error {
	f, err := readFields(value)
	n := &snapshot{id: id, topic: b.logs[f[4].number], settings: &pubsubpb.Snapshot{}}
	_, settingsErr := readResource(f[3].bytes, n.settings)
	if err := errors.Join(err, settingsErr); err != nil {
		return err
	}
	if n.topic == nil {
		return b.damagedf("the topic of %s is missing", n.settings.GetName())
	}
	n.unacked, err = readUnacked(f)
	n.topic.snapshots = append(n.topic.snapshots, n)
	b.snapshots[n.settings.GetName()] = n
	return err
}

// CreateSnapshot saves a subscription's progress under the name and labels in settings, which it keeps.
func (b *Broker) CreateSnapshot(settings *pubsubpb.Snapshot, s *Subscription) (*pubsubpb.Snapshot, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.snapshots[settings.GetName()] != nil {
		return nil, relation.AlreadyExists("snapshot", settings.GetName())
	}
	now := time.Now()
	if err := s.dropExpired(now); err != nil {
		return nil, readError(err)
	}
	n := &snapshot{id: b.lastID.next(), topic: s.topic, settings: settings}
	s.mu.Lock()
	err := s.usable()
	n.unacked = unacked{s.backlog.set.Clone(), s.backlog.horizon}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	expires := s.topic.publishTime(n.unacked.next(0), now).Add(snapshotLife)
	if expires.Sub(now) < minSnapshotLife {
		return nil, status.Errorf(codes.FailedPrecondition, "the oldest unacked message of %s is so old that a snapshot would last under an hour", s.name)
	}
	settings.ExpireTime = timestamppb.New(expires)

	// It must already hold its segments in the checkpoint that stores it.
	before := s.topic.snapshots
	s.topic.snapshots = append(before, n)
	if err := b.change(func() { b.snapshots[settings.GetName()] = n }, n.write(settings)); err != nil {
		s.topic.snapshots = before
		return nil, err
	}
	return n.describe(), nil
}

// Snapshot describes a snapshot.
func (b *Broker) Snapshot(name string) (*pubsubpb.Snapshot, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if n := b.snapshots[name]; n != nil {
		return n.describe(), nil
	}
	return nil, relation.NotFound("snapshot", name)
}

// Snapshots describes every snapshot, by name.
func (b *Broker) Snapshots() []*pubsubpb.Snapshot {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return relation.ByName(b.snapshots, (*snapshot).describe)
}

// LabelSnapshot replaces a snapshot's labels, which are all of it that can change.
func (b *Broker) LabelSnapshot(name string, labels map[string]string) (*pubsubpb.Snapshot, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	n := b.snapshots[name]
	if n == nil {
		return nil, relation.NotFound("snapshot", name)
	}
	settings := proto.CloneOf(n.settings)
	settings.Labels = labels
	err := b.change(func() { n.settings = settings }, n.write(settings))
	return n.describe(), err
}

// DeleteSnapshot removes a snapshot.
func (b *Broker) DeleteSnapshot(name string) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	return b.deleteSnapshot(name)
}

func (b *Broker) deleteSnapshot(name string) error {
	n := b.snapshots[name]
	if n == nil {
		return relation.NotFound("snapshot", name)
	}
	return b.change(func() {
		delete(b.snapshots, name)
		delete(b.policies, n.id)
		n.topic.snapshots = slices.DeleteFunc(n.topic.snapshots, func(other *snapshot) bool { return other == n })
	}, write{snapshotsBucket, n.id, nil}, write{policiesBucket, n.id, nil})
}
