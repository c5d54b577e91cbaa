package pubsub

import (
	"context"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

const deadTopic = "projects/p/topics/dead"

var oneLetter = []message.Message{{Data: []byte("x")}}

// publisher is the broker's dead-letter topic.
type publisher struct {
	subscriptions []string
	retention     *durationpb.Duration
	listError     error
	publishErrors []error // one for each of the next requests
	lists         int
	published     []*pubsubpb.PublishRequest
}

func (b *broker) Publish(_ context.Context, r *pubsubpb.PublishRequest) (_ *pubsubpb.PublishResponse, err error) {
	b.with(func() {
		if len(b.publishErrors) > 0 {
			err, b.publishErrors = b.publishErrors[0], b.publishErrors[1:]
		} else {
			b.published = append(b.published, r)
		}
	})
	return &pubsubpb.PublishResponse{}, err
}

func (b *broker) ListTopicSubscriptions(context.Context, *pubsubpb.ListTopicSubscriptionsRequest) (*pubsubpb.ListTopicSubscriptionsResponse, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lists++
	return &pubsubpb.ListTopicSubscriptionsResponse{Subscriptions: b.subscriptions}, b.listError
}

func (b *broker) GetTopic(context.Context, *pubsubpb.GetTopicRequest) (*pubsubpb.Topic, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return &pubsubpb.Topic{MessageRetentionDuration: b.retention}, nil
}

func TestForwardSplitsByLimitsAndKey(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.b.subscriptions, r.b.publishErrors = []string{"s"}, []error{errDropped}
		letters := slices.Concat(
			slices.Repeat(oneLetter, 1001),
			slices.Repeat([]message.Message{{Data: make([]byte, 4e6), OrderingKey: "k"}}, 3),
		)
		if err := r.Forward(r.Context(), deadTopic, letters); err != nil {
			r.Fatal(err)
		}
		counts := map[string][]int{}
		for _, request := range r.b.published {
			key := request.Messages[0].OrderingKey
			counts[key] = append(counts[key], len(request.Messages))
		}
		if !slices.Equal(counts[""], []int{1000, 1}) || !slices.Equal(counts["k"], []int{2, 1}) {
			r.Errorf("requests by key: %v", counts)
		}
	})
}

func TestForwardRefusesATopicThatDiscards(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		for range 2 {
			r.wantOutage(r.Forward(r.Context(), deadTopic, oneLetter), proxy.StateNotFound, "no subscription")
		}
		r.want("checks", 1, func() int { return r.b.lists })
		r.b.with(func() { r.b.retention = durationpb.New(time.Hour) })
		pass(topicCheckLife)
		if err := r.Forward(r.Context(), deadTopic, oneLetter); err != nil {
			r.Error(err)
		}
		r.want("requests", 1, func() int { return len(r.b.published) })
	})
}

func TestForwardNeedsOnlyThePublisherRole(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		denied := status.Error(codes.PermissionDenied, "no")
		r.b.listError, r.b.publishErrors = denied, []error{denied}
		r.wantOutage(r.Forward(r.Context(), deadTopic, oneLetter), proxy.StatePermissionDenied, "roles/pubsub.publisher")
		if err := r.Forward(r.Context(), deadTopic, oneLetter); err != nil {
			r.Error(err)
		}
	})
}

func TestForwardChecksAgainAfterACheckThatFailed(t *testing.T) {
	for code, state := range map[codes.Code]proxy.State{codes.NotFound: proxy.StateNotFound, codes.Unauthenticated: proxy.StatePermissionDenied} {
		scenario(t, Options{}, func(r rig) {
			fault := status.Error(code, "not yet")
			r.b.listError, r.b.publishErrors = fault, []error{fault}
			r.wantOutage(r.Forward(r.Context(), deadTopic, oneLetter), state, "not yet")
			r.b.with(func() { r.b.listError, r.b.publishErrors = nil, nil })
			r.wantOutage(r.Forward(r.Context(), deadTopic, oneLetter), proxy.StateNotFound, "no subscription")
		})
	}
}
