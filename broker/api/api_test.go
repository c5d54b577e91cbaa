package api

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/capability"
)

const (
	orders = "projects/p/topics/orders"
	worker = "projects/p/subscriptions/worker"
)

// A client calls a server on loopback.
type client struct {
	pubsubpb.PublisherClient
	pubsubpb.SubscriberClient
	*testing.T
	conn    *grpc.ClientConn
	address string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), text) {
		t.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func openEmbedded(t *testing.T) Backend {
	b, err := broker.Open(t.TempDir(), broker.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return Embedded(b)
}

func serve(t *testing.T, opts Options) client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server, served := NewServer(opts), make(chan error)
	go func() { served <- server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() {
		must(t, conn.Close())
		server.Stop(t.Context())
		must(t, <-served)
	})
	return client{pubsubpb.NewPublisherClient(conn), pubsubpb.NewSubscriberClient(conn), t, conn, listener.Addr().String()}
}

// withWorker serves a backend on which worker pulls from orders.
func withWorker(t *testing.T, backend Backend, topic *pubsubpb.Topic) client {
	c := serve(t, Options{Backend: backend})
	topic.Name = orders
	_, err := c.CreateTopic(t.Context(), topic)
	must(t, err)
	_, err = c.CreateSubscription(t.Context(), &pubsubpb.Subscription{Name: worker, Topic: orders, RetainAckedMessages: true})
	must(t, err)
	return c
}

// rest returns the status and the body of the answer.
func (c client) rest(method, path, body string, header ...string) string {
	c.Helper()
	request, err := http.NewRequestWithContext(c.Context(), method, "http://"+c.address+"/v1/"+path, strings.NewReader(body))
	must(c.T, err)
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	must(c.T, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(c.T, err)
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

// drain pulls and acks what is waiting, and returns its data.
func (c client) drain() string {
	c.Helper()
	pulled, err := c.Pull(c.Context(), &pubsubpb.PullRequest{Subscription: worker, MaxMessages: 100})
	must(c.T, err)
	var texts, ackIDs []string
	for _, r := range pulled.GetReceivedMessages() {
		texts, ackIDs = append(texts, string(r.GetMessage().GetData())), append(ackIDs, r.GetAckId())
	}
	_, err = c.Acknowledge(c.Context(), &pubsubpb.AcknowledgeRequest{Subscription: worker, AckIds: ackIDs})
	must(c.T, err)
	return strings.Join(texts, " ")
}

func appending(suffix string) []*pubsubpb.MessageTransform {
	return []*pubsubpb.MessageTransform{{Transform: &pubsubpb.MessageTransform_JavascriptUdf{JavascriptUdf: &pubsubpb.JavaScriptUDF{
		FunctionName: "f", Code: "function f(m) { m.data += '" + suffix + "'; return m }",
	}}}}
}

func TestEveryWayToPublishSharesOneCompiledChain(t *testing.T) {
	backend := openEmbedded(t)
	c := withWorker(t, backend, &pubsubpb.Topic{MessageTransforms: appending("!")})
	inGo := func(text string) {
		_, err := backend.Publisher.Publish(t.Context(), orders, []message.Message{{Data: []byte(text)}})
		must(t, err)
	}
	inGo("go")
	compiled, _ := backend.Publisher.chains.Load(orders)
	_, err := c.Publish(t.Context(), &pubsubpb.PublishRequest{Topic: orders, Messages: []*pubsubpb.PubsubMessage{{Data: []byte("grpc")}}})
	must(t, err)
	c.rest(http.MethodPost, orders+":publish", `{"messages":[{"data":"cmVzdA=="}]}`)
	if now, _ := backend.Publisher.chains.Load(orders); now != compiled {
		t.Error("the transforms were compiled again")
	}

	_, err = c.UpdateTopic(t.Context(), &pubsubpb.UpdateTopicRequest{
		Topic: &pubsubpb.Topic{Name: orders, MessageTransforms: appending("?")}, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"message_transforms"}},
	})
	must(t, err)
	inGo("updated")
	if got := c.drain(); got != "go! grpc! rest! updated?" {
		t.Errorf("pulled %q", got)
	}
}

func TestTheGoCallHoldsMessagesToTheLimits(t *testing.T) {
	backend := openEmbedded(t)
	withWorker(t, backend, &pubsubpb.Topic{})
	half := message.Message{Data: make([]byte, message.MaxRequestBytes/2+1)}
	for _, c := range []struct {
		topic    string
		messages []message.Message
		code     codes.Code
		text     string
	}{
		{orders, nil, codes.InvalidArgument, "has 0 messages"},
		{orders, []message.Message{{}}, codes.InvalidArgument, "messages[0]: a message needs data"},
		{orders, []message.Message{half, half}, codes.InvalidArgument, "the limit is 10000000"},
		{orders, []message.Message{{Data: []byte("a")}, {Data: []byte("b"), OrderingKey: "k"}}, codes.FailedPrecondition, "same ordering key"},
		{"orders", []message.Message{half}, codes.InvalidArgument, "invalid resource name"},
		{orders + "2", []message.Message{half}, codes.NotFound, "does not exist"},
	} {
		_, err := backend.Publisher.Publish(t.Context(), c.topic, c.messages)
		wantCode(t, err, c.code, c.text)
	}
}

func TestSeekBringsBackWhatWasAcked(t *testing.T) {
	c := withWorker(t, openEmbedded(t), &pubsubpb.Topic{})
	c.rest(http.MethodPost, orders+":publish", `{"messages":[{"data":"YQ=="},{"data":"Yg=="}]}`)
	first := c.drain()
	_, err := c.Seek(t.Context(), &pubsubpb.SeekRequest{Subscription: worker, Target: &pubsubpb.SeekRequest_Time{Time: timestamppb.New(time.Unix(0, 0))}})
	must(t, err)
	if again := c.drain(); first != "a b" || again != first {
		t.Errorf("pulled %q, and after the seek %q", first, again)
	}
}

func TestAnUpdateChangesOnlyMaskedAndMutableFields(t *testing.T) {
	c := withWorker(t, openEmbedded(t), &pubsubpb.Topic{})
	update := func(paths ...string) (*pubsubpb.Subscription, error) {
		return c.UpdateSubscription(t.Context(), &pubsubpb.UpdateSubscriptionRequest{
			Subscription: &pubsubpb.Subscription{Name: worker, AckDeadlineSeconds: 30, Filter: "attributes:a"},
			UpdateMask:   &fieldmaskpb.FieldMask{Paths: paths},
		})
	}
	if s, err := update("ack_deadline_seconds"); err != nil || s.GetAckDeadlineSeconds() != 30 || s.GetFilter() != "" || !s.GetRetainAckedMessages() {
		t.Errorf("got %v, %v", s, err)
	}
	for path, text := range map[string]string{"filter": "not mutable", "colour": "not a field"} {
		_, err := update(path)
		wantCode(t, err, codes.InvalidArgument, text)
	}
}

func TestAPageTokenSurvivesADeletion(t *testing.T) {
	c := serve(t, Options{Backend: openEmbedded(t)})
	for _, name := range []string{"p/topics/aaa", "p/topics/bbb", "p/topics/ccc", "q/topics/ddd"} {
		c.rest(http.MethodPut, "projects/"+name, "")
	}
	first, err := c.ListTopics(t.Context(), &pubsubpb.ListTopicsRequest{Project: "projects/p", PageSize: 2})
	must(t, err)
	c.rest(http.MethodDelete, "projects/p/topics/bbb", "")
	rest, err := c.ListTopics(t.Context(), &pubsubpb.ListTopicsRequest{Project: "projects/p", PageToken: first.GetNextPageToken()})
	must(t, err)
	if len(first.GetTopics()) != 2 || len(rest.GetTopics()) != 1 || rest.GetTopics()[0].GetName() != "projects/p/topics/ccc" {
		t.Errorf("got the pages %v and %v", first, rest)
	}
}

// Any call that got through would meet a nil part of the backend.
func TestEveryCallThatASourceLacksIsRefusedByName(t *testing.T) {
	c := serve(t, Options{Source: capability.PubSub})
	for _, service := range []grpc.ServiceDesc{pubsubpb.Publisher_ServiceDesc, pubsubpb.Subscriber_ServiceDesc, pubsubpb.SchemaService_ServiceDesc} {
		for _, method := range service.Methods {
			err := c.conn.Invoke(t.Context(), "/"+service.ServiceName+"/"+method.MethodName, &pubsubpb.Topic{}, &pubsubpb.Topic{})
			wantCode(t, err, codes.Unimplemented, method.MethodName+" needs")
		}
	}
	if got := c.rest(http.MethodGet, "projects/p/topics", ""); !strings.HasPrefix(got, "501") {
		t.Errorf("REST answered %s", got)
	}
}

// password admits one token, from no web page.
type password string

func (p password) Authorize(authorization, _ string) (string, error) {
	if authorization != "Bearer "+string(p) {
		return "", status.Error(codes.Unauthenticated, "wrong token")
	}
	return "holder", nil
}

func (password) CheckOrigin(r *http.Request) error {
	if r.Header.Get("Origin") != "" {
		return errors.New("a web page")
	}
	return nil
}

func TestAccessGuardsBothProtocols(t *testing.T) {
	c := serve(t, Options{Backend: openEmbedded(t), Access: password("secret")})
	list := &pubsubpb.ListTopicsRequest{Project: "projects/p"}
	_, err := c.ListTopics(t.Context(), list)
	wantCode(t, err, codes.Unauthenticated, "wrong token")
	_, err = c.ListTopics(metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer secret"), list)
	must(t, err)
	for want, header := range map[string][]string{
		"401": nil, "200": {"Authorization", "Bearer secret"}, "403": {"Authorization", "Bearer secret", "Origin", "https://evil.test"},
	} {
		if got := c.rest(http.MethodGet, "projects/p/topics", "", header...); !strings.HasPrefix(got, want) {
			t.Errorf("with %q got %s, want %s", header, got, want)
		}
	}
}
