package push

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"go.uber.org/goleak"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/sinktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

const subscription = "projects/p/subscriptions/s"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type option func(*Options)

func options(endpoint string, changes ...option) Options {
	opts := Options{Subscription: subscription, Config: &pubsubpb.PushConfig{PushEndpoint: endpoint}}
	for _, change := range changes {
		change(&opts)
	}
	return opts
}

func newSink(tb testing.TB, endpoint string, changes ...option) *Sink {
	tb.Helper()
	s, err := New(options(endpoint, changes...))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { s.Close() })
	return s
}

func unwrapped(metadata bool) option {
	return func(o *Options) {
		o.Config.Wrapper = &pubsubpb.PushConfig_NoWrapper_{NoWrapper: &pubsubpb.PushConfig_NoWrapper{WriteMetadata: metadata}}
	}
}

func signedBy(signer auth.Signer) option {
	return func(o *Options) {
		o.Signer = signer
		o.Config.AuthenticationMethod = &pubsubpb.PushConfig_OidcToken_{OidcToken: &pubsubpb.PushConfig_OidcToken{ServiceAccountEmail: "a@p.test"}}
	}
}

// fixedToken signs with itself, and fails if it is empty.
type fixedToken string

func (f fixedToken) Tokens(_, _ string) auth.TokenSource { return f }

func (f fixedToken) Token(context.Context) (string, error) {
	if f == "" {
		return "", errors.New("no token")
	}
	return string(f), nil
}

func send(t *testing.T, s *Sink) error { return sinktest.Send(t.Context(), s, sinktest.Message(1)) }

func wantAck(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("got %T (%v), want an ack", err, err)
	}
}

func wantRefused(t *testing.T, err error, class proxy.Class, reason string) {
	t.Helper()
	refused, ok := errors.AsType[*proxy.Refused](err)
	if !ok || refused.Class != class || !strings.Contains(refused.Reason, reason) {
		t.Fatalf("got %#v (%v), want a refusal of class %s with %q", err, err, class, reason)
	}
}

func wantOutage(t *testing.T, err error, cause string) {
	t.Helper()
	sinktest.WantOutage(t, err)
	if !strings.Contains(err.Error(), cause) {
		t.Fatalf("got %q, want %q in it", err, cause)
	}
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

type received struct {
	*http.Request
	body string
}

// record starts an endpoint that acks everything.
func record(t *testing.T) (url string, requests chan received) {
	requests = make(chan received, 100)
	return serve(t, func(_ http.ResponseWriter, r *http.Request) {
		requests <- received{r, string(must(io.ReadAll(r.Body)))}
	}).URL, requests
}

// listen runs handle for each connection. Those that it leaves open are closed
// when the test ends.
func listen(tb testing.TB, handle func(net.Conn)) (url string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(tb.Context(), func() { c.Close() })
			wg.Go(func() { handle(c) })
		}
	})
	tb.Cleanup(func() {
		listener.Close()
		wg.Wait()
	})
	return "http://" + listener.Addr().String()
}

// answer reads one request from c and writes reply.
func answer(c net.Conn, reply string) bool {
	r, err := http.ReadRequest(bufio.NewReader(c))
	if err == nil {
		_, err = io.Copy(io.Discard, r.Body)
	}
	if err == nil {
		_, err = io.WriteString(c, reply)
	}
	return err == nil
}

func closedPort(t *testing.T) string {
	server := serve(t, nil)
	server.Close()
	return server.URL
}
