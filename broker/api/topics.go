package api

import (
	"context"
	"strconv"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/resource"
)

// publisher is the Publisher service.
type publisher struct {
	pubsubpb.UnimplementedPublisherServer
	Options
}

func (p *publisher) CreateTopic(_ context.Context, t *pubsubpb.Topic) (*pubsubpb.Topic, error) {
	if err := asInvalid(p.Rules.NormalizeTopic(t)); err != nil {
		return nil, err
	}
	return t, p.Topics.CreateTopic(t)
}

func (p *publisher) GetTopic(_ context.Context, req *pubsubpb.GetTopicRequest) (*pubsubpb.Topic, error) {
	return p.Publisher.topic(req.GetTopic())
}

func (p *publisher) UpdateTopic(_ context.Context, req *pubsubpb.UpdateTopicRequest) (*pubsubpb.Topic, error) {
	name := req.GetTopic().GetName()
	if err := checkName(resource.Topic, name); err != nil {
		return nil, err
	}
	return p.Topics.UpdateTopic(name, func(t *pubsubpb.Topic) error {
		if err := applyMask(t, req.GetTopic(), req.GetUpdateMask(), "name", "state", "satisfies_pzs"); err != nil {
			return err
		}
		return asInvalid(p.Rules.NormalizeTopic(t))
	})
}

func (p *publisher) DeleteTopic(_ context.Context, req *pubsubpb.DeleteTopicRequest) (*emptypb.Empty, error) {
	if err := checkName(resource.Topic, req.GetTopic()); err != nil {
		return nil, err
	}
	p.Publisher.chains.Delete(req.GetTopic())
	return &emptypb.Empty{}, p.Topics.DeleteTopic(req.GetTopic())
}

func (p *publisher) ListTopics(_ context.Context, req *pubsubpb.ListTopicsRequest) (*pubsubpb.ListTopicsResponse, error) {
	topics, next, err := pageOfProject(req, p.Topics.Topics(), (*pubsubpb.Topic).GetName)
	return &pubsubpb.ListTopicsResponse{Topics: topics, NextPageToken: next}, err
}

func (p *publisher) ListTopicSubscriptions(_ context.Context, req *pubsubpb.ListTopicSubscriptionsRequest) (*pubsubpb.ListTopicSubscriptionsResponse, error) {
	if _, err := p.Publisher.topic(req.GetTopic()); err != nil {
		return nil, err
	}
	var names []string
	for _, s := range p.Subscriptions.Subscriptions() {
		if s.Topic().GetName() == req.GetTopic() && !s.Settings().GetDetached() {
			names = append(names, s.Settings().GetName())
		}
	}
	names, next, err := pageOfNames(req, names)
	return &pubsubpb.ListTopicSubscriptionsResponse{Subscriptions: names, NextPageToken: next}, err
}

// publish is Publish, from an encoded PublishRequest to an encoded PublishResponse.
func (p *publisher) publish(ctx context.Context, request wire.Raw) (wire.Raw, error) {
	topic, messages, err := readPublishRequest(request)
	if err != nil {
		return nil, err
	}
	ids, err := p.Publisher.Publish(ctx, topic, messages)
	if err != nil {
		return nil, err
	}
	var digits [20]byte
	response := make(wire.Raw, 0, len(messages)*len(digits))
	for _, id := range ids {
		response = wire.AppendField(response, 1, strconv.AppendUint(digits[:0], id, 10))
	}
	return response, nil
}

// readPublishRequest decodes a request, leaving the payloads in place.
func readPublishRequest(request []byte) (topic string, messages []message.Message, err error) {
	if err := checkSize(len(request)); err != nil {
		return "", nil, err
	}
	count := 0
	f := wire.Read(request)
	for f.Next() {
		switch f.Number {
		case 1:
			topic = string(f.Bytes)
		case 2:
			count++
		}
	}
	if f.Err() != nil {
		return "", nil, invalid("decode the request: %v", f.Err())
	}
	if err := checkCount(count); err != nil { // before they take any memory
		return "", nil, err
	}

	var decoder message.Decoder
	messages = make([]message.Message, count)
	for f, i := wire.Read(request), 0; f.Next(); {
		if f.Number != 2 {
			continue
		}
		m := &messages[i]
		if err := decoder.Decode(f.Bytes, m); err != nil {
			return "", nil, invalid("messages[%d]: %v", i, err)
		}
		decoder.Detach(m)
		i++
	}
	return topic, messages, nil
}
