// Package format encodes messages as the files of a Cloud Storage subscription:
// text, Avro or Parquet, each compressed or not.
package format

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// Options are the settings of a file that the Pub/Sub API has no field for.
type Options struct {
	// Parquet overrides the config's format. Its Avro switches still apply.
	Parquet bool
	// Columns is a table schema in JSON, for Parquet from JSON payloads.
	Columns        string
	Base64Decimals bool
	// Compression is none, gzip, zstd, snappy, or empty for the format's default.
	Compression string
	// PartitionKeys are the columns that readers take from a file's folder.
	PartitionKeys []string
}

// A Format is one subscription's kind of file. Goroutines may share it.
type Format struct {
	subscription                string
	schemas                     topicschema.Topic
	avro, metadata, topicSchema bool
	compression                 string
	parquet                     *parquetFormat // nil for the others
}

// New returns the format that the settings ask for, or why they cannot work. The
// subscription is a full resource name.
func New(subscription string, cfg *pubsubpb.CloudStorageConfig, opts Options, schemas topicschema.Topic) (f *Format, err error) {
	switches := cfg.GetAvroConfig()
	f = &Format{
		subscription: subscription,
		schemas:      schemas,
		avro:         switches != nil && !opts.Parquet,
		metadata:     switches.GetWriteMetadata(),
		topicSchema:  switches.GetUseTopicSchema(),
	}
	switch {
	case opts.Parquet:
		f.compression = cmp.Or(opts.Compression, "zstd")
		f.parquet, err = f.newParquet(opts)
	case opts.Columns != "":
		err = errors.New("SIDEPOST_CLOUD_STORAGE_COLUMNS_FILE is for Parquet; set SIDEPOST_CLOUD_STORAGE_OUTPUT_FORMAT=parquet, or remove it")
	case f.avro:
		f.compression = cmp.Or(opts.Compression, "none")
	default:
		f.compression, err = textCompression(opts.Compression, cfg.GetFilenameSuffix())
	}
	return f, err
}

// ContentType returns the media type of a file. A compressed one has no content
// encoding, with which Cloud Storage would decompress some downloads and not others.
func (f *Format) ContentType() string {
	switch {
	case f.parquet != nil:
		return "application/vnd.apache.parquet"
	case f.avro:
		return "application/avro"
	case f.compression != "none":
		return "application/" + f.compression
	default:
		return "text/plain"
	}
}

// BufferBytes is about the most memory that a Writer takes.
func (f *Format) BufferBytes() int {
	switch {
	case f.parquet != nil:
		return rowGroupBytes + 4<<20
	case f.compression != "none":
		return 4 << 20
	default:
		return blockBytes
	}
}

// FollowsRevisions reports whether a file holds only messages of one schema revision.
func (f *Format) FollowsRevisions() bool { return f.topicSchema }

// Check reports, as a *proxy.Outage, why the topic's newest schema cannot be
// written. An error in finding that schema is returned as it is.
func (f *Format) Check(ctx context.Context) error {
	if !f.topicSchema && f.parquet == nil {
		return nil
	}
	rev, encoding, err := f.schemas.Newest(ctx)
	if err != nil || rev == nil { // a message may yet name a revision
		return err
	}
	if f.parquet != nil {
		err = f.parquet.check(rev, encoding)
	} else {
		_, err = f.definition(rev)
	}
	if err != nil {
		return &proxy.Outage{State: proxy.StateSchemaMismatch, Err: err}
	}
	return nil
}

// Preview returns what a file would hold for m, without a final newline: its
// payload, or its record in JSON. It fails as [Writer.Add] does.
func (f *Format) Preview(ctx context.Context, m *message.Message) (string, error) {
	if f.parquet != nil {
		return f.parquet.preview(ctx, m)
	}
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
