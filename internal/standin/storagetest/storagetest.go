// Package storagetest stands in for Cloud Storage on loopback: fake-gcs-server
// behind a layer that injects faults.
package storagetest

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/fsouza/fake-gcs-server/fakestorage"
)

// A Fault answers a request in place of the service, which it may call.
type Fault func(w http.ResponseWriter, r *http.Request, service http.Handler)

// Status answers with an error in the API's shape.
func Status(code int, message string) Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(code)
		fmt.Fprintf(w, `{"error":{"code":%d,"message":%q}}`, code, message)
	}
}

// Faults that need no settings.
var (
	Unavailable   = Status(http.StatusServiceUnavailable, "Backend Error")
	Denied        = Status(http.StatusForbidden, "The caller does not have storage.objects.create access to the object.")
	RequesterPays = Status(http.StatusBadRequest, "Bucket is a requester pays bucket but no user project provided.")
)

// Pass is the Fault that does no harm, to skip a request.
func Pass(w http.ResponseWriter, r *http.Request, service http.Handler) { service.ServeHTTP(w, r) }

// LoseReply carries out the request and then breaks the connection.
func LoseReply(_ http.ResponseWriter, r *http.Request, service http.Handler) {
	service.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// Corrupt replaces text in the request on its way.
func Corrupt(text, replacement string) Fault {
	return func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(text), []byte(replacement))))
		service.ServeHTTP(w, r)
	}
}

// Stall returns a Fault that holds requests until release is called or the
// client gives up, and a channel that is closed when the first has arrived.
func Stall() (fault Fault, reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	fault = func(w http.ResponseWriter, r *http.Request, service http.Handler) {
		body, _ := io.ReadAll(r.Body) // only then does the server notice a hang-up
		r.Body = io.NopCloser(bytes.NewReader(body))
		arrive()
		select {
		case <-released:
			service.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
	return fault, arrived, sync.OnceFunc(func() { close(released) })
}

// An Object is a finalized object.
type Object struct {
	Name, ContentType string
	Content           []byte
}

// A Server is the stand-in.
type Server struct {
	tb       testing.TB
	fake     *fakestorage.Server
	listener *httptest.Server

	mu      sync.Mutex
	always  Fault
	next    []Fault
	writes  int
	replies map[string]*httptest.ResponseRecorder // by session and range
}

// Start starts a Server, without buckets, that stops when the test ends.
func Start(tb testing.TB) *Server {
	tb.Helper()
	fake, err := fakestorage.NewServerWithOptions(fakestorage.Options{NoListener: true, PublicHost: "127.0.0.1"})
	if err != nil {
		tb.Fatal(err)
	}
	s := &Server{tb: tb, fake: fake, replies: map[string]*httptest.ResponseRecorder{}}
	s.listener = httptest.NewServer(http.HandlerFunc(s.route))
	tb.Cleanup(func() {
		s.listener.CloseClientConnections()
		s.listener.Close()
	})
	return s
}

// Address returns the value for STORAGE_EMULATOR_HOST.
func (s *Server) Address() string { return s.listener.Listener.Addr().String() }

// CreateBucket makes an empty bucket.
func (s *Server) CreateBucket(name string) {
	s.fake.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: name})
}

// Objects returns what a bucket holds, in order of name.
func (s *Server) Objects(bucket string) []Object {
	s.tb.Helper()
	listed, err := s.fake.ListObjectsWithOptionsPaginated(bucket, fakestorage.ListOptions{})
	if err != nil {
		s.tb.Fatalf("list bucket %s: %v", bucket, err)
	}
	var objects []Object
	for _, attrs := range listed.Objects {
		object, err := s.fake.GetObject(bucket, attrs.Name)
		if err != nil {
			s.tb.Fatalf("read object %s: %v", attrs.Name, err)
		}
		objects = append(objects, Object{Name: object.Name, ContentType: object.ContentType, Content: object.Content})
	}
	return objects
}

// FailWrites has the next writes meet these faults, one each. A write is a
// request with content: a whole object or a chunk, not the start of a session.
func (s *Server) FailWrites(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next = append(s.next, faults...)
}

// FailAll has every request meet fault, until it is called with nil.
func (s *Server) FailAll(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.always = fault
}

// Writes counts the writes so far, failed ones too.
func (s *Server) Writes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writes
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	fault := s.always
	if r.URL.Query().Get("uploadType") == "multipart" || r.Header.Get("Content-Range") != "" {
		s.writes++
		if fault == nil && len(s.next) > 0 {
			fault, s.next = s.next[0], s.next[1:]
		}
	}
	s.mu.Unlock()
	if fault == nil {
		fault = Pass
	}
	fault(w, r, http.HandlerFunc(s.serve))
}

// serve answers a resent chunk as it did the first time, like Cloud Storage.
// The fake alone would append it again.
func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	span := r.Header.Get("Content-Range")
	if span == "" {
		s.fake.HTTPHandler().ServeHTTP(w, r)
		return
	}
	chunk := r.URL.Query().Get("upload_id") + " " + span
	s.mu.Lock()
	reply := s.replies[chunk]
	s.mu.Unlock()
	if reply == nil {
		reply = httptest.NewRecorder()
		s.fake.HTTPHandler().ServeHTTP(reply, r)
	}
	if reply.Code == http.StatusOK {
		s.mu.Lock()
		s.replies[chunk] = reply
		s.mu.Unlock()
	}
	_, _ = io.Copy(io.Discard, r.Body)
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes())
}
