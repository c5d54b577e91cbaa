package api

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
)

// subscriber is the Subscriber service.
type subscriber struct {
	pubsubpb.UnimplementedSubscriberServer
	Options
}

func (o *Options) subscription(name string) (Subscription, error) {
	if err := checkName(resource.Subscription, name); err != nil {
		return nil, err
	}
	return o.Subscriptions.Subscription(name)
}

// generatedName names a resource that was created without a name, in the project of its parent.
func generatedName(kind resource.Kind, parent string) string {
	return resource.Name(kind, resource.Project(parent), "generated-"+strings.ToLower(rand.Text()))
}

// normalize fills in the defaults that the source can keep, and refuses what it cannot.
func (s *subscriber) normalize(settings *pubsubpb.Subscription) error {
	if settings.ExpirationPolicy == nil && !s.Source.Has(capability.Expiration) {
		settings.ExpirationPolicy = &pubsubpb.ExpirationPolicy{} // never
	}
	if err := s.Rules.NormalizeSubscription(settings); err != nil {
		return asInvalid(err)
	}
	for _, use := range rules.SubscriptionUses(settings) {
		if err := require(s.Source, use.Feature, use.Field); err != nil {
			return err
		}
	}
	return nil
}

// checkDestination checks a normalized subscription against what this process can deliver.
func (s *subscriber) checkDestination(ctx context.Context, settings *pubsubpb.Subscription, topic *pubsubpb.Topic) error {
	if s.Deliveries == nil || !rules.HasDestination(settings) {
		return nil
	}
	return s.Deliveries.Admit(ctx, settings, topic)
}

func (s *subscriber) CreateSubscription(ctx context.Context, settings *pubsubpb.Subscription) (*pubsubpb.Subscription, error) {
	if err := checkName(resource.Topic, settings.GetTopic()); err != nil {
		return nil, err
	}
	if settings.GetName() == "" {
		settings.Name = generatedName(resource.Subscription, settings.GetTopic())
	}
	settings.Detached = false
	if err := s.normalize(settings); err != nil {
		return nil, err
	}
	topic, err := s.Publisher.topic(settings.GetTopic())
	if err != nil {
		return nil, err
	}
	if err := s.checkDestination(ctx, settings, topic); err != nil {
		return nil, err
	}
	return s.describe(s.Subscriptions.CreateSubscription(settings))
}

func (s *subscriber) GetSubscription(_ context.Context, req *pubsubpb.GetSubscriptionRequest) (*pubsubpb.Subscription, error) {
	return s.describe(s.subscription(req.GetSubscription()))
}

// describe adds the output-only fields to a subscription's settings. It passes on an error.
func (s *subscriber) describe(sub Subscription, err error) (*pubsubpb.Subscription, error) {
	if err != nil {
		return nil, err
	}
	out, topic := proto.CloneOf(sub.Settings()), sub.Topic()
	out.Topic, out.TopicMessageRetentionDuration = topic.GetName(), topic.GetMessageRetentionDuration()
	if !s.overREST { // where Terraform would plan to remove it, for ever
		rules.FillPushVersion(out.PushConfig)
	}
	if s.Deliveries == nil {
		return out, nil
	}
	// Only the states that the API has a name for show; it has none for a network fault.
	state := s.Deliveries.State(out.GetName())
	if _, named := pubsubpb.BigQueryConfig_State_value[string(state)]; !named {
		state = proxy.StateActive
	}
	if c := out.GetBigqueryConfig(); c != nil {
		c.State = pubsubpb.BigQueryConfig_State(pubsubpb.BigQueryConfig_State_value[string(state)])
	}
	if c := out.GetCloudStorageConfig(); c != nil {
		c.State = pubsubpb.CloudStorageConfig_State(pubsubpb.CloudStorageConfig_State_value[string(state)])
	}
	return out, nil
}

func (s *subscriber) ListSubscriptions(_ context.Context, req *pubsubpb.ListSubscriptionsRequest) (*pubsubpb.ListSubscriptionsResponse, error) {
	subs, next, err := pageOfProject(req, s.Subscriptions.Subscriptions(), func(sub Subscription) string { return sub.Settings().GetName() })
	response := &pubsubpb.ListSubscriptionsResponse{NextPageToken: next}
	for _, sub := range subs {
		described, _ := s.describe(sub, nil)
		response.Subscriptions = append(response.Subscriptions, described)
	}
	return response, err
}

func (s *subscriber) UpdateSubscription(ctx context.Context, req *pubsubpb.UpdateSubscriptionRequest) (*pubsubpb.Subscription, error) {
	return s.describe(s.update(ctx, req.GetSubscription().GetName(), func(settings *pubsubpb.Subscription) error {
		return applyMask(settings, proto.CloneOf(req.GetSubscription()), req.GetUpdateMask(),
			"name", "topic", "filter", "enable_message_ordering", "detached", "state", "topic_message_retention_duration")
	}))
}

func (s *subscriber) ModifyPushConfig(ctx context.Context, req *pubsubpb.ModifyPushConfigRequest) (*emptypb.Empty, error) {
	_, err := s.update(ctx, req.GetSubscription(), func(settings *pubsubpb.Subscription) error {
		push := proto.CloneOf(req.GetPushConfig())
		if push != nil && len(push.Attributes) == 0 { // the version stays unless it is given
			push.Attributes = settings.GetPushConfig().GetAttributes()
		}
		// Even an empty push config replaces an export: that is how gcloud returns to pull.
		settings.PushConfig, settings.BigqueryConfig, settings.CloudStorageConfig = push, nil, nil
		return nil
	})
	return &emptypb.Empty{}, err
}

var errChangedMeanwhile = errors.New("the subscription changed during the update")

// update edits a subscription. Checking a destination can take seconds, so it
// happens outside the broker's lock, and again if another update came between.
func (s *subscriber) update(ctx context.Context, name string, edit func(*pubsubpb.Subscription) error) (Subscription, error) {
	for {
		sub, err := s.subscription(name)
		if err != nil {
			return nil, err
		}
		before := sub.Settings()
		after := proto.CloneOf(before)
		if err := edit(after); err != nil {
			return nil, err
		}
		if err := s.normalize(after); err != nil {
			return nil, err
		}
		if !rules.SameDestination(before, after) {
			if err := s.checkDestination(ctx, after, sub.Topic()); err != nil {
				return nil, err
			}
		}
		sub, err = s.Subscriptions.UpdateSubscription(name, func(current *pubsubpb.Subscription) error {
			if !proto.Equal(current, before) {
				return errChangedMeanwhile
			}
			proto.Reset(current)
			proto.Merge(current, after)
			return nil
		})
		if !errors.Is(err, errChangedMeanwhile) {
			return sub, err
		}
	}
}

func (s *subscriber) DeleteSubscription(_ context.Context, req *pubsubpb.DeleteSubscriptionRequest) (*emptypb.Empty, error) {
	if err := checkName(resource.Subscription, req.GetSubscription()); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, s.Subscriptions.DeleteSubscription(req.GetSubscription())
}

func (p *publisher) DetachSubscription(_ context.Context, req *pubsubpb.DetachSubscriptionRequest) (*pubsubpb.DetachSubscriptionResponse, error) {
	if err := checkName(resource.Subscription, req.GetSubscription()); err != nil {
		return nil, err
	}
	return &pubsubpb.DetachSubscriptionResponse{}, p.Subscriptions.DetachSubscription(req.GetSubscription())
}
