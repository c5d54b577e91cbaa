package e2e

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A push is one request that an endpoint received.
type push struct {
	*http.Request
	body []byte
	at   time.Time
	envelope
}

// envelope is the body of a wrapped push.
type envelope struct {
	Message struct {
		Data             []byte            `json:"data"`
		Attributes       map[string]string `json:"attributes"`
		OrderingKey      string            `json:"orderingKey"`
		ID               string            `json:"messageId"`
		SnakeID          string            `json:"message_id"`
		PublishTime      time.Time         `json:"publishTime"`
		SnakePublishTime time.Time         `json:"publish_time"`
	} `json:"message"`
	Subscription    string `json:"subscription"`
	DeliveryAttempt *int   `json:"deliveryAttempt"`
}

func (p push) text() string { return string(p.Message.Data) }

// hold takes d to handle the push, and reports whether the sender waited.
func (p push) hold(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-p.Context().Done():
		return false
	}
}

func (p push) wantAttempt(t *testing.T, n int) {
	t.Helper()
	if p.DeliveryAttempt == nil || *p.DeliveryAttempt != n {
		t.Errorf("want attempt %d, got %s", n, p.body)
	}
}

// An endpoint is an application that records its pushes.
type endpoint struct {
	*httptest.Server
	t       *testing.T
	mu      sync.Mutex
	pushes  []push
	arrived map[string]int // by text
}

// A handler gives the status for a push.
type handler func(push) int

func accept(push) int { return http.StatusNoContent }

func answering(status int) handler { return func(push) int { return status } }

// heldUntil waits for release, or for the sender to give up, before it handles a push.
func heldUntil(release <-chan struct{}, then handler) handler {
	return func(p push) int {
		select {
		case <-release:
		case <-p.Context().Done():
		}
		return then(p)
	}
}

// neverAnswering holds every push until its sender gives up.
var neverAnswering = heldUntil(nil, accept)

func taking(d time.Duration) handler {
	return func(p push) int {
		p.hold(d)
		return http.StatusOK
	}
}

// finishing takes d over a push, and then records whether the sender waited.
func finishing(d time.Duration, finished *atomic.Bool) handler {
	return func(p push) int {
		finished.Store(p.hold(d))
		return http.StatusOK
	}
}

// newEndpoint returns an endpoint that has yet to be started.
func newEndpoint(t *testing.T, handle handler) *endpoint {
	e := &endpoint{t: t, arrived: map[string]int{}}
	e.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the sender was killed
		}
		p := push{Request: r, body: body, at: time.Now()}
		_ = json.Unmarshal(body, &p.envelope) // an unwrapped push has none
		e.mu.Lock()
		e.pushes = append(e.pushes, p)
		e.arrived[p.text()]++
		e.mu.Unlock()
		w.Header().Set("Location", "/elsewhere") // for a handler that redirects
		w.WriteHeader(handle(p))
	}))
	t.Cleanup(e.Close)
	return e
}

func serve(t *testing.T, handle handler) *endpoint {
	e := newEndpoint(t, handle)
	e.Start()
	return e
}

// startAt starts the endpoint on an address that closedAddress gave.
func (e *endpoint) startAt(address string) {
	e.t.Helper()
	listener, err := net.Listen("tcp", address)
	must(e.t, errors.Join(err, e.Listener.Close()))
	e.Listener = listener
	e.Start()
}

func serveTLS(t *testing.T, handle handler) *endpoint {
	e := newEndpoint(t, handle)
	e.StartTLS()
	return e
}

// variable makes this the default subscription's endpoint.
func (e *endpoint) variable() string { return "SIDEPOST_PUSH_ENDPOINT=" + e.URL + "/push" }

// certificateFile saves the certificate of an endpoint that serves TLS.
func (e *endpoint) certificateFile() string {
	return writePEM(e.t, "CERTIFICATE", e.Certificate().Raw)
}

// keyFile saves the key of that certificate.
func (e *endpoint) keyFile() string {
	key, err := x509.MarshalPKCS8PrivateKey(e.TLS.Certificates[0].PrivateKey)
	must(e.t, err)
	return writePEM(e.t, "PRIVATE KEY", key)
}

// serverTLS returns the variables that make a sidecar serve with that certificate.
func (e *endpoint) serverTLS() []string {
	return []string{"SIDEPOST_TLS_CERT_FILE=" + e.certificateFile(), "SIDEPOST_TLS_KEY_FILE=" + e.keyFile()}
}

func (e *endpoint) received() []push {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.pushes)
}

// await returns the pushes once there are at least n.
func (e *endpoint) await(n int) []push {
	e.t.Helper()
	eventually(e.t, fmt.Sprint(n, " pushes"), func() bool { return len(e.received()) >= n })
	return e.received()
}

// counts says how often each text has arrived.
func (e *endpoint) counts() map[string]int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.arrived)
}

// awaitTexts waits until each text has arrived.
func (e *endpoint) awaitTexts(texts ...string) {
	e.t.Helper()
	eventually(e.t, fmt.Sprint(len(texts), " texts"), func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return !slices.ContainsFunc(texts, func(text string) bool { return e.arrived[text] == 0 })
	})
}

// wantExactly expects these texts once each, in any order, and no others.
func (e *endpoint) wantExactly(texts ...string) {
	e.t.Helper()
	e.awaitTexts(texts...)
	if len(e.received()) != len(texts) {
		e.t.Errorf("received %v, want once each: %q", e.counts(), texts)
	}
}

// closedAddress returns a loopback address that refuses connections until the
// test listens on it. A connection that it once accepted keeps the port from
// being given to anyone else.
func closedAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	dialed, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { _ = dialed.Close() })
	accepted, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _ = accepted.Close() })
	return listener.Addr().String()
}

// pushConfig is the field that makes a subscription in the file push here.
func (e *endpoint) pushConfig() string { return fmt.Sprintf("pushConfig: {pushEndpoint: %q}", e.URL) }
