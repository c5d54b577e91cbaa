package broker

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/wire"
)

// The buckets of state.db. A key is an ID of 8 big-endian bytes, which is never
// reused. A value is protobuf fields followed by their CRC32C:
//
//	topics         1 Topic, named "_deleted-topic_" once it is deleted
//	manifests      by topic: a seglog.Manifest, in that package's encoding
//	subscriptions  1 Subscription  2 topic ID  3 first sequence number  4 declared
//	progress       by subscription: 1 unacked set  2 horizon  3 time idle, s
//	failures       by subscription: repeated 1 {1 sequence number  2 count  3 due, Unix ms}
//	snapshots      1 unacked set  2 horizon  3 {1 Snapshot}  4 topic ID
//	policies       by resource: 1 google.iam.v1.Policy
//	schemas        repeated 1 Schema, the newest revision first
//
// An unacked set is a portable 64-bit Roaring bitmap of sequence numbers;
// everything from the horizon on is unacked too.
const (
	topicsBucket        = "topics"
	manifestsBucket     = "manifests"
	subscriptionsBucket = "subscriptions"
	progressBucket      = "progress"
	failuresBucket      = "failures"
	snapshotsBucket     = "snapshots"
	policiesBucket      = "policies"
	schemasBucket       = "schemas"
)

const idBytes = 8

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A write sets one value in state.db, or deletes it if the value is nil.
type write struct {
	bucket string
	id     uint64
	value  []byte
}

func (b *Broker) store(writes []write) error {
	put := func(tx *bbolt.Tx) error {
		for _, w := range writes {
			bucket, err := tx.CreateBucketIfNotExists([]byte(w.bucket))
			if err != nil {
				return err
			}
			key := binary.BigEndian.AppendUint64(nil, w.id)
			if w.value == nil {
				err = bucket.Delete(key)
			} else {
				err = bucket.Put(key, binary.BigEndian.AppendUint32(w.value, crc32.Checksum(w.value, castagnoli)))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return guard(b.db.Path(), func() error { return b.db.Update(put) })
}

// each visits the values in a bucket, which are valid only during the call.
func (b *Broker) each(bucket string, visit func(id uint64, value []byte) error) error {
	return eachEntry(b.db, bucket, func(key, sealed []byte) error {
		id, value, ok := unseal(key, sealed)
		if !ok {
			return b.damagedf("%s", badEntry(bucket, key))
		}
		return visit(id, value)
	})
}

func eachEntry(db *bbolt.DB, bucket string, visit func(key, sealed []byte) error) error {
	return guard(db.Path(), func() error {
		return db.View(func(tx *bbolt.Tx) error {
			if entries := tx.Bucket([]byte(bucket)); entries != nil {
				return entries.ForEach(visit)
			}
			return nil
		})
	})
}

// checkBucketNames finds a damaged name, which would hide a whole bucket.
func checkBucketNames(db *bbolt.DB) error {
	return guard(db.Path(), func() error {
		return db.View(func(tx *bbolt.Tx) error {
			return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
				known := string(name) == "reserve" // a crash while a folder is set up may leave it
				for _, b := range buckets {
					known = known || b.name == string(name)
				}
				if !known || bucket == nil {
					return &stateDamage{db.Path(), fmt.Sprintf("bucket %.20q is not valid, and what it held is lost", name)}
				}
				return nil
			})
		})
	})
}

// unseal decodes an entry, and reports whether it is intact.
func unseal(key, sealed []byte) (id uint64, value []byte, ok bool) {
	if len(key) != idBytes {
		return 0, nil, false
	}
	id, end := binary.BigEndian.Uint64(key), len(sealed)-crc32.Size
	if end < 0 || crc32.Checksum(sealed[:end], castagnoli) != binary.BigEndian.Uint32(sealed[end:]) {
		return id, nil, false
	}
	return id, sealed[:end], true
}

func badEntry(bucket string, key []byte) string {
	return fmt.Sprintf("entry %.8x of %q fails its checksum", key, bucket)
}

// newID returns an ID that no resource has had. It is the time, so that it
// stays new even in a folder that was restored from a backup.
func (b *Broker) newID() uint64 {
	b.lastID = max(b.lastID+1, uint64(time.Now().UnixMicro()))
	return b.lastID
}

// load rebuilds the broker from state.db and the logs.
func (b *Broker) load() error {
	if err := cmp.Or(checkPageLengths(b.db), checkBucketNames(b.db)); err != nil {
		return err
	}
	withoutProgress := map[uint64]bool{}
	manifests := map[uint64]seglog.Manifest{}
	subscriptions := map[uint64]*Subscription{}
	ofSubscription := func(decode func(*Subscription, []byte) error) func(uint64, []byte) error {
		return func(id uint64, value []byte) error {
			if subscriptions[id] == nil {
				return b.damagedf("subscription %d is missing", id)
			}
			return decode(subscriptions[id], value)
		}
	}
	for _, step := range []struct {
		bucket string
		visit  func(id uint64, value []byte) error
	}{
		{manifestsBucket, func(id uint64, value []byte) error {
			var m seglog.Manifest
			err := m.UnmarshalBinary(value)
			manifests[id] = m
			return err
		}},
		{topicsBucket, func(id uint64, value []byte) error { return b.loadTopic(id, value, manifests[id]) }},
		{subscriptionsBucket, func(id uint64, value []byte) (err error) {
			withoutProgress[id] = true
			subscriptions[id], err = b.loadSubscription(id, value)
			return err
		}},
		{progressBucket, ofSubscription(func(s *Subscription, value []byte) error {
			delete(withoutProgress, s.id)
			return s.loadProgress(value)
		})},
		{failuresBucket, ofSubscription((*Subscription).loadFailures)},
		{snapshotsBucket, b.loadSnapshot},
		{policiesBucket, b.loadPolicy},
		{schemasBucket, b.loadSchema},
	} {
		err := b.each(step.bucket, func(id uint64, value []byte) error {
			b.lastID = max(b.lastID, id)
			return step.visit(id, value)
		})
		if err != nil {
			return err
		}
	}
	if len(withoutProgress) > 0 {
		return b.damagedf("the progress of a subscription is missing")
	}
	return b.checkNoStrayLogs()
}

// resourceField starts a value with its resource.
func resourceField(resource proto.Message) []byte {
	encoded, err := proto.Marshal(resource)
	if err != nil { // only invalid UTF-8 does this, and no decoded request holds any
		panic(err)
	}
	return wire.AppendField(nil, 1, encoded)
}

// fields is a stored value, by field number.
type fields [5]struct {
	bytes  []byte
	number uint64
}

func readFields(value []byte) (fields, error) {
	var all fields
	f := wire.Read(value)
	for f.Next() {
		if int(f.Number) < len(all) {
			all[f.Number].bytes, all[f.Number].number = f.Bytes, f.Varint
		}
	}
	return all, f.Err()
}

func topicWrite(id uint64, settings *pubsubpb.Topic) write {
	return write{topicsBucket, id, resourceField(settings)}
}

func readTopic(value []byte) (*pubsubpb.Topic, error) {
	f, err := readFields(value)
	settings := &pubsubpb.Topic{}
	return settings, errors.Join(err, proto.Unmarshal(f[1].bytes, settings))
}

func (b *Broker) loadTopic(id uint64, value []byte, manifest seglog.Manifest) error {
	settings, err := readTopic(value)
	if err != nil {
		return err
	}
	if manifest.End == 0 {
		return b.damagedf("the list of segments of %s is missing", settings.GetName())
	}
	t, err := b.openTopic(id, settings, manifest)
	if err == nil {
		b.addTopic(t)
	}
	return err
}

func (s *Subscription) write(settings *pubsubpb.Subscription, origin Origin) write {
	value := wire.AppendVarint(resourceField(settings), 2, s.topic.id)
	value = wire.AppendVarint(value, 3, s.first)
	return write{subscriptionsBucket, s.id, wire.AppendVarint(value, 4, uint64(origin))}
}

func (b *Broker) loadSubscription(id uint64, value []byte) (*Subscription, error) {
	f, err := readFields(value)
	settings := &pubsubpb.Subscription{}
	if err := errors.Join(err, proto.Unmarshal(f[1].bytes, settings)); err != nil {
		return nil, err
	}
	t := b.logs[f[2].number]
	if t == nil {
		return nil, b.damagedf("the topic of %s is missing", settings.GetName())
	}
	s, err := b.newSubscription(id, t, f[3].number, settings, Origin(f[4].number))
	if err != nil {
		return nil, err
	}
	b.addSubscription(s)
	return s, nil
}

func appendUnacked(value []byte, u *unacked) []byte {
	u.set.RunOptimize()
	set, _ := u.set.ToBytes() // it writes to memory
	return wire.AppendVarint(wire.AppendField(value, 1, set), 2, u.horizon)
}

func readUnacked(f fields) (unacked, error) {
	u := unacked{set: roaring64.New(), horizon: f[2].number}
	return u, u.set.UnmarshalBinary(f[1].bytes)
}

func (s *Subscription) progressWrite() write {
	value := appendUnacked(nil, &s.backlog.unacked)
	return write{progressBucket, s.id, wire.AppendVarint(value, 3, uint64(s.idle()/time.Second))}
}

func (s *Subscription) loadProgress(value []byte) error {
	f, err := readFields(value)
	if err != nil {
		return err
	}
	s.savedIdle = time.Duration(f[3].number) * time.Second
	s.active = time.Now().Add(-s.savedIdle)
	s.backlog.unacked, err = readUnacked(f)
	return err
}

func (s *Subscription) failuresWrite() write {
	var value, entry []byte
	for seq, f := range s.backlog.failures {
		entry = wire.AppendVarint(entry[:0], 1, seq)
		entry = wire.AppendVarint(entry, 2, uint64(f.count))
		entry = wire.AppendVarint(entry, 3, uint64(f.dueMilli))
		value = wire.AppendField(value, 1, entry)
	}
	return write{failuresBucket, s.id, value}
}

// loadFailures follows loadProgress, which may be newer, and leaves out what that has acked.
func (s *Subscription) loadFailures(value []byte) error {
	entries := wire.Read(value)
	for entries.Next() {
		f, err := readFields(entries.Bytes)
		if err != nil {
			return err
		}
		if seq := f[1].number; s.backlog.next(seq) == seq {
			s.backlog.failures[seq] = failure{int(f[2].number), int64(f[3].number)}
		}
	}
	return entries.Err()
}
