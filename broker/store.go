package broker

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/disk"
)

// The buckets of state.db. A key is an ID of 8 big-endian bytes, which is never
// reused. A value is protobuf fields followed by their CRC32C:
//
//	topics         1 Topic, named "_deleted-topic_" once it is deleted  2 first retained sequence number
//	manifests      by topic: a seglog.Manifest, in that package's encoding
//	subscriptions  1 Subscription  2 topic ID  3 first sequence number  4 declared
//	progress       by subscription: 1 unacked set  2 horizon  3 time idle, s  4 in trouble since, Unix ms
//	               5 {1 set  2 horizon} of the messages that may be replayed once acked
//	               6 {repeated 1 {1 first sequence number  2 count  3 first delivery  4 expiry, Unix ms}}: exactly-once leases
//	failures       by subscription: repeated 1 {1 sequence number  2 count  3 due, Unix ms}
//	snapshots      1 unacked set  2 horizon  3 {1 Snapshot}  4 topic ID
//	policies       by resource: 1 google.iam.v1.Policy
//	schemas        repeated 1 Schema, the newest revision first
//
// Format 2 adds these buckets. A folder of format 1 is marked 2 when it first needs one.
//
//	numberings     by topic: repeated 1 {1 sequence number  2 message ID}
//	amendments     by topic: a seglog.Amendment to its manifest
//	pauses         by subscription: nothing; that there is a value says it
//	intents        by subscription: repeated 1 {1 set of its messages  2 destination  3 name  4 redrive
//	               5 their order, as signed varints of the differences  6 dead-letter topic's ID  7 that log's end before}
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
	numberingsBucket    = "numberings"
	amendmentsBucket    = "amendments"
	pausesBucket        = "pauses"
	intentsBucket       = "intents"
	reserveBucket       = "reserve" // only after a crash while the folder was set up
)

// buckets lists those of state.db, with what it means to lose a value.
var buckets = []struct{ name, loss string }{
	{topicsBucket, "a topic's settings are lost"},
	{manifestsBucket, "a topic's list of segments is lost"},
	{subscriptionsBucket, "a subscription is lost, and must be created again"},
	{progressBucket, "a subscription's acks are lost"},
	{failuresBucket, "a subscription's counts of attempts start again"},
	{snapshotsBucket, "a snapshot is lost"},
	{policiesBucket, "an IAM policy is lost, and must be set again"},
	{schemasBucket, "a schema is lost, and its topics refuse publishes until it is created again"},
	{numberingsBucket, "a topic's stored messages get other IDs"},
	{amendmentsBucket, "a topic's list of segments is out of date"},
	{pausesBucket, "a paused subscription delivers again"},
	{intentsBucket, "an export may repeat its last batches"},
}

var format2Buckets = []string{numberingsBucket, amendmentsBucket, pausesBucket, intentsBucket}

// subscriptionBuckets hold values that go with their subscription.
var subscriptionBuckets = []string{progressBucket, failuresBucket, pausesBucket, intentsBucket}

const idBytes = 8

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A write sets one value in state.db, or deletes it if the value is nil.
type write struct {
	bucket string
	id     uint64
	value  []byte
}

// store is the function of that name, with the reserve to fall back on.
func (b *Broker) store(writes ...write) error {
	attempt := func() error {
		if b.format < 2 && slices.ContainsFunc(writes, func(w write) bool { return w.value != nil && slices.Contains(format2Buckets, w.bucket) }) {
			if err := disk.Replace(filepath.Join(b.dir, formatFile), markerText()); err != nil {
				return err
			}
			b.format = 2
		}
		return store(b.db, writes)
	}
	err := attempt()
	if b.spendReserve(err) {
		err = attempt()
	}
	if err != nil {
		return status.Errorf(codes.Unavailable, "save state in %s: %v", b.dir, err)
	}
	return nil
}

// store makes the writes durable, all or none.
func store(db *bbolt.DB, writes []write) error {
	put := func(tx *bbolt.Tx) error {
		for _, w := range writes {
			if w.value == nil && tx.Bucket([]byte(w.bucket)) == nil { // the folder's format may not have the bucket
				continue
			}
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
	return guard(db.Path(), func() error { return db.Update(put) })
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

// lastID is the highest ID of a resource so far.
type lastID uint64

func (l *lastID) note(id uint64) { *l = max(*l, lastID(id)) }

// next returns an ID that no resource has had. It is the time, so that it
// stays new even in a folder that was restored from a backup.
func (l *lastID) next() uint64 {
	*l = max(*l+1, lastID(time.Now().UnixMicro()))
	return uint64(*l)
}
