package jetstream

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sidepost/sidepost/internal/resource"
)

const (
	// partitions is how many subjects a topic has. Stored messages depend on it.
	partitions = 32
	// orderedAckWait is long because a partition's next owner resets its consumer rather than wait.
	orderedAckWait   = 5 * time.Minute
	defaultRetention = 7 * 24 * time.Hour
	// DefaultAckWait is the length of a lease unless a Subscription gives another.
	DefaultAckWait = 30 * time.Second
)

// The keys of a consumer's metadata.
const (
	metaSubscription = "sidepost.subscription"
	metaOrdered      = "sidepost.ordered"
	metaFilter       = "sidepost.filter"
	metaRetention    = "sidepost.retention"
)

// A Subscription is one to declare.
type Subscription struct {
	*pubsubpb.Subscription
	// Stream names an existing stream to read instead of the topic's. Its settings are never changed.
	Stream string
	// AckWait is the length of a lease, unless the subscription is ordered.
	AckWait time.Duration
}

// A feed is where a subscription's messages come from.
type feed struct {
	name, stream       string
	consumers          []consumer
	ordered            bool
	ackWait, retention time.Duration
}

// A consumer is a durable JetStream consumer. Its name is also valid as a token of a key.
type consumer struct {
	name    string
	start   uint64 // its first stream sequence
	created time.Time
	// maxBatch is the most messages that one request may ask for, or zero for any number.
	maxBatch int
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// natsName is what a resource is called on the server: readable, and unique by its hash.
func natsName(name string) string {
	return fmt.Sprintf("sidepost_%.40s_%.8x", unsafeInName.ReplaceAllString(resource.ID(name), "-"), sha256.Sum256([]byte(name)))
}

// consumerName does not depend on ordering, so replicas that disagree about it meet at the first consumer.
func consumerName(subscription string, i int) string {
	return natsName(subscription) + "_" + strconv.Itoa(i)
}

func partitionSubject(stream string, partition int) string {
	return stream + "." + strconv.Itoa(partition)
}

func (s Subscription) stream() string { return cmp.Or(s.Stream, natsName(s.GetTopic())) }

func (s Subscription) retention() time.Duration {
	return cmp.Or(s.GetMessageRetentionDuration().AsDuration(), defaultRetention)
}

// Declare makes streams and consumers match the settings. It deletes nothing,
// and any number of replicas may call it at once.
func (b *Broker) Declare(ctx context.Context, topics []*pubsubpb.Topic, subs []Subscription) (err error) {
	if b.catalog, err = b.declareBucket(ctx, "sidepost_catalog", 0); err != nil {
		return err
	}
	for _, s := range subs {
		err = errors.Join(err, b.persist(ctx, func(ctx context.Context) error { return b.checkUnchanged(ctx, s) }))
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
			return explain("topic "+t.GetName(), err)
		}
	}
	for _, s := range subs {
		if err := b.declareFeed(ctx, s); err != nil {
			return explain("subscription "+s.GetName(), err)
		}
	}
	for topic, stream := range b.streams {
		if stream == "" {
			continue
		}
		if err := b.persist(ctx, func(ctx context.Context) error { return b.fitStream(ctx, stream) }); err != nil {
			return explain("topic "+topic, err)
		}
	}
	return nil
}

func explain(what string, err error) error {
	var remedy string
	switch {
	case serverCode(err) == codeNoPeers:
		remedy = "; start more servers or give them more storage, or lower SIDEPOST_NATS_REPLICAS or SIDEPOST_MAX_DISK_BYTES"
	case errors.Is(err, js.ErrJetStreamNotEnabled), errors.Is(err, js.ErrJetStreamNotEnabledForAccount), passesAtStart(err):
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
	err = b.persist(ctx, func(ctx context.Context) (err error) {
		config := js.KeyValueConfig{Bucket: name, TTL: ttl, Replicas: b.replicas()}
		if b.opts.Replicas > 0 {
			bucket, err = b.js.CreateOrUpdateKeyValue(ctx, config)
		} else if bucket, err = b.js.KeyValue(ctx, name); errors.Is(err, js.ErrBucketNotFound) {
			bucket, err = b.js.CreateKeyValue(ctx, config)
		}
		return racedIf(err, js.ErrBucketExists, js.ErrStreamNameAlreadyInUse)
	})
	if err != nil {
		return nil, explain("bucket "+name, err)
	}
	return bucket, nil
}

// racedIf marks err as worth another look if it is one of the signs.
func racedIf(err error, signs ...error) error {
	if slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) }) {
		return fmt.Errorf("%w: %w", errRaced, err)
	}
	return err
}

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
	return b.persist(ctx, func(ctx context.Context) error {
		_, err := b.js.Stream(ctx, name)
		if errors.Is(err, js.ErrStreamNotFound) {
			_, err = b.js.CreateStream(ctx, js.StreamConfig{
				Name: name, Description: topic, Subjects: []string{name + ".*"},
				Retention: js.InterestPolicy, Discard: js.DiscardNew, AllowAtomicPublish: true,
				Replicas: b.replicas(), MaxBytes: cmp.Or(b.opts.MaxBytes, -1),
			})
		}
		return racedIf(err, js.ErrStreamNameAlreadyInUse)
	})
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

func subscriptionKey(s Subscription) string { return "subscription." + natsName(s.GetName()) }

// checkUnchanged fails if s exists, and differs in what cannot change.
func (b *Broker) checkUnchanged(ctx context.Context, s Subscription) error {
	stream := s.stream()
	if entry, err := b.catalog.Get(ctx, subscriptionKey(s)); err == nil {
		stream = string(entry.Value())
	} else if !errors.Is(err, js.ErrKeyNotFound) {
		return err
	}
	first, err := b.js.Consumer(ctx, stream, consumerName(s.GetName(), 0))
	if errors.Is(err, js.ErrStreamNotFound) || errors.Is(err, js.ErrConsumerNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return checkImmutable(first.CachedInfo(), s)
}

func checkImmutable(have *js.ConsumerInfo, want Subscription) error {
	var was string
	switch meta := have.Config.Metadata; {
	case have.Stream != want.stream():
		was = "reads the topic or stream " + have.Stream
	case meta[metaOrdered] != strconv.FormatBool(want.GetEnableMessageOrdering()):
		was = "has message ordering set to " + meta[metaOrdered]
	case meta[metaFilter] != want.GetFilter():
		was = fmt.Sprintf("has the filter %q", meta[metaFilter])
	default:
		return nil
	}
	return fmt.Errorf("subscription %s %s, which cannot change; restore that setting, or declare a subscription with another name", want.GetName(), was)
}

func (b *Broker) declareFeed(ctx context.Context, s Subscription) error {
	f := &feed{
		name: s.GetName(), stream: s.stream(), ordered: s.GetEnableMessageOrdering(),
		consumers: make([]consumer, 1), ackWait: cmp.Or(s.AckWait, DefaultAckWait), retention: s.retention(),
	}
	var stream js.Stream
	err := b.persist(ctx, func(ctx context.Context) (err error) {
		stream, err = b.js.Stream(ctx, f.stream)
		switch {
		case errors.Is(err, js.ErrStreamNotFound) && s.Stream != "":
			return fmt.Errorf("stream %s does not exist; create it, or correct SIDEPOST_NATS_STREAM or delivery.natsStream", s.Stream)
		case err != nil:
			return racedIf(err, js.ErrStreamNotFound)
		}
		_, err = b.catalog.PutString(ctx, subscriptionKey(s), f.stream)
		return err
	})
	if err != nil {
		return err
	}
	config := js.ConsumerConfig{
		AckPolicy: js.AckExplicitPolicy, MaxDeliver: -1, MaxAckPending: -1,
		Metadata: map[string]string{
			metaSubscription: f.name, metaOrdered: strconv.FormatBool(f.ordered),
			metaFilter: s.GetFilter(), metaRetention: f.retention.String(),
		},
	}
	if f.ordered {
		f.ackWait = orderedAckWait
	}
	config.AckWait = f.ackWait
	if s.Stream == "" { // a foreign stream is read from its beginning
		config.DeliverPolicy, config.OptStartSeq = js.DeliverByStartSequencePolicy, stream.CachedInfo().State.LastSeq+1
		if f.ordered {
			f.consumers = make([]consumer, partitions)
		}
	}
	declare := func(i int) error {
		config := config
		config.Durable = consumerName(f.name, i)
		if len(f.consumers) > 1 {
			config.FilterSubject = partitionSubject(f.stream, i)
		}
		return b.persist(ctx, func(ctx context.Context) (err error) {
			f.consumers[i], err = b.declareConsumer(ctx, s, config)
			return err
		})
	}
	// The first consumer settles whether the subscription is ordered, and where it starts.
	if err := declare(0); err != nil {
		return err
	}
	var rest errgroup.Group
	rest.SetLimit(8)
	if len(f.consumers) > 1 {
		config.OptStartSeq = f.consumers[0].start
	}
	for i := 1; i < len(f.consumers); i++ {
		rest.Go(func() error { return declare(i) })
	}
	b.feeds[f.name] = f
	return rest.Wait()
}

func (b *Broker) declareConsumer(ctx context.Context, s Subscription, want js.ConsumerConfig) (consumer, error) {
	c, err := b.js.Consumer(ctx, s.stream(), want.Durable)
	if errors.Is(err, js.ErrConsumerNotFound) {
		c, err = b.js.CreateConsumer(ctx, s.stream(), want)
	}
	if err != nil {
		return consumer{}, racedIf(err, js.ErrConsumerExists, js.ErrConsumerNameAlreadyInUse, js.ErrStreamNotFound)
	}
	info := c.CachedInfo()
	if err := checkImmutable(info, s); err != nil {
		return consumer{}, err
	}
	if config := info.Config; config.AckWait != want.AckWait || config.Metadata[metaRetention] != want.Metadata[metaRetention] {
		config.AckWait, config.Metadata[metaRetention] = want.AckWait, want.Metadata[metaRetention]
		_, err = b.js.UpdateConsumer(ctx, s.stream(), config)
	}
	return consumer{name: info.Name, start: max(info.Config.OptStartSeq, 1), created: info.Created, maxBatch: info.Config.MaxRequestBatch}, err
}
