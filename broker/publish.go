package broker

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/message"
)

// Publish stores messages, which the caller has checked, and returns their IDs
// once they are synced. An empty message only takes an ID.
func (b *Broker) Publish(topic string, messages []message.Message) ([]uint64, error) {
	t, err := b.topic(topic)
	if err != nil {
		return nil, err
	}
	if b.atMaxBytes() {
		return nil, b.Refusing()
	}
	var first uint64
	err = errDiskFull
	if !b.diskFull.Load() {
		if err := b.reserveIDs(t, len(messages)); err != nil {
			return nil, err
		}
		first, err = t.log.Append(messages)
	}
	if b.spendReserve(err) {
		err = errDiskFull
	}
	if refused := err != nil; !errors.Is(err, seglog.ErrClosed) && t.refusing.Swap(refused) != refused {
		if refused {
			b.opts.Log.Error("refusing publishes until the disk takes them; delivery goes on", "topic", topic, "error", err)
		} else {
			b.opts.Log.Info("accepting publishes again", "topic", topic)
		}
	}
	if err != nil {
		return nil, notStored(err)
	}
	ids, runs := make([]uint64, len(messages)), t.numbering.Load()
	for i := range ids {
		ids[i] = runs.id(first + uint64(i))
	}
	return ids, nil
}

// Refusing returns why publishes are refused now, or nil.
func (b *Broker) Refusing() error {
	if b.atMaxBytes() {
		return status.Errorf(codes.ResourceExhausted,
			"the data folder has reached SIDEPOST_MAX_DISK_BYTES, which is %d; let subscriptions catch up, retain fewer acked messages, or raise it", b.opts.MaxBytes)
	}
	if b.diskFull.Load() {
		return notStored(errDiskFull)
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	for name, t := range b.topics {
		if t.refusing.Load() {
			return status.Errorf(codes.ResourceExhausted, "the disk failed the last publish to %s; the log has the cause", name)
		}
	}
	return nil
}

var errDiskFull = errors.New("the disk is full")

// Discarded lists the letters that Forward left out, because the topic would not keep them.
type Discarded struct {
	Topic   string
	Letters []int // by position
}

func (d *Discarded) Error() string {
	return fmt.Sprintf("dead-letter topic %s would discard the message; give it a subscription whose filter passes it", d.Topic)
}

// Forward publishes dead letters. After a [*Discarded] it has published all but
// those listed, and after any other error none. Letters may pass MaxBytes and
// use the reserve, so that a full folder can drain.
func (b *Broker) Forward(topic string, letters []message.Message) error {
	t, err := b.topic(topic)
	if err != nil {
		return err
	}
	var kept []message.Message
	var discarded []int
	for i := range letters {
		if t.keeps(&letters[i]) {
			kept = append(kept, letters[i])
		} else {
			discarded = append(discarded, i)
		}
	}
	if err := b.reserveIDs(t, len(kept)); err != nil {
		return err
	}
	_, err = t.log.Append(kept)
	if b.spendReserve(err) {
		_, err = t.log.Append(kept)
	}
	if err == nil && len(discarded) > 0 {
		return &Discarded{topic, discarded}
	}
	return notStored(err)
}

// keeps reports whether m could be read after it is published.
func (t *topic) keeps(m *message.Message) bool {
	takes := func(s *Subscription) bool { return !s.Settings().GetDetached() && s.filter.Match(m.Attributes) }
	return t.settings.Load().GetMessageRetentionDuration() != nil || slices.ContainsFunc(t.subscriptions(), takes)
}

// notStored turns the error of an append, if any, into a status.
func notStored(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, seglog.ErrClosed):
		return ErrClosed
	case errors.Is(err, errDiskFull):
		return status.Errorf(codes.ResourceExhausted, "cannot store the messages: %v; let subscriptions catch up, or free space on the volume of SIDEPOST_DATA_DIR", err)
	}
	return status.Errorf(codes.ResourceExhausted, "cannot store the messages: %v; free space in the data folder, or repair its disk", err)
}
