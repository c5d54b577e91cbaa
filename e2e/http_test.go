package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

// send makes a request, and returns the reply's status, headers and body.
func send(t *testing.T, client *http.Client, request *http.Request) (int, http.Header, string) {
	t.Helper()
	response, err := client.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, response.Header, string(body)
}

func newRequest(t *testing.T, method, url, body string) *http.Request {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	return request
}

// ask makes a request with headers such as "Host: name", and returns the status and body.
func ask(t *testing.T, client *http.Client, method, url string, headers ...string) (int, string) {
	t.Helper()
	request := newRequest(t, method, url, "")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	status, _, body := send(t, client, request)
	return status, body
}

// statusOf returns the status of a request without a body, or 0 if none came.
func statusOf(t *testing.T, method, url string) int {
	t.Helper()
	response, err := http.DefaultClient.Do(newRequest(t, method, url, ""))
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

// rest makes a call such as "GET topics/events" with no Content-Type, and
// expects a status and parts of the reply, which it returns as compact JSON.
func (p *process) rest(call, body string, status int, parts ...string) string {
	p.t.Helper()
	method, path, _ := strings.Cut(call, " ")
	return wantReply(p.t, newRequest(p.t, method, "http://"+p.API+"/v1/projects/local/"+path, body), status, parts...)
}

func wantReply(t *testing.T, request *http.Request, status int, parts ...string) string {
	t.Helper()
	got, _, raw := send(t, http.DefaultClient, request)
	var reply bytes.Buffer
	must(t, json.Compact(&reply, []byte(raw)))
	if got != status {
		t.Fatalf("%s %s: got %d, want %d: %s", request.Method, request.URL, got, status, &reply)
	}
	wantText(t, reply.String(), parts...)
	return reply.String()
}

func (p *process) metrics() string {
	p.t.Helper()
	_, text := ask(p.t, http.DefaultClient, http.MethodGet, "http://"+p.Health+"/metrics")
	return text
}

func (p *process) awaitDraining() {
	p.t.Helper()
	eventually(p.t, "readiness to fail", func() bool {
		return statusOf(p.t, http.MethodGet, "http://"+p.Health+"/readiness") == http.StatusServiceUnavailable
	})
}
