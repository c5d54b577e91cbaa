package jetstream

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"
)

// putTopicWithStream creates the stream if it is missing, and stores r. fitStream sets its limits later.
func (c *change) putTopicWithStream(name string, r topicRecord) error {
	b, topic := c.broker, r.Settings.message.GetName()
	// A replica that has yet to hear of a deletion must not publish into the old stream.
	for _, old := range c.streams {
		if old.Deleted && old.Settings.message.GetName() == topic {
			if _, err := b.applyLimits(c.ctx, old, false); err != nil {
				return err
			}
		}
	}
	stream, err := b.js.Stream(c.ctx, name)
	if errors.Is(err, js.ErrStreamNotFound) {
		stream, err = b.js.CreateStream(c.ctx, js.StreamConfig{
			Name: name, Description: topic, Subjects: []string{name + ".*"},
			Retention: js.InterestPolicy, Discard: js.DiscardNew, AllowAtomicPublish: true,
			Replicas: b.replicas(), MaxBytes: cmp.Or(b.opts.MaxBytes, b.reservation, -1),
		})
	}
	if err != nil {
		return racedIf(err, js.ErrStreamNameAlreadyInUse)
	}
	if r.Numbering, err = c.numberingOf(stream); err != nil {
		return err
	}
	return c.putTopic(name, r)
}

// fitStream makes a stream match the catalog, and deletes that of a deleted topic which
// nothing reads. It looks again after an update, in case another replica's came between.
func (b *Broker) fitStream(ctx context.Context, name string, withOptions bool) error {
	return b.change(ctx, func(c *change) (err error) {
		for t := c.streams[name]; t != nil; t = c.streams[name] {
			if t.Deleted && len(t.subscriptions) == 0 {
				if err := b.js.DeleteStream(c.ctx, name); err != nil && !errors.Is(err, js.ErrStreamNotFound) {
					return err
				}
				return c.put(topicPrefix+name, nil)
			}
			if updated, err := b.applyLimits(c.ctx, t, withOptions); err != nil || !updated {
				return err
			}
			withOptions = false // replicas need not agree on those
			if c.catalog, err = b.readCatalog(c.ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

// applyLimits has a stream keep messages for as long as its topic or any subscription
// needs, and with withOptions gives it this replica's size and number of copies.
func (b *Broker) applyLimits(ctx context.Context, t *topic, withOptions bool) (updated bool, err error) {
	stream, err := b.js.Stream(ctx, t.stream)
	if errors.Is(err, js.ErrStreamNotFound) { // it has none, or Declare will make it again
		return false, nil
	} else if err != nil {
		return false, err
	}
	have := stream.CachedInfo().Config
	want := have
	want.Retention, want.MaxAge = js.InterestPolicy, t.retention()
	if t.retention() > 0 {
		want.Retention = js.LimitsPolicy
	}
	for _, s := range t.subscriptions {
		want.MaxAge = max(want.MaxAge, s.retention())
	}
	if want.MaxAge < have.MaxAge {
		names, err := consumerNames(ctx, stream)
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(names, func(name string) bool { _, ours := feedOf(name); return !ours }) {
			want.MaxAge = have.MaxAge
		}
	}
	if want.MaxAge > 0 {
		want.Duplicates = min(want.Duplicates, want.MaxAge)
	}
	if t.Deleted {
		want.Subjects = []string{t.stream + ".topic.deleted"}
	}
	if withOptions {
		want.Replicas = cmp.Or(b.opts.Replicas, have.Replicas)
		if b.opts.MaxBytes > 0 || b.reservation == 0 {
			want.MaxBytes = cmp.Or(b.opts.MaxBytes, -1)
		}
	}
	if reflect.DeepEqual(want, have) {
		return false, nil
	}
	_, err = b.js.UpdateStream(ctx, want)
	return true, racedIf(err, js.ErrStreamNotFound)
}

func consumerNames(ctx context.Context, stream js.Stream) (names []string, err error) {
	list := stream.ConsumerNames(ctx)
	for name := range list.Name() {
		names = append(names, name)
	}
	return names, list.Err()
}

// A Usage is how much of its limit a topic's stream takes. Zero is no limit.
type Usage struct{ Bytes, MaxBytes int64 }

// Usage returns that of each topic whose stream answers.
func (b *Broker) Usage(ctx context.Context) map[string]Usage {
	usage, streams := map[string]Usage{}, b.view.Load().streams
	list := b.js.ListStreams(ctx)
	for info := range list.Info() {
		if t := streams[info.Config.Name]; t != nil {
			name := t.Settings.message.GetName()
			if t.Deleted {
				name += " (deleted)"
			}
			usage[name] = Usage{usage[name].Bytes + int64(info.State.Bytes), max(info.Config.MaxBytes, 0)}
		}
	}
	return usage
}
