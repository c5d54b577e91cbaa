package broker_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
)

const (
	topic     = "projects/p/topics/events"
	deadTopic = "projects/p/topics/dead"
	deadline  = 10 * time.Second
	day       = 24 * time.Hour
)

type (
	settings = pubsubpb.Subscription
	received = []*pubsubpb.ReceivedMessage
)

// A rig is a broker with two topics, on a fake clock.
type rig struct {
	*testing.T
	b    *broker.Broker
	dir  string
	opts broker.Options
}

func scenario(t *testing.T, opts broker.Options, run func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, dir: t.TempDir(), opts: opts}
		r.open()
		defer func() { r.must(r.b.Close()) }()
		r.must(r.b.CreateTopic(&pubsubpb.Topic{Name: topic}))
		r.must(r.b.CreateTopic(&pubsubpb.Topic{Name: deadTopic}))
		run(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) wantCode(err error, want codes.Code) {
	r.Helper()
	if status.Code(err) != want {
		r.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) open() {
	r.Helper()
	b, err := broker.Open(r.dir, r.opts)
	r.must(err)
	r.b = b
	synctest.Wait()
}

func (r *rig) restartAfter(down time.Duration) {
	r.Helper()
	r.must(r.b.Close())
	time.Sleep(down)
	r.open()
}

func (r *rig) restart() { r.restartAfter(time.Millisecond) }

// crash goes on from a copy of the folder as it is now.
func (r *rig) crash() {
	synctest.Wait()
	copied := r.TempDir()
	r.must(os.CopyFS(copied, os.DirFS(r.dir)))
	r.dir = copied
	r.restart()
}

// publish sends one message per word. What comes before a colon is its ordering key.
func (r *rig) publish(words string) {
	r.Helper()
	var messages []message.Message
	for word := range strings.FieldsSeq(words) {
		m := message.Message{Data: []byte(word)}
		if key, _, found := strings.Cut(word, ":"); found {
			m.OrderingKey = key
		}
		messages = append(messages, m)
	}
	_, err := r.b.Publish(topic, messages)
	r.must(err)
}

// logBytes is the size of all log files.
func (r *rig) logBytes() (total int64) {
	r.must(filepath.Walk(filepath.Join(r.dir, "topics"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += info.Size()
		}
		return err
	}))
	return total
}

// A client pulls a subscription by name, so it outlives a restart.
type client struct {
	*rig
	name string
}

func (r *rig) subscribe(id string, s *settings) client {
	r.Helper()
	s.Name = "projects/p/subscriptions/" + id
	if s.Topic == "" {
		s.Topic = topic
	}
	if s.MessageRetentionDuration == nil {
		s.MessageRetentionDuration = durationpb.New(7 * day)
	}
	_, err := r.b.CreateSubscription(s, broker.FromAPI)
	r.must(err)
	return client{r, s.Name}
}

func (c client) sub() *broker.Subscription {
	c.Helper()
	s, err := c.b.Subscription(c.name)
	c.must(err)
	return s
}

func (c client) stream(limit broker.Room, lease time.Duration) *broker.Stream {
	c.Helper()
	st, err := c.sub().OpenStream(limit, lease)
	c.must(err)
	return st
}

func (c client) next(st *broker.Stream, most int, wait time.Duration) received {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), wait)
	defer cancel()
	encoded, err := st.Next(ctx, most)
	if !errors.Is(err, context.DeadlineExceeded) {
		c.must(err)
	}
	var response pubsubpb.PullResponse
	c.must(proto.Unmarshal(encoded, &response))
	return response.GetReceivedMessages()
}

func (c client) pull(most int, wait time.Duration) received {
	c.Helper()
	st := c.stream(broker.Unlimited, deadline)
	defer st.Close()
	return c.next(st, most, wait)
}

// expect pulls what is ready, which must be these words.
func (c client) expect(words string) received {
	c.Helper()
	got := c.pull(1000, time.Millisecond)
	equal(c.rig, "pulled", text(got), words)
	return got
}

func text(messages received) string {
	var words []string
	for _, m := range messages {
		words = append(words, string(m.GetMessage().GetData()))
	}
	return strings.Join(words, " ")
}

func ackIDs(messages received) (ids []string) {
	for _, m := range messages {
		ids = append(ids, m.GetAckId())
	}
	return ids
}

func (c client) ack(messages ...*pubsubpb.ReceivedMessage) broker.Rejected {
	c.Helper()
	rejected, err := c.sub().Acknowledge(ackIDs(messages))
	c.must(err)
	return rejected
}

func (c client) extend(d time.Duration, messages ...*pubsubpb.ReceivedMessage) broker.Rejected {
	c.Helper()
	rejected, err := c.sub().ModifyDeadline(ackIDs(messages), d)
	c.must(err)
	synctest.Wait()
	return rejected
}

func (c client) nack(messages ...*pubsubpb.ReceivedMessage) { c.extend(0, messages...) }

func (c client) wantBacklog(want int) {
	c.Helper()
	equal(c.rig, "backlog", int(c.sub().Stats().Backlog), want)
}

func deadAfter(attempts int32) *pubsubpb.DeadLetterPolicy {
	return &pubsubpb.DeadLetterPolicy{DeadLetterTopic: deadTopic, MaxDeliveryAttempts: attempts}
}

func retryAfter(least, most time.Duration) *pubsubpb.RetryPolicy {
	return &pubsubpb.RetryPolicy{MinimumBackoff: durationpb.New(least), MaximumBackoff: durationpb.New(most)}
}
