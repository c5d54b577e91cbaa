package api

import (
	"context"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/resource"
)

// publisher is the Publisher service.
type publisher struct {
	pubsubpb.UnimplementedPublisherServer
	Options
}

func normalizeTopic(t *pubsubpb.Topic) error {
	if len(t.GetMessageTransforms()) > 0 {
		return status.Error(codes.Unimplemented, "message_transforms are not supported")
	}
	return asInvalid(config.NormalizeTopic(t))
}

func (p *publisher) CreateTopic(_ context.Context, t *pubsubpb.Topic) (*pubsubpb.Topic, error) {
	if err := normalizeTopic(t); err != nil {
		return nil, err
	}
	return t, p.Broker.CreateTopic(t)
}

func (p *publisher) GetTopic(_ context.Context, req *pubsubpb.GetTopicRequest) (*pubsubpb.Topic, error) {
	return p.topic(req.GetTopic())
}

func (p *publisher) topic(name string) (*pubsubpb.Topic, error) {
	if err := checkName(resource.Topic, name); err != nil {
		return nil, err
	}
	return p.Broker.Topic(name)
}

func (p *publisher) UpdateTopic(_ context.Context, req *pubsubpb.UpdateTopicRequest) (*pubsubpb.Topic, error) {
	name := req.GetTopic().GetName()
	if err := checkName(resource.Topic, name); err != nil {
		return nil, err
	}
	return p.Broker.UpdateTopic(name, func(t *pubsubpb.Topic) error {
		if err := applyMask(t, req.GetTopic(), req.GetUpdateMask(), "name", "state", "satisfies_pzs"); err != nil {
			return err
		}
		return normalizeTopic(t)
	})
}

func (p *publisher) DeleteTopic(_ context.Context, req *pubsubpb.DeleteTopicRequest) (*emptypb.Empty, error) {
	if err := checkName(resource.Topic, req.GetTopic()); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, p.Broker.DeleteTopic(req.GetTopic())
}

func (p *publisher) ListTopics(_ context.Context, req *pubsubpb.ListTopicsRequest) (*pubsubpb.ListTopicsResponse, error) {
	topics, next, err := pageOfProject(req, p.Broker.Topics(), (*pubsubpb.Topic).GetName)
	return &pubsubpb.ListTopicsResponse{Topics: topics, NextPageToken: next}, err
}

func (p *publisher) ListTopicSubscriptions(_ context.Context, req *pubsubpb.ListTopicSubscriptionsRequest) (*pubsubpb.ListTopicSubscriptionsResponse, error) {
	if _, err := p.topic(req.GetTopic()); err != nil {
		return nil, err
	}
	var names []string
	for _, s := range p.Broker.Subscriptions() {
		if s.Topic().GetName() == req.GetTopic() && !s.Settings().GetDetached() {
			names = append(names, s.Settings().GetName())
		}
	}
	names, next, err := page(req, "projects/", names, func(name string) string { return name })
	return &pubsubpb.ListTopicSubscriptionsResponse{Subscriptions: names, NextPageToken: next}, err
}
