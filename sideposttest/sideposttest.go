// Package sideposttest runs all of Sidepost inside a Go test: Pub/Sub's API, with
// pushes that are delivered, and exports to folders that the test can read.
//
// Its API is supported. A method fails the test instead of returning an error,
// so call it from the test's own goroutine.
package sideposttest

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar"
)

// Project is that of names which are not given in full. Clients may use any.
const Project = "test-project"

// patience is how long Wait waits.
const patience = 30 * time.Second

// A Sidepost belongs to one test, and shares nothing with another.
type Sidepost struct {
	tb      testing.TB
	sidecar *sidecar.Sidecar
	conn    *grpc.ClientConn
}

// New starts a Sidepost on loopback, and stops it when the test ends. Settings are
// variables of docs/configuration.md, as NAME=value; those of the process are not
// read. Its warnings go to the test's log.
func New(tb testing.TB, settings ...string) *Sidepost {
	tb.Helper()
	own := []string{
		"SIDEPOST_PROJECT=" + Project, "SIDEPOST_DATA_DIR=" + filepath.Join(tb.TempDir(), "sidepost"),
		"SIDEPOST_API_ADDRESS=127.0.0.1:0", "SIDEPOST_HEALTH_ADDRESS=127.0.0.1:0", "SIDEPOST_ADMIN_ADDRESS=127.0.0.1:0",
	}
	running, err := sidecar.Start(tb.Context(), sidecar.Options{
		Environ:  slices.Concat([]string{"SIDEPOST_DRAIN_TIMEOUT=100ms"}, settings, own),
		Log:      slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		Emulator: true,
	})
	s := &Sidepost{tb: tb, sidecar: running}
	s.check("start", err)
	tb.Cleanup(func() { s.check("stop", running.Stop()) })
	s.conn = s.dial()
	return s
}

func (s *Sidepost) check(action string, err error) {
	s.tb.Helper()
	if err != nil {
		s.tb.Fatalf("sideposttest: %s: %s", action, status.Convert(err).Message())
	}
}

func (s *Sidepost) dial() *grpc.ClientConn {
	s.tb.Helper()
	conn, err := grpc.NewClient("passthrough:///"+s.Address(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes)))
	s.check("connect", err)
	s.tb.Cleanup(func() { _ = conn.Close() }) // its client may have closed it
	return conn
}

// maxResponseBytes has room for the largest message.
const maxResponseBytes = 20 << 20

// Address is where the API listens: the value for another process's PUBSUB_EMULATOR_HOST.
func (s *Sidepost) Address() string { return s.sidecar.APIAddress() }

// IssuerURL is the issuer of the push tokens. It serves OpenID discovery.
func (s *Sidepost) IssuerURL() string { return s.sidecar.IssuerURL() }

// ClientOptions connect one of Google's clients, which then looks for no credentials.
// Closing a client closes its connection, so call this once for each.
func (s *Sidepost) ClientOptions() []option.ClientOption {
	s.tb.Helper()
	return []option.ClientOption{option.WithGRPCConn(s.dial())}
}

// Client returns a new client for Project, which is closed when the test ends.
func (s *Sidepost) Client() *pubsub.Client {
	s.tb.Helper()
	client, err := pubsub.NewClient(s.tb.Context(), Project, s.ClientOptions()...)
	s.check("make a client", err)
	s.tb.Cleanup(func() { _ = client.Close() }) // the test may have closed it
	return client
}

// Subscribe creates a subscription, whose names may be IDs. It also creates what is
// missing of its topic, its dead-letter topic, and a subscription that keeps the letters.
func (s *Sidepost) Subscribe(settings *pubsubpb.Subscription) {
	s.tb.Helper()
	settings = proto.CloneOf(settings)
	settings.Name, settings.Topic = resource.Name(resource.Subscription, Project, settings.GetName()), s.ensureTopic(settings.GetTopic())
	subscriber := pubsubpb.NewSubscriberClient(s.conn)
	if policy := settings.GetDeadLetterPolicy(); policy != nil {
		policy.DeadLetterTopic = s.ensureTopic(policy.GetDeadLetterTopic())
		_, err := subscriber.CreateSubscription(s.tb.Context(), &pubsubpb.Subscription{Name: config.DeadLetterSubscription(policy.DeadLetterTopic), Topic: policy.DeadLetterTopic})
		s.check("keep the dead letters", unlessExists(err))
	}
	_, err := subscriber.CreateSubscription(s.tb.Context(), settings)
	s.check("create "+settings.Name, err)
}

func (s *Sidepost) ensureTopic(idOrName string) (name string) {
	s.tb.Helper()
	name = resource.Name(resource.Topic, Project, idOrName)
	_, err := pubsubpb.NewPublisherClient(s.conn).CreateTopic(s.tb.Context(), &pubsubpb.Topic{Name: name})
	s.check("create "+name, unlessExists(err))
	return name
}

func unlessExists(err error) error {
	if status.Code(err) == codes.AlreadyExists {
		return nil
	}
	return err
}

// Publish publishes messages, one after another, and returns their IDs.
func (s *Sidepost) Publish(topic string, messages ...*pubsub.Message) (ids []string) {
	s.tb.Helper()
	for _, m := range messages {
		id, err := s.sidecar.Publish(s.tb.Context(), topic, &pubsubpb.PubsubMessage{Data: m.Data, Attributes: m.Attributes, OrderingKey: m.OrderingKey})
		s.check("publish to "+topic, err)
		ids = append(ids, id...)
	}
	return ids
}

// Wait returns once every push and export subscription has delivered or dead-lettered all that was
// published, by their handlers too. It closes open files. After 30 seconds it fails the test, and says what is stuck.
func (s *Sidepost) Wait() {
	s.tb.Helper()
	ctx, cancel := context.WithTimeout(s.tb.Context(), patience)
	defer cancel()
	s.check("wait for delivery", s.sidecar.AwaitDelivery(ctx))
}
