// Package format encodes messages as the files of a Cloud Storage subscription:
// text, or Avro in one of Pub/Sub's two schemas or in the topic's.
package format

import (
	"context"
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// A Format is one subscription's kind of file. Goroutines may share it.
type Format struct {
	subscription                string
	schemas                     topicschema.Topic
	avro, metadata, topicSchema bool
}

// New returns the format that cfg asks for. The subscription is a full resource
// name. Only use_topic_schema needs schemas.
func New(subscription string, cfg *pubsubpb.CloudStorageConfig, schemas topicschema.Topic) *Format {
	options := cfg.GetAvroConfig()
	return &Format{
		subscription: subscription,
		schemas:      schemas,
		avro:         options != nil,
		metadata:     options.GetWriteMetadata(),
		topicSchema:  options.GetUseTopicSchema(),
	}
}

// ContentType returns the media type of a file.
func (f *Format) ContentType() string {
	if f.avro {
		return "application/avro"
	}
	return "text/plain"
}

// Check reports, as a *proxy.Outage, why the topic's newest schema cannot be
// written. An error in finding that schema is returned as it is.
func (f *Format) Check(ctx context.Context) error {
	if !f.topicSchema {
		return nil
	}
	rev, _, err := f.schemas.Newest(ctx)
	if err != nil || rev == nil { // a message may yet name a revision
		return err
	}
	if _, err := f.definition(rev); err != nil {
		return &proxy.Outage{State: proxy.StateSchemaMismatch, Err: err}
	}
	return nil
}

// Preview returns what a file would hold for m, without a final newline: its
// payload, or its Avro record in JSON. It fails as [Writer.Add] does.
func (f *Format) Preview(ctx context.Context, m *message.Message) (string, error) {
	if !f.avro {
		return string(m.Data), nil
	}
	e := encoder{Format: f}
	r, err := e.encode(ctx, m)
	if err != nil {
		return "", err
	}
	s, err := avro.Parse(r.definition)
	if err != nil {
		return "", err
	}
	text, err := s.AppendJSON(nil, slices.Concat(r.head, r.tail))
	return string(text), err
}
