// Package topicschema finds, for the sinks, the schema revision that a message
// was published with.
package topicschema

import (
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/schema"
)

// A Topic gives a sink the schema of its subscription's topic. The same revision
// is always the same pointer, so a sink may cache by it. Calls may be concurrent.
type Topic interface {
	// Newest returns the newest revision that the topic accepts, as of a few
	// seconds ago. It is nil if there is no schema, or if none can be known
	// before a message names one. An error is an outage.
	Newest(ctx context.Context) (*schema.Revision, pubsubpb.Encoding, error)

	// Of returns the revision and encoding that m was published with, or nil
	// if its topic has no schema. After a *proxy.Refused, m alone is at fault;
	// any other error is an outage.
	Of(ctx context.Context, m *message.Message) (*schema.Revision, pubsubpb.Encoding, error)
}

// Options say where a Topic finds its schemas.
type Options struct {
	// Settings returns the topic's current settings. It may be nil or return
	// nil, and must be quick.
	Settings func() *pubsubpb.SchemaSettings
	// Fetch returns a revision with its definition, or the newest for an empty
	// ID. Its errors are gRPC statuses. If it is nil, no revision is found.
	Fetch func(ctx context.Context, name, revisionID string) (*pubsubpb.Schema, error)
	// Local, if set, stands in for the revision with its RevisionId, under any
	// schema name. It is also the newest, unless Settings names another schema.
	Local *pubsubpb.Schema
}

// New returns a Topic that fetches and compiles each revision once.
func New(o Options) Topic {
	t := &topic{Options: o, cache: newCache(o.Fetch)}
	if t.Settings == nil {
		t.Settings = func() *pubsubpb.SchemaSettings { return nil }
	}
	if o.Local != nil {
		t.local, t.localErr = compileFetched(o.Local)
	}
	return t
}

type topic struct {
	Options
	cache    *cache
	local    *schema.Revision
	localErr error
}

func (t *topic) Newest(ctx context.Context) (*schema.Revision, pubsubpb.Encoding, error) {
	settings := t.Settings()
	r, err := t.newest(ctx, settings)
	if refused(err) {
		err = nil
	}
	return r, settings.GetEncoding(), err
}

func (t *topic) newest(ctx context.Context, settings *pubsubpb.SchemaSettings) (*schema.Revision, error) {
	name := settings.GetSchema()
	switch {
	case t.Local != nil && (name == "" || name == t.Local.Name):
		return t.local, t.localErr
	case name == "":
		return nil, refusef("the message has no %s attribute, and the topic has no known schema", message.SchemaRevisionAttribute)
	}
	return t.revision(ctx, name, settings.LastRevisionId)
}

func (t *topic) Of(ctx context.Context, m *message.Message) (*schema.Revision, pubsubpb.Encoding, error) {
	name, _ := m.Attributes.Get(message.SchemaNameAttribute)
	id, _ := m.Attributes.Get(message.SchemaRevisionAttribute)
	encoding, _ := m.Attributes.Get(message.SchemaEncodingAttribute)
	enc := pubsubpb.Encoding(pubsubpb.Encoding_value[encoding])
	if encoding == "" {
		enc = t.Settings().GetEncoding()
	}
	var r *schema.Revision
	var err error
	switch {
	case id == "" && encoding == "" && t.Settings() == nil: // the topic has no schema
	case id == "" && enc == pubsubpb.Encoding_JSON:
		// JSON names its fields, so a wrong schema fails instead of misreading it.
		r, err = t.newest(ctx, t.Settings())
	case id == "":
		err = refusef("the message has no %s attribute, so its schema is unknown; it may have been published before the topic had one", message.SchemaRevisionAttribute)
	case enc == pubsubpb.Encoding_ENCODING_UNSPECIFIED:
		err = refusef("attribute %s is %.40q, not JSON or BINARY", message.SchemaEncodingAttribute, encoding)
	default:
		r, err = t.named(ctx, name, id)
	}
	return r, enc, err
}

// named finds the revision that a message names. Pub/Sub keeps a name that the
// publisher set, such as one copied from another topic's message, so the ID
// may belong to the topic's own schema instead.
func (t *topic) named(ctx context.Context, name, id string) (*schema.Revision, error) {
	r, err := t.revision(ctx, name, id)
	if err == nil {
		return r, nil
	}
	if own := t.Settings().GetSchema(); own != "" && own != name && own != t.Local.GetName() {
		if r, ownErr := t.revision(ctx, own, id); !refused(ownErr) {
			return r, ownErr
		}
	}
	return nil, err
}

func (t *topic) revision(ctx context.Context, name, id string) (*schema.Revision, error) {
	switch {
	case id != "" && id == t.Local.GetRevisionId():
		return t.local, t.localErr
	case name == schema.DeletedName || id == schema.DeletedRevision:
		return nil, refusef("the message's schema or its revision has been deleted")
	}
	return t.cache.get(ctx, key{name, id})
}

func refusef(format string, args ...any) error {
	return &proxy.Refused{Reason: fmt.Sprintf(format, args...)}
}

func refused(err error) bool {
	_, ok := errors.AsType[*proxy.Refused](err)
	return ok
}
