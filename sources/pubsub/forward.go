package pubsub

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
)

const (
	// maxPublishBytes leaves room in a request of 10 MB for the topic's name.
	maxPublishBytes = message.MaxRequestBytes - 1000
	publishMessages = 2 // the field of PublishRequest
	// topicCheckLife is how long it is remembered whether a topic keeps messages.
	topicCheckLife = 10 * time.Second
)

// Forward implements [proxy.Source]. After an error, some letters may have been published.
func (s *Source) Forward(ctx context.Context, topic string, letters []message.Message) error {
	ctx = routed(ctx, "topic", topic)
	discards, err := s.topics.discards(ctx, pubsubpb.NewPublisherClient(s.conn), topic)
	if err != nil {
		return publishing.failed(topic, err)
	}
	if discards {
		return &proxy.Outage{State: proxy.StateNotFound, Err: fmt.Errorf(
			"%s %s: it has no subscription and would discard them; create one", publishing.verb, topic)}
	}

	byKey := map[string][][]byte{} // a request may carry only one ordering key
	for i := range letters {
		m := deadletter.Fit(letters[i], deadletter.WithinLimits)
		byKey[m.OrderingKey] = append(byKey[m.OrderingKey], m.AppendContent(nil))
	}
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for _, encoded := range byKey {
		calls.Go(func() error { return s.publish(ctx, topic, encoded) })
	}
	if err := calls.Wait(); err != nil {
		return publishing.failed(topic, err)
	}
	return nil
}

// publish sends encoded messages in order. It needs no lock.
func (s *Source) publish(ctx context.Context, topic string, encoded [][]byte) error {
	size := func(m *[]byte) int { return wire.FieldSize(len(*m)) }
	for chunk := range chunks(encoded, message.MaxRequestMessages, maxPublishBytes, size) {
		request := wire.AppendField(nil, requestResource, topic)
		for _, m := range chunk {
			request = wire.AppendField(request, publishMessages, m)
		}
		err := Retry(ctx, func() error { return s.call(ctx, pubsubpb.Publisher_Publish_FullMethodName, request) })
		if err != nil {
			return err
		}
	}
	return nil
}

// topicChecks remembers the last topic that was checked; a subscription has only one.
type topicChecks struct {
	last atomic.Pointer[topicCheck]
}

type topicCheck struct {
	topic    string
	discards bool
	at       time.Time
}

// discards reports whether topic is known to keep nothing that is published to it.
func (c *topicChecks) discards(ctx context.Context, client pubsubpb.PublisherClient, topic string) (bool, error) {
	if last := c.last.Load(); last != nil && last.topic == topic && time.Since(last.at) < topicCheckLife {
		return last.discards, nil
	}
	check := &topicCheck{topic: topic, at: time.Now()}
	err := Retry(ctx, func() error {
		list, err := client.ListTopicSubscriptions(ctx, &pubsubpb.ListTopicSubscriptionsRequest{Topic: topic, PageSize: 1})
		if err != nil || len(list.GetSubscriptions()) > 0 || list.GetNextPageToken() != "" {
			return err
		}
		found, err := client.GetTopic(ctx, &pubsubpb.GetTopicRequest{Topic: topic})
		check.discards = found.GetMessageRetentionDuration().AsDuration() == 0
		return err
	})
	// The publisher role permits neither call, and an emulator may lack them. No other
	// fault is an answer: a topic that is missing now may soon exist without a subscription.
	if code := status.Code(err); code != codes.OK && code != codes.PermissionDenied && code != codes.Unimplemented {
		return false, err
	}
	c.last.Store(check)
	return check.discards, nil
}
