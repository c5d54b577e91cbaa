package storage

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/internal/standin/googletest"
	"github.com/sidepost/sidepost/internal/standin/storagetest"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

const bucket = "orders"

func newSink(tb testing.TB, opts Options) *Sink {
	tb.Helper()
	if opts.Config == nil {
		opts.Config = &pubsubpb.CloudStorageConfig{}
	}
	opts.Config.Bucket = bucket
	sink, err := New(opts)
	if err != nil {
		tb.Fatal(err)
	}
	if s, ok := sink.destination.(*service); ok {
		s.backoff.Initial = time.Millisecond
	}
	tb.Cleanup(func() { sink.Close() })
	return sink
}

// newServer returns a server without the bucket.
func newServer(tb testing.TB) *storagetest.Server {
	googletest.Start(tb)
	return storagetest.Start(tb)
}

func newBucket(tb testing.TB, config *pubsubpb.CloudStorageConfig) (*Sink, *storagetest.Server) {
	server := newServer(tb)
	server.CreateBucket(bucket)
	return newSink(tb, Options{Config: config, EmulatorHost: server.Address()}), server
}

func lines(server *storagetest.Server) []string {
	var all []string
	for _, object := range server.Objects(bucket) {
		all = append(all, strings.Fields(string(object.Content))...)
	}
	return all
}

// filler returns distinct messages, and the text file of size bytes that they make.
func filler(size int) (messages []*message.Message, file []byte) {
	for len(file) < size {
		data := fmt.Appendf(nil, "%01023d", len(messages))
		messages = append(messages, &message.Message{Data: data})
		file = append(append(file, data...), '\n')
	}
	return messages, file
}

func wantOneObject(t *testing.T, server *storagetest.Server, content []byte) {
	t.Helper()
	objects := server.Objects(bucket)
	if len(objects) != 1 {
		t.Fatalf("the bucket has %d objects, want 1", len(objects))
	}
	if !bytes.Equal(objects[0].Content, content) {
		t.Errorf("the object's %d bytes are not the %d written", len(objects[0].Content), len(content))
	}
}

func wantState(t *testing.T, err error, state proxy.State, remedy string) {
	t.Helper()
	if outage, ok := errors.AsType[*proxy.Outage](err); !ok || outage.State != state || !strings.Contains(err.Error(), remedy) {
		t.Errorf("got %#v (%[1]v), want %s with %q", err, state, remedy)
	}
}
