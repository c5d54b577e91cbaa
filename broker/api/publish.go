package api

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/transform"
)

// publish is Publish, from an encoded PublishRequest to an encoded PublishResponse.
func (p *publisher) publish(ctx context.Context, request wire.Raw) (wire.Raw, error) {
	name, messages, err := readPublishRequest(request)
	if err != nil {
		return nil, err
	}
	topic, err := p.topic(name)
	if err != nil {
		return nil, err
	}
	if err := p.applyTransforms(ctx, topic, messages); err != nil {
		return nil, err
	}
	if err := p.enforceSchema(topic.GetSchemaSettings(), messages); err != nil {
		return nil, err
	}
	ids, err := p.Topics.Publish(ctx, name, messages)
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

// A topicChain is a topic's transforms, compiled once for each version of its settings.
type topicChain struct {
	topic *pubsubpb.Topic
	chain *transform.Chain
}

// applyTransforms empties the messages that they drop. Those still get an ID.
func (p *publisher) applyTransforms(ctx context.Context, topic *pubsubpb.Topic, messages []message.Message) error {
	if len(topic.GetMessageTransforms()) == 0 {
		return nil
	}
	cached, _ := p.chains.Load(topic.GetName())
	compiled, _ := cached.(*topicChain)
	if compiled == nil || compiled.topic != topic {
		chain, err := transform.Compile(topic.GetMessageTransforms())
		if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		compiled = &topicChain{topic, chain}
		p.chains.Store(topic.GetName(), compiled)
	}
	for i, size := 0, 0; i < len(messages) && compiled.chain != nil; i++ {
		m := &messages[i]
		m.ID, m.PublishTime = "", time.Time{} // whatever the publisher supplied means nothing
		switch keep, err := compiled.chain.Apply(m); {
		case ctx.Err() != nil:
			return status.FromContextError(ctx.Err()).Err()
		case errors.Is(err, transform.ErrBusy):
			return status.Error(codes.Unavailable, err.Error())
		case err != nil:
			return invalid("messages[%d]: %v", i, err)
		case !keep:
			*m = message.Message{}
		}
		if size += m.Size(); size > maxRequestBytes {
			return invalid("the topic's transforms make the request larger than %d bytes; send fewer messages", maxRequestBytes)
		}
	}
	return nil
}

// enforceSchema refuses messages that fit no revision that the topic accepts,
// and marks the others with the one they fit.
func (p *publisher) enforceSchema(settings *pubsubpb.SchemaSettings, messages []message.Message) error {
	if settings == nil {
		return nil
	}
	history, err := p.Topics.Schema(settings.GetSchema())
	if err == nil {
		history, err = history.Allowed(settings)
	}
	if err != nil {
		return status.Error(codes.FailedPrecondition, "the topic's schema was deleted; update its schema_settings")
	}
	for i := range messages {
		if messages[i].Size() == 0 { // a transform dropped it
			continue
		}
		if err := history.Mark(&messages[i], settings.GetEncoding()); err != nil {
			return invalid("messages[%d] does not match schema %s: %v", i, settings.GetSchema(), err)
		}
	}
	return nil
}

// readPublishRequest decodes a request, leaving the payloads in place, and holds
// it to Pub/Sub's limits.
func readPublishRequest(request []byte) (topic string, messages []message.Message, err error) {
	if len(request) > message.MaxRequestBytes {
		return "", nil, invalid("the request has %d bytes, and the limit is %d; send fewer or smaller messages", len(request), message.MaxRequestBytes)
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
	if count == 0 || count > message.MaxRequestMessages {
		return "", nil, invalid("the request has %d messages; it needs 1 to %d", count, message.MaxRequestMessages)
	}

	var decoder message.Decoder
	messages = make([]message.Message, count)
	for f, i := wire.Read(request), 0; f.Next(); {
		if f.Number != 2 {
			continue
		}
		m := &messages[i]
		if err = decoder.Decode(f.Bytes, m); err == nil {
			err = m.Check()
		}
		if err != nil {
			return "", nil, invalid("messages[%d]: %v", i, err)
		}
		decoder.Detach(m)
		if m.OrderingKey != messages[0].OrderingKey {
			return "", nil, status.Error(codes.FailedPrecondition, "the messages of one request must all have the same ordering key, or none")
		}
		i++
	}
	return topic, messages, nil
}

// Publish is the API's Publish for a caller inside the process.
func Publish(ctx context.Context, opts Options, req *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error) {
	request, err := proto.Marshal(req)
	if err != nil {
		return nil, asInvalid(err)
	}
	raw, err := newPublisher(opts).publish(ctx, request)
	response := &pubsubpb.PublishResponse{}
	return response, cmp.Or(err, proto.Unmarshal(raw, response))
}
