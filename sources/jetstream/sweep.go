package jetstream

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

const (
	// sweepInterval is longer than a change may take, so a stray that two sweeps see is hardly a draft.
	sweepInterval = time.Minute
	// sweepsKey changes before strays are deleted. That tells a change, however slow, not to use its draft.
	sweepsKey = "sweeps"
)

// A stray is a consumer of ours that no record names. It would keep its stream's messages.
type stray struct{ stream, consumer string }

func (b *Broker) sweepUntil(ctx context.Context) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	var suspects map[stray]bool
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		limited, cancel := context.WithTimeout(ctx, sweepInterval)
		var err error
		if suspects, err = b.sweep(limited, suspects); err != nil && ctx.Err() == nil {
			b.log.Warn("cannot look for unused streams and consumers; trying again in a minute", "error", err)
		}
		cancel()
	}
}

// sweep finishes the changes of replicas that died halfway. It deletes the strays
// that are among suspects, and returns the others for next time.
func (b *Broker) sweep(ctx context.Context, suspects map[stray]bool) (map[stray]bool, error) {
	if err := b.change(ctx, (*change).adopt); err != nil {
		return nil, err
	}
	for name := range b.view.Load().streams {
		if err := b.fitStream(ctx, name, false); err != nil {
			return nil, err
		}
	}
	strays, err := b.findStrays(ctx)
	if err != nil {
		return nil, err
	}
	doomed := maps.Clone(strays)
	maps.DeleteFunc(doomed, func(s stray, _ bool) bool { return !suspects[s] })
	if len(doomed) > 0 {
		err = b.deleteStrays(ctx, doomed)
	}
	return strays, errors.Join(err, b.sweepProgress(ctx), b.sweepStreams(ctx))
}

func (b *Broker) findStrays(ctx context.Context) (map[stray]bool, error) {
	bucket, err := b.js.Stream(ctx, catalogStream)
	if err != nil {
		return nil, err
	}
	c, strays := b.view.Load(), map[stray]bool{}
	streams, used := map[string]bool{}, c.feeds()
	for name := range c.streams {
		streams[name] = true
	}
	for _, s := range c.subscriptions {
		streams[s.record.Feed.Stream] = true
	}
	for name := range streams {
		stream, err := b.js.Stream(ctx, name)
		var consumers []string
		if err == nil {
			consumers, err = consumerNames(ctx, stream)
		}
		if err != nil && !errors.Is(err, js.ErrStreamNotFound) {
			return nil, err
		}
		for _, consumer := range consumers {
			if feed, ours := feedOf(consumer); !ours || used[feed] {
				continue
			}
			switch found, err := stream.Consumer(ctx, consumer); {
			case err != nil: // gone, or for next time
			case found.CachedInfo().Created.Before(bucket.CachedInfo().Created):
				b.log.Warn("a consumer is older than the catalog, which must have been deleted; it keeps its backlog until it is deleted by hand", "stream", name, "consumer", consumer)
			default:
				strays[stray{name, consumer}] = true
			}
		}
	}
	return strays, nil
}

func (b *Broker) deleteStrays(ctx context.Context, strays map[stray]bool) error {
	var used map[string]bool
	err := b.change(ctx, func(c *change) error {
		used = c.feeds()
		return c.put(sweepsKey, strconv.AppendUint(nil, c.revision, 10))
	})
	if err != nil {
		return err
	}
	for s := range strays {
		if feed, _ := feedOf(s.consumer); used[feed] {
			continue
		}
		if err := b.js.DeleteConsumer(ctx, s.stream, s.consumer); err != nil && !errors.Is(err, js.ErrConsumerNotFound) {
			return err
		}
	}
	return nil
}

// sweepProgress removes the progress of feeds that are gone. A feed has its record before it has progress.
func (b *Broker) sweepProgress(ctx context.Context) error {
	stream, subjects, err := b.keysOf(ctx, progressBucket, "*")
	if errors.Is(err, js.ErrStreamNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	c, err := b.readCatalog(ctx)
	if err != nil {
		return err
	}
	used := c.feeds()
	for subject := range subjects {
		if feed, _ := feedOf(strings.TrimPrefix(subject, keySubject(progressBucket, ""))); !used[feed] {
			err = errors.Join(err, stream.Purge(ctx, js.WithPurgeSubject(subject)))
		}
	}
	return err
}

// sweepStreams deletes the streams that a slow replica made under a name which
// others had used and given up meanwhile. No record can name one again.
func (b *Broker) sweepStreams(ctx context.Context) (err error) {
	records, list := b.view.Load().records, b.js.ListStreams(ctx)
	for info := range list.Info() {
		r, used := records[topicPrefix+info.Config.Name]
		if !used || len(r.value) > 0 || info.State.Msgs > 0 || info.State.Consumers > 0 {
			continue
		}
		if failure := b.js.DeleteStream(ctx, info.Config.Name); !errors.Is(failure, js.ErrStreamNotFound) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, list.Err())
}
