package pubsub_test

import (
	"context"
	"errors"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/api"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sources/pubsub"
	"github.com/sidepost/sidepost/sources/sourcetest"
)

func TestContract(t *testing.T) { sourcetest.Suite{Open: overGRPC, FakeTime: true}.Run(t) }

func overGRPC(t *testing.T, ordered bool) sourcetest.Fixture {
	return sourcetest.OnBroker(t, ordered, func(b *broker.Broker, s *broker.Subscription) proxy.Source {
		listener, server := bufconn.Listen(1<<20), api.NewGRPCServer(api.Options{Backend: api.Embedded(b)})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		conn, err := grpc.NewClient("passthrough:///broker", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
		if err != nil {
			t.Fatal(err)
		}
		source := pubsub.New(conn, pubsub.Options{Subscription: s.Settings().GetName()})
		t.Cleanup(func() {
			if err := errors.Join(source.Close(), conn.Close()); err != nil {
				t.Error(err)
			}
		})
		return source
	})
}
