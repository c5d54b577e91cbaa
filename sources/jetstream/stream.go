package jetstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// declareTopic creates a topic's stream if it has none. fitStream sets its limits later.
func (b *Broker) declareTopic(ctx context.Context, topic string, subs []Subscription) error {
	reads := func(foreign bool) bool {
		return slices.ContainsFunc(subs, func(s Subscription) bool { return s.GetTopic() == topic && (s.Stream != "") == foreign })
	}
	if reads(true) && !reads(false) {
		b.streams[topic] = ""
		return nil
	}
	name := natsName(topic)
	b.streams[topic] = name
	err := b.retryAtStart(ctx, func(ctx context.Context) error {
		_, err := b.js.Stream(ctx, name)
		if errors.Is(err, js.ErrStreamNotFound) {
			_, err = b.js.CreateStream(ctx, js.StreamConfig{
				Name: name, Description: topic, Subjects: []string{name + ".*"},
				Retention: js.InterestPolicy, Discard: js.DiscardNew, AllowAtomicPublish: true,
				Replicas: b.replicas(), MaxBytes: cmp.Or(b.opts.MaxBytes, b.reservation, -1),
			})
		}
		return racedIf(err, js.ErrStreamNameAlreadyInUse)
	})
	if err == nil {
		_, err = b.declareNumbering(ctx, name)
	}
	return err
}

// fitStream gives a stream its limits. It keeps messages for as long as any
// consumer needs, declared here or not, and looks again after a change in case
// another replica has added one meanwhile.
func (b *Broker) fitStream(ctx context.Context, name string) error {
	stream, err := b.js.Stream(ctx, name)
	if err != nil {
		return racedIf(err, js.ErrStreamNotFound)
	}
	have := stream.CachedInfo().Config
	want := have
	want.MaxAge, want.MaxBytes, want.Replicas = 0, cmp.Or(b.opts.MaxBytes, -1), cmp.Or(b.opts.Replicas, have.Replicas)
	if b.opts.MaxBytes == 0 && b.reservation > 0 {
		want.MaxBytes = have.MaxBytes
	}
	listed, undeclared := 0, map[string]bool{}
	consumers := stream.ListConsumers(ctx)
	for info := range consumers.Info() {
		listed++
		retention, err := time.ParseDuration(info.Config.Metadata[metaRetention])
		if err != nil { // someone else's consumer
			retention = have.MaxAge
		} else if subscription := info.Config.Metadata[metaSubscription]; b.feeds[subscription] == nil {
			undeclared[subscription] = true
		}
		want.MaxAge = max(want.MaxAge, retention)
	}
	if err := consumers.Err(); err != nil {
		return err
	}
	if listed < stream.CachedInfo().State.Consumers { // the list omits those without a leader
		return errRaced
	}
	if want.MaxAge != have.MaxAge || want.MaxBytes != have.MaxBytes || want.Replicas != have.Replicas {
		if want.MaxAge > 0 {
			want.Duplicates = min(want.Duplicates, want.MaxAge)
		}
		_, err := b.js.UpdateStream(ctx, want)
		return cmp.Or(err, errRaced)
	}
	for subscription := range undeclared {
		b.log.Warn("subscription is not declared here; it keeps its backlog until its consumers are deleted", "subscription", subscription, "stream", name)
	}
	return nil
}
