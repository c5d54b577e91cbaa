package topicschema

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/schema"
)

const (
	orders = "projects/p/schemas/orders"

	asJSON   = pubsubpb.Encoding_JSON
	asBinary = pubsubpb.Encoding_BINARY
)

func wantError(t *testing.T, when string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got error %v, want %q", when, err, want)
	}
}

// A registry serves the revisions of orders from "1" up to newest.
type registry struct {
	newest  string
	err     error
	fetches int
}

func revision(name, id string) *pubsubpb.Schema {
	return &pubsubpb.Schema{Name: name, RevisionId: id, Type: pubsubpb.Schema_AVRO, Definition: `"int"`}
}

func (r *registry) fetch(_ context.Context, name, id string) (*pubsubpb.Schema, error) {
	r.fetches++
	if r.err == nil && (name != orders || id > r.newest) {
		return nil, status.Error(codes.NotFound, "no such schema")
	}
	id = cmp.Or(id, r.newest)
	return revision(name+"@"+id, id), r.err
}

func (r *registry) topic(enc pubsubpb.Encoding) Topic {
	settings := &pubsubpb.SchemaSettings{Schema: orders, Encoding: enc}
	return New(Options{Fetch: r.fetch, Settings: func() *pubsubpb.SchemaSettings { return settings }})
}

func naming(name, id string) *message.Message {
	return &message.Message{Attributes: message.FromMap(map[string]string{
		message.SchemaNameAttribute: name, message.SchemaRevisionAttribute: id, message.SchemaEncodingAttribute: "BINARY",
	})}
}

func TestRevisionIsFetchedOnce(t *testing.T) {
	reg := &registry{newest: "1"}
	topic, m, ctx := reg.topic(asJSON), naming(orders, "1"), t.Context()
	var got [8]*schema.Revision
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() { got[i], _, _ = topic.Of(ctx, m) })
	}
	wg.Wait()
	if reg.fetches != 1 {
		t.Errorf("fetched %d times", reg.fetches)
	}
	newest, _, err := topic.Newest(ctx)
	for _, r := range got {
		if err != nil || r == nil || r != newest || r.Name != orders {
			t.Fatalf("got %v, but the newest is %v, %v", r, newest, err)
		}
	}
	if n := testing.AllocsPerRun(10, func() { _, _, _ = topic.Of(ctx, m) }); n != 0 {
		t.Errorf("Of made %v allocations", n)
	}
}

func TestOf(t *testing.T) {
	for name, c := range map[string]struct {
		enc  pubsubpb.Encoding
		m    *message.Message
		want string // the revision's ID, or empty for a refusal
	}{
		"older revision":        {asJSON, naming(orders, "1"), "1"},
		"publisher's own name":  {asJSON, naming("projects/p/schemas/other", "1"), "1"},
		"unknown revision":      {asJSON, naming(orders, "3"), ""},
		"deleted revision":      {asJSON, naming(orders, schema.DeletedRevision), ""},
		"deleted schema":        {asJSON, naming(schema.DeletedName, schema.DeletedRevision), ""},
		"no attributes, JSON":   {asJSON, &message.Message{}, "2"},
		"no attributes, binary": {asBinary, &message.Message{}, ""},
	} {
		r, _, err := (&registry{newest: "2"}).topic(c.enc).Of(t.Context(), c.m)
		if c.want == "" && !refused(err) || c.want != "" && (err != nil || r.ID != c.want) {
			t.Errorf("%s: got %v, %v; want revision %q", name, r, err, c.want)
		}
	}
}

func TestAnswersExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := &registry{newest: "1"}
		topic := reg.topic(asJSON)
		for range 3 {
			_, _, err := topic.Of(t.Context(), naming(orders, "2"))
			wantError(t, "too early", err, "does not exist")
			_, _, err = topic.Newest(t.Context())
			wantError(t, "newest", err, "")
		}
		if reg.fetches != 2 {
			t.Errorf("fetched %d times, want 2", reg.fetches)
		}
		reg.newest = "2"
		time.Sleep(answerLife)
		r, _, err := topic.Of(t.Context(), naming(orders, "2"))
		if newest, _, _ := topic.Newest(t.Context()); err != nil || newest != r {
			t.Errorf("got %v, %v, and newest %v", r, err, newest)
		}
	})
}

func TestLocalFileStandsInForItsOwnRevisionOnly(t *testing.T) {
	reg := &registry{newest: "2", err: status.Error(codes.PermissionDenied, "denied")}
	topic := New(Options{Fetch: reg.fetch, Local: revision("projects/p/schemas/local", "1")})
	if r, enc, err := topic.Of(t.Context(), naming(orders, "1")); err != nil || r.ID != "1" || enc != asBinary || reg.fetches != 0 {
		t.Errorf("got %v, %v, %v after %d fetches", r, enc, err, reg.fetches)
	}
	_, _, err := topic.Of(t.Context(), naming(orders, "2"))
	wantError(t, "denied", err, "roles/pubsub.viewer")
	if outage, ok := errors.AsType[*proxy.Outage](err); !ok || outage.State != proxy.StatePermissionDenied {
		t.Errorf("got %#v, want an outage", err)
	}
	reg.err = nil
	_, _, err = topic.Of(t.Context(), naming(orders, "2"))
	wantError(t, "once granted", err, "")
}

func TestNewestOfTopicWithoutSchema(t *testing.T) {
	if r, _, err := New(Options{}).Newest(t.Context()); r != nil || err != nil {
		t.Errorf("got %v, %v", r, err)
	}
}
