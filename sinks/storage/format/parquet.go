package format

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/compress/zstd"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/schema"
	"github.com/sidepost/sidepost/sinks/row"
)

const (
	// rowGroupBytes of compressed pages are held in memory, since a row group is written column by column.
	rowGroupBytes = 8 << 20
	// maxGroupRows keeps a very repetitive file divisible among a reader's threads.
	maxGroupRows = 1 << 20
	// Rows are handed to the library in chunks of this size.
	chunkBytes = 64 << 10
	maxLayouts = 32
)

var parquetCodecs = map[string]compress.Codec{
	"none":   &parquet.Uncompressed,
	"gzip":   &parquet.Gzip,
	"snappy": &parquet.Snappy,
	"zstd":   &zstd.Codec{Level: zstd.SpeedFastest}, // level 1, as Arrow writes
}

// A parquetFormat makes each message a BigQuery row first, so that types and refusals are the same.
type parquetFormat struct {
	*Format
	options       row.Options
	partitionKeys []string
	fixed         *layout // nil if the columns are the topic schema's

	mu      sync.Mutex
	layouts map[*schema.Revision]*layout
}

// A layout is the columns of some files.
type layout struct {
	table   *row.Table
	engines sync.Pool
}

// An engine writes one file at a time. Its buffers are worth keeping for the next.
type engine struct {
	encoder  *row.Encoder
	shredder *row.Shredder
	writer   *parquet.GenericWriter[any] // of no Go type, since it is given columns
	rows     []byte                      // those in the shredder
}

func (f *Format) newParquet(opts Options) (p *parquetFormat, err error) {
	config := &pubsubpb.BigQueryConfig{UseTopicSchema: f.topicSchema, UseTableSchema: opts.Columns != "", WriteMetadata: f.metadata}
	p = &parquetFormat{Format: f, partitionKeys: opts.PartitionKeys, options: row.Options{Subscription: f.subscription, Config: config, Base64Decimals: opts.Base64Decimals, File: true}}
	columns := row.DataSchema()
	switch {
	case f.topicSchema && opts.Columns != "":
		return nil, errors.New("the columns come from the topic's schema or from SIDEPOST_CLOUD_STORAGE_COLUMNS_FILE; remove one of the two settings")
	case f.topicSchema:
		return p, nil
	case opts.Columns != "":
		columns, err = row.ParseSchemaJSON([]byte(opts.Columns))
	}
	if err == nil {
		p.fixed, err = p.newLayout(columns)
	}
	if err != nil {
		return nil, fmt.Errorf("SIDEPOST_CLOUD_STORAGE_COLUMNS_FILE: %w", err)
	}
	return p, nil
}

func (p *parquetFormat) newLayout(columns row.Schema) (*layout, error) {
	if p.metadata {
		columns = columns.WithMetadata()
	}
	for _, column := range columns.GetFields() {
		if slices.Contains(p.partitionKeys, strings.ToLower(column.GetName())) {
			return nil, fmt.Errorf("column %q has the name of a partition's key, whose value readers would show in its place; rename it", column.GetName())
		}
	}
	table, err := row.NewTable(columns, p.options)
	if err != nil {
		return nil, err
	}
	l := &layout{table: table}
	l.engines.New = func() any {
		writer := parquet.NewGenericWriter[any](io.Discard, table.ParquetSchema(), parquet.Compression(parquetCodecs[p.compression]),
			parquet.DataPageVersion(1), parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.Plain), // which every reader knows
			parquet.DataPageStatistics(false), parquet.WriteBufferSize(0))
		return &engine{encoder: table.NewEncoder(), shredder: table.NewShredder(), writer: writer}
	}
	return l, nil
}

func (p *parquetFormat) layoutOf(rev *schema.Revision) (*layout, error) {
	if p.fixed != nil {
		return p.fixed, nil
	}
	if rev == nil {
		return nil, errors.New("use_topic_schema is set, but the topic has no schema")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.layouts[rev]; l != nil {
		return l, nil
	}
	columns, err := row.TopicSchema(rev)
	if err != nil {
		return nil, err
	}
	l, err := p.newLayout(columns)
	if err != nil {
		return nil, err
	}
	if len(p.layouts)%maxLayouts == 0 {
		p.layouts = map[*schema.Revision]*layout{}
	}
	p.layouts[rev] = l
	return l, nil
}

func (p *parquetFormat) check(rev *schema.Revision, encoding pubsubpb.Encoding) error {
	if p.options.Config.GetUseTableSchema() && encoding == pubsubpb.Encoding_BINARY {
		return errors.New("a columns file needs JSON messages, but the topic's encoding is BINARY: set use_topic_schema instead")
	}
	l, err := p.layoutOf(rev)
	if err != nil {
		return err
	}
	return l.table.Check(rev, encoding)
}

func (p *parquetFormat) preview(ctx context.Context, m *message.Message) (string, error) {
	w := &parquetWriter{ctx: ctx, out: io.Discard, format: p}
	encoded, err := w.encode(m)
	if err != nil {
		return "", err
	}
	text, err := w.layout.table.AppendJSON(nil, encoded)
	return string(text), err
}

type parquetWriter struct {
	ctx    context.Context
	out    io.Writer
	format *parquetFormat

	// These follow each message until one is accepted.
	revision *schema.Revision
	layout   *layout
	*engine

	count, groupRows int
	size, groupStart int64
}

// encode appends m's row to w.rows, and returns it.
func (w *parquetWriter) encode(m *message.Message) (encoded []byte, err error) {
	var rev *schema.Revision
	var encoding pubsubpb.Encoding
	if w.format.topicSchema {
		if rev, encoding, err = w.format.schemas.Of(w.ctx, m); err != nil {
			return nil, err
		}
	}
	if w.engine == nil || rev != w.revision {
		l, err := w.format.layoutOf(rev)
		if err != nil {
			return nil, &proxy.Refused{Reason: err.Error(), State: proxy.StateSchemaMismatch}
		}
		if w.count > 0 {
			return nil, proxy.ErrFull
		}
		w.revision, w.layout, w.engine = rev, l, l.engines.Get().(*engine)
		w.writer.Reset(w.out)
	}
	start := len(w.rows)
	w.rows, _, err = w.encoder.Append(w.rows, m, rev, encoding)
	if refusal, ok := errors.AsType[*row.Error](err); ok && refusal.SchemaMismatch {
		return nil, &proxy.Refused{Reason: err.Error(), State: proxy.StateSchemaMismatch}
	} else if err != nil {
		return nil, &proxy.Refused{Reason: err.Error()}
	}
	return w.rows[start:], nil
}

func (w *parquetWriter) Add(m *message.Message) error {
	encoded, err := w.encode(m)
	if err != nil {
		return err
	}
	w.shredder.Add(encoded)
	w.count, w.groupRows, w.size = w.count+1, w.groupRows+1, w.size+int64(len(encoded))
	if len(w.rows) < chunkBytes && w.count%256 != 0 {
		return nil
	}
	if err := w.writeChunk(); err != nil || w.writer.Size()-w.groupStart < rowGroupBytes && w.groupRows < maxGroupRows {
		return err
	}
	err = w.writer.Flush()
	w.groupStart, w.groupRows = w.writer.Size(), 0
	return err
}

func (w *parquetWriter) writeChunk() error {
	for i, column := range w.writer.ColumnWriters() {
		if _, err := column.WriteRowValues(w.shredder.Leaves[i]); err != nil {
			return err
		}
	}
	w.shredder.Reset()
	w.rows = w.rows[:0]
	return nil
}

func (w *parquetWriter) Size() int64 { return w.size }

func (w *parquetWriter) Close() error {
	if w.count == 0 {
		return nil
	}
	if err := errors.Join(w.writeChunk(), w.writer.Close()); err != nil {
		return err
	}
	w.writer.Reset(io.Discard)
	w.layout.engines.Put(w.engine)
	return nil
}
