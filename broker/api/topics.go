package api

import (
	"context"
	"sync"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/resource"
)

// publisher is the Publisher service.
type publisher struct {
	pubsubpb.UnimplementedPublisherServer
	Options
	chains sync.Map // topic name to *topicChain
}

func newPublisher(opts Options) *publisher {
	if opts.Broker != nil {
		opts.Topics = brokerTopics{opts.Broker}
	}
	return &publisher{Options: opts}
}

func (p *publisher) CreateTopic(_ context.Context, t *pubsubpb.Topic) (*pubsubpb.Topic, error) {
	if err := asInvalid(rules.NormalizeTopic(t)); err != nil {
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
	return p.Topics.Topic(name)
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
		return asInvalid(rules.NormalizeTopic(t))
	})
}

func (p *publisher) DeleteTopic(_ context.Context, req *pubsubpb.DeleteTopicRequest) (*emptypb.Empty, error) {
	if err := checkName(resource.Topic, req.GetTopic()); err != nil {
		return nil, err
	}
	p.chains.Delete(req.GetTopic())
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
	names, next, err := pageOfNames(req, names)
	return &pubsubpb.ListTopicSubscriptionsResponse{Subscriptions: names, NextPageToken: next}, err
}
