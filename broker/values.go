package broker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/wire"
)

// resourceField starts a value with its resource.
func resourceField(resource proto.Message) []byte {
	encoded, err := proto.Marshal(resource)
	if err != nil { // only invalid UTF-8 does this, and no decoded request holds any
		panic(err)
	}
	return wire.AppendField(nil, 1, encoded)
}

// fields is a stored value, by field number.
type fields [8]struct {
	bytes  []byte
	number uint64
}

func readFields(value []byte) (fields, error) {
	var all fields
	f := wire.Read(value)
	for f.Next() {
		if int(f.Number) < len(all) {
			all[f.Number].bytes, all[f.Number].number = f.Bytes, f.Bits
		}
	}
	return all, f.Err()
}

// readResource is readFields for a value that starts with its resource.
func readResource(value []byte, resource proto.Message) (fields, error) {
	f, err := readFields(value)
	return f, errors.Join(err, proto.Unmarshal(f[1].bytes, resource))
}

// eachItem visits the values of a repeated field that is the only one in its message.
func eachItem(value []byte, visit func(fields)) error {
	items := wire.Read(value)
	for items.Next() {
		f, err := readFields(items.Bytes)
		if err != nil {
			return err
		}
		visit(f)
	}
	return items.Err()
}

func (t *topic) write(settings *pubsubpb.Topic) write {
	return write{topicsBucket, t.id, wire.AppendVarint(resourceField(settings), 2, t.retainedFrom)}
}

func readTopic(value []byte) (*pubsubpb.Topic, error) {
	settings := &pubsubpb.Topic{}
	_, err := readResource(value, settings)
	return settings, err
}

func (b *Broker) loadTopic(id uint64, value []byte, manifest seglog.Manifest) error {
	settings := &pubsubpb.Topic{}
	f, err := readResource(value, settings)
	if err != nil {
		return err
	}
	if manifest.End == 0 {
		return b.damagedf("the list of segments of %s is missing", settings.GetName())
	}
	t, err := b.openTopic(id, settings, manifest)
	if err == nil {
		t.retainedFrom = f[2].number
		b.addTopic(t)
	}
	return err
}

func (s *Subscription) settingsWrite(settings *pubsubpb.Subscription, origin Origin) write {
	value := wire.AppendVarint(resourceField(settings), 2, s.topic.id)
	value = wire.AppendVarint(value, 3, s.first)
	return write{subscriptionsBucket, s.id, wire.AppendVarint(value, 4, uint64(origin))}
}

func (b *Broker) loadSubscription(id uint64, value []byte) (*Subscription, error) {
	settings := &pubsubpb.Subscription{}
	f, err := readResource(value, settings)
	if err != nil {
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

func appendSet(value []byte, set *roaring64.Bitmap) []byte {
	set.RunOptimize()
	encoded, _ := set.ToBytes() // it writes to memory
	return wire.AppendField(value, 1, encoded)
}

func appendUnacked(value []byte, u *unacked) []byte {
	return wire.AppendVarint(appendSet(value, u.set), 2, u.horizon)
}

func readUnacked(f fields) (unacked, error) {
	u := unacked{set: roaring64.New(), horizon: f[2].number}
	return u, u.set.UnmarshalBinary(f[1].bytes)
}

func (s *Subscription) progressWrite() write {
	value := appendUnacked(nil, &s.backlog.unacked)
	value = wire.AppendVarint(value, 3, uint64(s.idle()/time.Second))
	value = wire.AppendVarint(value, 4, uint64(s.troubleSince.Load()))
	value = wire.AppendField(value, 5, appendUnacked(nil, &s.replayable))
	if s.Settings().GetEnableExactlyOnceDelivery() {
		value = wire.AppendField(value, 6, s.pulls.appendLeases(nil))
	}
	return write{progressBucket, s.id, value}
}

func (s *Subscription) loadProgress(value []byte) error {
	f, err := readFields(value)
	if err != nil {
		return err
	}
	s.savedTrouble = int64(f[4].number)
	s.troubleSince.Store(s.savedTrouble)
	s.savedIdle = time.Duration(f[3].number) * time.Second
	s.active = time.Now().Add(-s.savedIdle)
	if s.backlog.unacked, err = readUnacked(f); err != nil {
		return err
	}
	if stored := f[5].bytes; stored != nil {
		replayable, err := readFields(stored)
		if err != nil {
			return err
		}
		if s.replayable, err = readUnacked(replayable); err != nil {
			return err
		}
	}
	return s.pulls.readLeases(f[6].bytes)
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
	return eachItem(value, func(f fields) {
		if seq := f[1].number; s.backlog.next(seq) == seq {
			s.backlog.failures[seq] = failure{int(f[2].number), int64(f[3].number)}
		}
	})
}

func (s *Subscription) intentsWrite() write {
	var value []byte
	for _, i := range s.intents {
		var order []byte
		var previous uint64
		for _, seq := range i.order {
			order, previous = binary.AppendVarint(order, int64(seq-previous)), seq
		}
		entry := appendSet(nil, i.messages)
		entry = wire.AppendField(wire.AppendField(entry, 2, i.Destination), 3, i.Name)
		entry = wire.AppendField(wire.AppendVarint(entry, 4, protowire.EncodeBool(i.Redrive)), 5, order)
		entry = wire.AppendVarint(wire.AppendVarint(entry, 6, i.letters.topicID), 7, i.letters.seq)
		value = wire.AppendField(value, 1, entry)
	}
	return write{intentsBucket, s.id, value}
}

func (s *Subscription) loadIntents(value []byte) error {
	s.backlog.extendTo(s.topic.log.End()) // the stored horizon may lie before their messages
	var setErr error
	err := eachItem(bytes.Clone(value), func(f fields) {
		i := &Intent{
			Destination: f[2].bytes, Name: f[3].bytes, Redrive: f[4].number != 0, Divisible: len(f[5].bytes) > 0,
			s: s, letters: logPosition{f[6].number, f[7].number}, messages: roaring64.New(), inDoubt: true,
		}
		setErr = errors.Join(setErr, i.messages.UnmarshalBinary(f[1].bytes))
		var seq uint64
		for order := bytes.NewReader(f[5].bytes); order.Len() > 0; {
			difference, _ := binary.ReadVarint(order) // its checksum holds
			seq += uint64(difference)
			i.order = append(i.order, seq)
		}
		s.intents = append(s.intents, i)
	})
	return errors.Join(err, setErr)
}
