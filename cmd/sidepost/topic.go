package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sources/pubsub"
)

// publishTimeout bounds one request and its retries, as it does in Google's clients.
const publishTimeout = time.Minute

// A remoteTopic is a topic of the broker that the settings name.
type remoteTopic struct {
	name     string
	conn     pubsub.Conn
	address  string
	token    string
	remedies map[codes.Code]string
	// retries is off for a sidecar, where no answer means a wrong address or a stopped process.
	retries bool
}

func dialTopic(ctx context.Context, cfg *config.Config, idOrName string) (*remoteTopic, error) {
	name, err := topicName(cfg.Project, idOrName)
	if err != nil {
		return nil, err
	}
	if !cfg.Source.Has(capability.API) {
		return dialUpstream(ctx, cfg, name)
	}
	return dialSidecar(cfg, name)
}

// topicName returns a topic's full name. Only source pubsub can lack a project,
// and an ID then belongs where the sidecar's subscription does.
func topicName(project, idOrName string) (string, error) {
	if project == "" && resource.ID(idOrName) == idOrName {
		whole, err := loadSettings()
		if err != nil {
			return "", fmt.Errorf("topic %q has no project; give its full name, or set SIDEPOST_PROJECT", idOrName)
		}
		project = whole.Project
	}
	name := resource.Name(resource.Topic, project, idOrName)
	if err := resource.Check(resource.Topic, name); err != nil {
		return "", fmt.Errorf("topic %q: %w", idOrName, err)
	}
	return name, nil
}

func dialUpstream(ctx context.Context, cfg *config.Config, name string) (*remoteTopic, error) {
	conn, err := backend.DialPubSub(ctx, cfg)
	if err != nil {
		return nil, err
	}
	remedies := pubsub.PublisherRemedies()
	remedies[codes.Unavailable] = "check the network and PUBSUB_EMULATOR_HOST"
	return &remoteTopic{name: name, conn: conn, address: cmp.Or(cfg.PubSubEmulatorHost, "Google Pub/Sub"), retries: true, remedies: remedies}, nil
}

func dialSidecar(cfg *config.Config, name string) (*remoteTopic, error) {
	address, err := dialAddress("SIDEPOST_API_ADDRESS", cfg.APIAddress)
	if err != nil {
		return nil, err
	}
	secure, err := pinnedTLS(cfg)
	if err != nil {
		return nil, err
	}
	transport := insecure.NewCredentials()
	if secure != nil {
		transport = credentials.NewTLS(secure)
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	if err != nil {
		return nil, fmt.Errorf("connect to SIDEPOST_API_ADDRESS: %w", err)
	}
	return &remoteTopic{name: name, conn: conn, address: address, token: cfg.TokenFor(auth.Publish), remedies: map[codes.Code]string{
		codes.Unavailable:     "start sidepost, or give this command its SIDEPOST_API_ADDRESS and TLS settings",
		codes.NotFound:        "correct the name or SIDEPOST_PROJECT, or start sidepost with SIDEPOST_TOPIC=" + name,
		codes.Unauthenticated: tokenRemedy,
	}}, nil
}

func (t *remoteTopic) publish(ctx context.Context, request *pubsubpb.PublishRequest) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	if t.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+t.token)
	}
	var response *pubsubpb.PublishResponse
	call := func() (err error) {
		response, err = pubsubpb.NewPublisherClient(t.conn).Publish(ctx, request)
		return err
	}
	var err error
	if t.retries {
		err = pubsub.Retry(ctx, call)
	} else {
		err = call()
	}
	if err != nil {
		answer := status.Convert(err)
		text := fmt.Sprintf("publish to %s at %s: %s: %.500s", t.name, t.address, answer.Code(), answer.Message())
		if remedy, ok := t.remedies[answer.Code()]; ok {
			text += "; " + remedy
		}
		return nil, errors.New(text)
	}
	return response.MessageIds, nil
}
