package api

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/rules/transform"
)

// A Log is what publishing needs of a broker. Its errors are gRPC statuses.
type Log interface {
	// Refresh brings in the changes that other replicas have confirmed. Otherwise they come a moment later.
	Refresh(context.Context) error
	// Topic returns the same pointer for as long as the settings are the same.
	Topic(name string) (*pubsubpb.Topic, error)
	Schema(name string) (schema.History, error)
	// Publish returns an ID for each message once all are stored. An empty message is never delivered.
	Publish(ctx context.Context, topic string, messages []message.Message) ([]uint64, error)
}

// A Publisher is Pub/Sub's Publish as a Go call. It is safe for concurrent use.
type Publisher struct {
	log    Log
	chains sync.Map // topic name to *topicChain
}

// NewPublisher returns a publisher that stores messages in log.
func NewPublisher(log Log) *Publisher { return &Publisher{log: log} }

// Publish holds messages to Pub/Sub's limits and the topic's transforms and
// schema, which may change them in place. It returns their IDs once all are
// stored, or else a gRPC status.
func (p *Publisher) Publish(ctx context.Context, topicName string, messages []message.Message) ([]uint64, error) {
	if err := checkMessages(messages); err != nil {
		return nil, err
	}
	topic, err := p.topic(topicName)
	if err != nil {
		return nil, err
	}
	if err := p.applyTransforms(ctx, topic, messages); err != nil {
		return nil, err
	}
	err = p.enforceSchema(topic.GetSchemaSettings(), messages)
	if err != nil && p.log.Refresh(ctx) == nil { // another replica may just have confirmed a revision
		if topic, err = p.topic(topicName); err == nil {
			err = p.enforceSchema(topic.GetSchemaSettings(), messages)
		}
	}
	if err != nil {
		return nil, err
	}
	return p.log.Publish(ctx, topicName, messages)
}

func (p *Publisher) topic(name string) (*pubsubpb.Topic, error) {
	if err := checkName(resource.Topic, name); err != nil {
		return nil, err
	}
	return p.log.Topic(name)
}

func checkCount(messages int) error {
	if messages == 0 || messages > message.MaxRequestMessages {
		return invalid("the request has %d messages; it needs 1 to %d", messages, message.MaxRequestMessages)
	}
	return nil
}

func checkSize(bytes int) error {
	if bytes > message.MaxRequestBytes {
		return invalid("the request has %d bytes, and the limit is %d; send fewer or smaller messages", bytes, message.MaxRequestBytes)
	}
	return nil
}

func checkMessages(messages []message.Message) error {
	size := 0
	for i := range messages {
		m := &messages[i]
		if err := m.Check(); err != nil {
			return invalid("messages[%d]: %v", i, err)
		}
		if m.OrderingKey != messages[0].OrderingKey {
			return status.Error(codes.FailedPrecondition, "the messages of one request must all have the same ordering key, or none")
		}
		size += m.Size()
	}
	return cmp.Or(checkCount(len(messages)), checkSize(size))
}

// A topicChain is a topic's transforms, compiled once for each version of its settings.
type topicChain struct {
	topic *pubsubpb.Topic
	chain *transform.Chain
}

// applyTransforms empties the messages that they drop. Those still get an ID.
func (p *Publisher) applyTransforms(ctx context.Context, topic *pubsubpb.Topic, messages []message.Message) error {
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
		size += m.Size()
		if size > maxRequestBytes {
			return invalid("the topic's transforms make the request larger than %d bytes; send fewer messages", maxRequestBytes)
		}
	}
	return nil
}

// enforceSchema refuses messages that fit no revision that the topic accepts,
// and marks the others with the one they fit.
func (p *Publisher) enforceSchema(settings *pubsubpb.SchemaSettings, messages []message.Message) error {
	if settings == nil {
		return nil
	}
	history, err := p.log.Schema(settings.GetSchema())
	if status.Code(err) == codes.Unavailable {
		return err
	} else if err == nil {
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
