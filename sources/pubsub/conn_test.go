package pubsub

import (
	"context"
	"crypto/x509"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/internal/standin/googletest"
	"github.com/sidepost/sidepost/proxy"
)

// The headers are those that Google's own client sends.
func TestEveryCallToGoogleHasATokenAndARoute(t *testing.T) {
	googletest.Start(t)
	var mu sync.Mutex
	heard := map[string][]metadata.MD{}
	server := httptest.NewUnstartedServer(grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
		method, _ := grpc.Method(call.Context())
		headers, _ := metadata.FromIncomingContext(call.Context())
		mu.Lock()
		defer mu.Unlock()
		heard[path.Base(method)] = append(heard[path.Base(method)], headers)
		return status.Error(codes.PermissionDenied, "no")
	})))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())

	creds, err := auth.GoogleCredentials("")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	trust := grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, ""))
	conn, err := dialGoogle(ctx, server.Listener.Addr().String(), creds, append(dialOptions(), trust, grpc.WithNoProxy()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	source := New(conn, Options{Subscription: subscription})
	defer source.Close()

	// Each call is denied once it has been heard.
	const schema = "projects/p/schemas/s"
	source.Allow(proxy.Limits{Messages: 1, Bytes: 1})
	_, _ = source.Receive(ctx)
	_, _ = source.send(ctx, proxy.Ack, 0, []proxy.Lease{{ID: "a"}})
	_, _ = source.send(ctx, proxy.Release, 0, []proxy.Lease{{ID: "a"}})
	_ = source.Forward(ctx, deadTopic, oneLetter)
	publisher, publish := pubsubpb.NewPublisherClient(conn), &pubsubpb.PublishRequest{Topic: deadTopic}
	_, _ = publisher.Publish(ctx, publish)
	_, _ = publisher.Publish(routed(ctx, "topic", deadTopic), publish)
	_, _ = pubsubpb.NewSchemaServiceClient(conn).GetSchema(ctx, &pubsubpb.GetSchemaRequest{Name: schema})

	mu.Lock()
	defer mu.Unlock()
	bySubscription, byTopic := "subscription="+url.QueryEscape(subscription), "topic="+url.QueryEscape(deadTopic)
	for method, want := range map[string]string{
		"StreamingPull": bySubscription, "Acknowledge": bySubscription, "ModifyAckDeadline": bySubscription,
		"ListTopicSubscriptions": byTopic, "Publish": byTopic, "GetSchema": "name=" + url.QueryEscape(schema),
	} {
		if len(heard[method]) == 0 {
			t.Errorf("%s was not called", method)
		}
		for _, headers := range heard[method] {
			if !slices.Equal(headers["x-goog-request-params"], []string{want}) ||
				!slices.Equal(headers["authorization"], []string{"Bearer " + googletest.AccessToken(googletest.Account)}) {
				t.Errorf("%s has headers %v, want a token and the route %s", method, headers, want)
			}
		}
	}
}
