package sidecar

import (
	"context"
	"errors"
	"fmt"
	"slices"

	gauth "cloud.google.com/go/auth"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/topicschema"
	"github.com/sidepost/sidepost/sources/pubsub"
)

// pubsubBackend is Google Pub/Sub, or an emulator.
type pubsubBackend struct {
	external
	conn pubsub.Conn
}

// DialPubSub connects to the Pub/Sub that cfg names.
func DialPubSub(ctx context.Context, cfg *config.Config) (pubsub.Conn, error) {
	var creds *gauth.Credentials
	if cfg.PubSubEmulatorHost == "" {
		var err error
		if creds, err = auth.GoogleCredentials(""); err != nil {
			return nil, err
		}
	}
	return pubsub.Dial(ctx, cfg.PubSubEmulatorHost, creds)
}

// CredentialsProject returns the project of the default Google credentials.
func CredentialsProject() (string, error) {
	creds, err := auth.GoogleCredentials("")
	if err != nil {
		return "", err
	}
	return creds.ProjectID(context.Background())
}

func openPubSub(ctx context.Context, cfg *config.Config) (backend, error) {
	conn, err := DialPubSub(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("connect to Pub/Sub: %w", err)
	}
	return &pubsubBackend{external{cfg}, conn}, nil
}

func (p *pubsubBackend) expose(*api.Options) {}
func (p *pubsubBackend) close() error        { return p.conn.Close() }

func (p *pubsubBackend) schemas(topic *pubsubpb.Topic) topicschema.Topic {
	client := pubsubpb.NewSchemaServiceClient(p.conn)
	return topicschema.New(topicschema.Options{
		Settings: topic.GetSchemaSettings,
		Local:    declaredSchema(p.cfg, topic),
		Fetch: func(ctx context.Context, name, revisionID string) (*pubsubpb.Schema, error) {
			if revisionID != "" {
				name += "@" + revisionID
			}
			return client.GetSchema(ctx, &pubsubpb.GetSchemaRequest{Name: name, View: pubsubpb.SchemaView_FULL})
		},
	})
}

func (p *pubsubBackend) open(subscription string, _ proxy.Shape) (proxy.Source, func() error, error) {
	source := pubsub.New(p.conn, pubsub.Options{Subscription: subscription})
	return source, source.Close, nil
}

func (p *pubsubBackend) inventory(context.Context) inventory { return declaredInventory(p.cfg) }

// publish uses the process's credentials, so only for a topic that the settings name.
func (p *pubsubBackend) publish(ctx context.Context, req *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error) {
	if !slices.Contains(declaredInventory(p.cfg).topics, req.GetTopic()) {
		return nil, errors.New("the settings do not name that topic; set SIDEPOST_TOPIC to publish from here")
	}
	return pubsubpb.NewPublisherClient(p.conn).Publish(ctx, req)
}

func (p *pubsubBackend) targets() []target {
	return declaredTargets(p.cfg, p, func(sub config.Subscription, _ proxy.Shape) (proxy.Source, func() error) {
		source := pubsub.New(p.conn, pubsub.Options{
			Subscription: sub.GetName(),
			Ordered:      sub.GetEnableMessageOrdering(),
			MinExtension: sub.Delivery.MinDurationPerAckExtension,
			MaxExtension: sub.Delivery.MaxDurationPerAckExtension,
		})
		return source, source.Close
	})
}
