package broker

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/rules"
)

// A storedSubscription is what a repair needs to know of one.
type storedSubscription struct {
	id       uint64
	settings *pubsubpb.Subscription
}

// mend repairs every log, and makes the values agree with the logs and each other.
func (r *repair) mend() error {
	for _, bucket := range subscriptionBuckets {
		for id := range r.values[bucket] {
			if r.values[subscriptionsBucket][id] == nil {
				r.sayf("%s: subscription %d is lost, so its %s entry is dropped", r.statePath(), id, bucket)
				r.set(write{bucket, id, nil})
				r.backlogLost, r.entryLost = true, true
			}
		}
	}
	topics, err := r.topics()
	if err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(topics)) {
		if err := r.mendTopic(id, topics[id]); err != nil {
			return err
		}
	}
	return nil
}

// topics returns the subscriptions of every topic of which there is any trace.
func (r *repair) topics() (map[uint64][]storedSubscription, error) {
	topics := map[uint64][]storedSubscription{}
	logs, err := r.logIDs()
	if err != nil {
		return nil, err
	}
	for _, id := range logs {
		topics[id] = nil
	}
	for id := range r.values[topicsBucket] {
		topics[id] = nil
	}
	for _, value := range r.values[snapshotsBucket] {
		f, err := readFields(value)
		if err != nil {
			return nil, err
		}
		topics[f[4].number] = nil
	}
	for id, value := range r.values[subscriptionsBucket] {
		s := storedSubscription{id, &pubsubpb.Subscription{}}
		f, err := readResource(value, s.settings)
		if err != nil {
			return nil, err
		}
		topics[f[2].number] = append(topics[f[2].number], s)
		r.lastID.note(id)
	}
	for id := range topics {
		r.lastID.note(id)
	}
	return topics, nil
}

func (r *repair) mendTopic(id uint64, subscriptions []storedSubscription) error {
	var manifest seglog.Manifest
	if manifest.Decode(r.values[manifestsBucket][id]) != nil || manifest.Amend(r.values[amendmentsBucket][id]) != nil {
		r.sayf("%s has no list of segments in %s; one is made from the files that are there", r.logDir(id), stateFile)
		manifest, r.entryLost = seglog.Manifest{}, true
	}
	r.ids, _ = readNumbering(r.values[numberingsBucket][id]) // its checksum holds
	manifest, changed, err := seglog.Repair(r.logDir(id), manifest, r)
	if err != nil {
		return err
	}
	held := unacked{roaring64.New(), manifest.End}
	for _, s := range manifest.Segments {
		held.set.AddRange(s.First, s.End)
	}

	topic, topicLost := &pubsubpb.Topic{}, r.values[topicsBucket][id] == nil
	if topicLost {
		topic.Name = r.nameForLostTopic(id, subscriptions)
		r.sayf("%s belongs to no topic in %s; it is now %s, with default settings", r.logDir(id), stateFile, topic.GetName())
		r.set(write{topicsBucket, id, resourceField(topic)})
		r.entryLost = true
	} else if topic, err = readTopic(r.values[topicsBucket][id]); err != nil {
		return err
	}
	if changed {
		if err := r.narrowBacklogs(id, subscriptions, held); err != nil {
			return err
		}
	}
	stored := len(r.writes)
	for _, s := range subscriptions {
		if r.values[progressBucket][s.id] == nil {
			r.sayf("%s has lost its progress, and delivers everything retained again", s.settings.GetName())
			r.set(write{progressBucket, s.id, appendUnacked(nil, &held)})
			r.set(write{failuresBucket, s.id, nil})
			r.entryLost = true
		}
	}
	if (topicLost || r.backlogLost) && !held.set.IsEmpty() {
		r.addRecoveredSubscription(id, topic.GetName(), held)
	}
	if changed || len(r.writes) > stored { // progress must not reach past the manifest
		r.set(write{manifestsBucket, id, manifest.Encode()})
		r.set(write{amendmentsBucket, id, nil})
	}
	return nil
}

// nameForLostTopic prefers the name that its subscriptions know, if that is free.
func (r *repair) nameForLostTopic(id uint64, subscriptions []storedSubscription) string {
	invented := fmt.Sprintf("projects/%s/topics/recovered-%d", r.project, id)
	if len(subscriptions) == 0 {
		return invented
	}
	name := subscriptions[0].settings.GetTopic()
	for _, value := range r.values[topicsBucket] {
		if other, err := readTopic(value); err != nil || other.GetName() == name {
			return invented
		}
	}
	return name
}

// addRecoveredSubscription keeps a log that nothing else may be left to need.
func (r *repair) addRecoveredSubscription(topicID uint64, topicName string, held unacked) {
	s := &Subscription{id: r.lastID.next(), topic: &topic{id: topicID}, first: held.set.Minimum()}
	settings := &pubsubpb.Subscription{
		Name:                     fmt.Sprintf("projects/%s/subscriptions/recovered-%d", r.project, s.id),
		Topic:                    topicName,
		PushConfig:               &pubsubpb.PushConfig{},
		AckDeadlineSeconds:       10,
		MessageRetentionDuration: durationpb.New(rules.MaxRetention),
	}
	r.sayf("pull subscription %s holds all that is retained of %s; take what you need, then delete it", settings.GetName(), topicName)
	r.set(s.settingsWrite(settings, FromAPI))
	r.set(write{progressBucket, s.id, appendUnacked(nil, &held)})
}

// narrowBacklogs leaves a topic's subscriptions and snapshots waiting only for what its log holds.
func (r *repair) narrowBacklogs(topicID uint64, subscriptions []storedSubscription, held unacked) error {
	for _, s := range subscriptions {
		if r.values[intentsBucket][s.id] != nil {
			r.sayf("%s may export its last batches again", s.settings.GetName())
			r.set(write{intentsBucket, s.id, nil})
		}
		value := r.values[progressBucket][s.id]
		if value == nil {
			continue
		}
		f, err := readFields(value)
		value, lost, narrowErr := narrow(f, held)
		if err := errors.Join(err, narrowErr); err != nil {
			return err
		}
		if !lost.IsEmpty() && !s.settings.GetDetached() {
			r.sayf("%s no longer waits for %d lost among %s", s.settings.GetName(), lost.GetCardinality(), r.messageIDs(lost.Minimum(), lost.Maximum()))
		}
		r.set(write{progressBucket, s.id, wire.AppendVarint(value, 3, f[3].number)})
	}
	for id, value := range r.values[snapshotsBucket] {
		f, err := readFields(value)
		value, _, narrowErr := narrow(f, held)
		if err := errors.Join(err, narrowErr); err != nil {
			return err
		}
		if f[4].number == topicID {
			r.set(write{snapshotsBucket, id, wire.AppendVarint(wire.AppendField(value, 3, f[3].bytes), 4, topicID)})
		}
	}
	return nil
}

// narrow encodes the part of a stored unacked set that is held, and returns the rest.
func narrow(f fields, held unacked) (value []byte, lost *roaring64.Bitmap, err error) {
	u, err := readUnacked(f)
	if err != nil {
		return nil, nil, err
	}
	kept := unacked{held.set.Clone(), held.horizon}
	if !kept.set.IsEmpty() {
		kept.set.RemoveRange(kept.set.Minimum(), min(u.horizon, kept.set.Maximum()+1))
	}
	kept.set.Or(roaring64.And(u.set, held.set))
	return appendUnacked(nil, &kept), roaring64.AndNot(u.set, held.set), nil
}
