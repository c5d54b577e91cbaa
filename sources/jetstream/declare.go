package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	js "github.com/nats-io/nats.go/jetstream"
)

const (
	defaultRetention = 7 * 24 * time.Hour
	// DefaultAckWait is the length of a lease unless a Subscription gives another.
	DefaultAckWait = 30 * time.Second
)

// A Subscription is one to declare.
type Subscription struct {
	*pubsubpb.Subscription
	// Stream names an existing stream to read instead of the topic's. Its settings are never changed.
	Stream string
	// AckWait is the length of a lease, unless the subscription is ordered.
	AckWait time.Duration
}

func (s Subscription) stream() string { return cmp.Or(s.Stream, natsName(s.GetTopic())) }

func (s Subscription) retention() time.Duration {
	return cmp.Or(s.GetMessageRetentionDuration().AsDuration(), defaultRetention)
}

// Declare makes streams and consumers match the settings. It deletes nothing,
// and any number of replicas may call it at once.
func (b *Broker) Declare(ctx context.Context, topics []*pubsubpb.Topic, subs []Subscription) (err error) {
	if err := b.OpenCatalog(ctx); err != nil {
		return err
	}
	for _, s := range subs {
		err = errors.Join(err, b.retryAtStart(ctx, func(ctx context.Context) error { return b.checkUnchanged(ctx, s) }))
	}
	if err != nil {
		return err
	}
	if slices.ContainsFunc(subs, Subscription.GetEnableMessageOrdering) {
		if b.owners, err = b.declareBucket(ctx, "sidepost_owners", ownerTTL); err != nil {
			return err
		}
		if b.progress, err = b.declareBucket(ctx, "sidepost_progress", 0); err != nil {
			return err
		}
	}
	for _, t := range topics {
		if err := b.declareTopic(ctx, t.GetName(), subs); err != nil {
			return declareError("topic "+t.GetName(), err)
		}
	}
	for _, s := range subs {
		if err := b.declareFeed(ctx, s); err != nil {
			return declareError("subscription "+s.GetName(), err)
		}
	}
	for topic, stream := range b.streams {
		if stream == "" {
			continue
		}
		if err := b.retryAtStart(ctx, func(ctx context.Context) error { return b.fitStream(ctx, stream) }); err != nil {
			return declareError("topic "+topic, err)
		}
	}
	return nil
}

// OpenCatalog makes Record and Revise usable ahead of Declare.
func (b *Broker) OpenCatalog(ctx context.Context) (err error) {
	if b.catalog != nil {
		return nil
	}
	if err := b.retryAtStart(ctx, b.readAccount); err != nil {
		return declareError("the catalog", err)
	}
	b.catalog, err = b.declareBucket(ctx, "sidepost_catalog", 0)
	return err
}

// declareError says what could not be declared, and the remedy if one is known.
func declareError(what string, err error) error {
	var remedy string
	switch {
	case serverCode(err) == codeNoPeers:
		remedy = "; start more servers or give them more storage, or lower SIDEPOST_NATS_REPLICAS or SIDEPOST_MAX_DISK_BYTES"
	case errors.Is(err, js.ErrJetStreamNotEnabled), errors.Is(err, js.ErrJetStreamNotEnabledForAccount), isTransientAtStart(err):
		remedy = "; check that JetStream is enabled for this account, and that most of its servers are up"
	}
	return fmt.Errorf("declare %s on JetStream: %w%s", what, err, remedy)
}

// replicas is for a new stream. A client cannot count a cluster's servers, as
// some may be down or unadvertised, so it never settles for one copy there.
func (b *Broker) replicas() int {
	if b.conn.ConnectedClusterName() == "" {
		return cmp.Or(b.opts.Replicas, 1)
	}
	return cmp.Or(b.opts.Replicas, 3)
}

func (b *Broker) declareBucket(ctx context.Context, name string, ttl time.Duration) (bucket js.KeyValue, err error) {
	err = b.retryAtStart(ctx, func(ctx context.Context) (err error) {
		config := js.KeyValueConfig{Bucket: name, TTL: ttl, Replicas: b.replicas(), MaxBytes: b.reservation / bucketsPerTopic}
		if b.opts.Replicas > 0 {
			bucket, err = b.js.CreateOrUpdateKeyValue(ctx, config)
		} else {
			bucket, err = b.js.KeyValue(ctx, name)
		}
		if errors.Is(err, js.ErrBucketNotFound) {
			bucket, err = b.js.CreateKeyValue(ctx, config)
		}
		return racedIf(err, js.ErrBucketExists, js.ErrStreamNameAlreadyInUse)
	})
	if err != nil {
		return nil, declareError("bucket "+name, err)
	}
	return bucket, nil
}
