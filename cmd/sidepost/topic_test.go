package main

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/config"
)

// An upstream answers each publish with the next of its codes.
type upstream struct {
	pubsubpb.UnimplementedPublisherServer
	answers chan codes.Code
}

func (u upstream) Publish(_ context.Context, request *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error) {
	return &pubsubpb.PublishResponse{MessageIds: []string{request.Topic}}, status.Error(<-u.answers, "scripted")
}

func TestPublishToPubSubRetriesOnlyPassingFaults(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	answers := make(chan codes.Code, 5)
	for _, code := range []codes.Code{codes.Unavailable, codes.ResourceExhausted, codes.OK, codes.NotFound, codes.OK} {
		answers <- code
	}
	server := grpc.NewServer()
	pubsubpb.RegisterPublisherServer(server, upstream{answers: answers})
	go func() { _ = server.Serve(listener) }() // until Stop
	defer server.Stop()

	cfg, err := config.LoadProcess([]string{"SIDEPOST_SOURCE=pubsub", "SIDEPOST_PROJECT=shop", "PUBSUB_EMULATOR_HOST=" + listener.Addr().String()})
	if err != nil {
		t.Fatal(err)
	}
	topic, err := dialTopic(t.Context(), cfg, "orders")
	if err != nil {
		t.Fatal(err)
	}
	defer topic.conn.Close()
	request := &pubsubpb.PublishRequest{Topic: topic.name}
	if ids, err := topic.publish(t.Context(), request); err != nil || !slices.Equal(ids, []string{"projects/shop/topics/orders"}) {
		t.Errorf("after two passing faults: got %q, %v", ids, err)
	}
	if _, err := topic.publish(t.Context(), request); err == nil || !strings.Contains(err.Error(), "create the topic") {
		t.Errorf("for a missing topic: got %v", err)
	}
}

func TestTopicWithoutAProject(t *testing.T) {
	const full = "projects/shop/topics/orders"
	t.Setenv("GOOGLE_CLOUD_PROJECT", "")
	t.Setenv("SIDEPOST_SOURCE", "pubsub")
	if name, err := topicName("", full); name != full {
		t.Errorf("a full name gave %q, %v", name, err)
	}
	if name, err := topicName("", "orders"); err == nil || !strings.Contains(err.Error(), "SIDEPOST_PROJECT") {
		t.Errorf("an ID alone gave %q, %v", name, err)
	}
	t.Setenv("SIDEPOST_SUBSCRIPTION", "projects/shop/subscriptions/orders-app")
	t.Setenv("SIDEPOST_PUSH_ENDPOINT", "http://localhost/")
	if name, err := topicName("", "orders"); name != full {
		t.Errorf("an ID beside a subscription gave %q, %v", name, err)
	}
}
