package jetstream

import (
	"cmp"
	"context"
	"errors"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// The buckets of ordered subscriptions, which are made with the first of those.
const (
	ownersBucket   = "sidepost_owners"
	progressBucket = "sidepost_progress"
)

type orderBuckets struct{ owners, progress js.KeyValue }

func (b *Broker) orderBuckets(ctx context.Context) (buckets *orderBuckets, err error) {
	if known := b.buckets.Load(); known != nil {
		return known, nil
	}
	buckets = &orderBuckets{}
	if buckets.owners, err = b.openBucket(ctx, ownersBucket, ownerTTL); err != nil {
		return nil, err
	}
	if buckets.progress, err = b.openBucket(ctx, progressBucket, 0); err != nil {
		return nil, err
	}
	b.buckets.Store(buckets)
	return buckets, nil
}

// openBucket creates it if it is missing.
func (b *Broker) openBucket(ctx context.Context, name string, ttl time.Duration) (bucket js.KeyValue, err error) {
	config := js.KeyValueConfig{Bucket: name, TTL: ttl, Replicas: b.replicas(), MaxBytes: b.reservation / bucketsPerTopic}
	if b.opts.Replicas > 0 {
		bucket, err = b.js.CreateOrUpdateKeyValue(ctx, config)
	} else {
		bucket, err = b.js.KeyValue(ctx, name)
	}
	if errors.Is(err, js.ErrBucketNotFound) {
		bucket, err = b.js.CreateKeyValue(ctx, config)
	}
	return bucket, racedIf(err, js.ErrBucketExists, js.ErrStreamNameAlreadyInUse)
}

// replicas is for a new stream. A client cannot count a cluster's servers, as
// some may be down or unadvertised, so it never settles for one copy there.
func (b *Broker) replicas() int {
	if b.conn.ConnectedClusterName() == "" {
		return cmp.Or(b.opts.Replicas, 1)
	}
	return cmp.Or(b.opts.Replicas, 3)
}

// keysOf lists the subjects of a bucket's keys that match a filter. The client's own listing creates a consumer each time.
func (b *Broker) keysOf(ctx context.Context, bucket, filter string) (js.Stream, map[string]uint64, error) {
	stream, err := b.js.Stream(ctx, "KV_"+bucket)
	if err != nil {
		return nil, nil, err
	}
	info, err := stream.Info(ctx, js.WithSubjectFilter(keySubject(bucket, filter)))
	if err != nil {
		return nil, nil, err
	}
	return stream, info.State.Subjects, nil
}

// keySubject is where a bucket's stream keeps a key.
func keySubject(bucket, key string) string { return "$KV." + bucket + "." + key }
