package api

import (
	"context"
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/schema"
)

// Topics is what publishing needs of a broker. Its errors are gRPC statuses.
type Topics interface {
	// Topic returns the same pointer for as long as the settings are the same.
	Topic(name string) (*pubsubpb.Topic, error)
	Schema(name string) (schema.History, error)
	// Publish returns an ID for each message once all are stored. An empty one is never delivered.
	Publish(ctx context.Context, topic string, messages []message.Message) ([]uint64, error)
}

// brokerTopics are the embedded broker's.
type brokerTopics struct{ *broker.Broker }

func (b brokerTopics) Publish(_ context.Context, topic string, messages []message.Message) ([]uint64, error) {
	first, err := b.Broker.Publish(topic, messages)
	if err != nil {
		return nil, err
	}
	ids := make([]uint64, len(messages))
	for i := range ids {
		ids[i] = first + uint64(i)
	}
	return ids, nil
}

// publishOnly registers services that refuse whatever [Topics] cannot serve.
type publishOnly struct{ grpc.ServiceRegistrar }

// RegisterService implements [grpc.ServiceRegistrar].
func (p publishOnly) RegisterService(desc *grpc.ServiceDesc, service any) {
	limited := *desc
	limited.Methods, limited.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, m := range limited.Methods {
		if m.MethodName != "Publish" && m.MethodName != "GetTopic" {
			limited.Methods[i].Handler = func(any, context.Context, func(any) error, grpc.UnaryServerInterceptor) (any, error) {
				return nil, needsEmbedded(m.MethodName)
			}
		}
	}
	for i, s := range limited.Streams {
		limited.Streams[i].Handler = func(any, grpc.ServerStream) error { return needsEmbedded(s.StreamName) }
	}
	p.ServiceRegistrar.RegisterService(&limited, service)
}

func needsEmbedded(method string) error {
	return status.Errorf(codes.Unimplemented, "%s needs the embedded broker: on NATS JetStream the API serves only Publish and GetTopic; "+
		"declare topics, schemas and push or export subscriptions in the SIDEPOST_ variables or file", method)
}
