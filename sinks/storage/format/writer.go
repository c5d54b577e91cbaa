package format

import (
	"context"
	"io"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/schema"
)

// blockBytes is the usual size of a block in an Avro file.
const blockBytes = 256 << 10

var newline = []byte{'\n'}

// A file takes entries that come in two pieces: an *avro.Container or a *textFile.
type file interface {
	Append(head, tail []byte) error
	Flush() error
	Size() int64
}

// A Writer encodes one file. One goroutine uses it.
type Writer interface {
	// Add encodes m, and keeps nothing of it. The file is intact and without m after a
	// *proxy.Refused, which says that m does not fit its schema, and after proxy.ErrFull,
	// which says that m has another revision than the file. Any other error is from
	// the underlying writer or from looking up a schema.
	Add(m *message.Message) error
	// Size returns the length of what has been added, before compression.
	Size() int64
	// Close writes the rest of the file, and leaves the underlying writer open. No
	// Add may follow. An abandoned file need not be closed.
	Close() error
}

var avroCodecs = map[string]avro.Codec{"none": avro.Uncompressed, "gzip": avro.Deflate, "zstd": avro.Zstandard, "snappy": avro.Snappy}

// A recordWriter writes text or Avro.
type recordWriter struct {
	ctx     context.Context
	out     io.Writer
	encoder encoder

	// These are set by the first message that is accepted.
	buffer   []byte // for an Avro block
	file     file
	revision *schema.Revision
}

// NewWriter starts a file. Nothing reaches w before a message is accepted,
// and w should buffer small writes. Looking up a schema ends with ctx.
func (f *Format) NewWriter(ctx context.Context, w io.Writer) Writer {
	if f.parquet != nil {
		return &parquetWriter{ctx: ctx, out: w, format: f.parquet}
	}
	return &recordWriter{ctx: ctx, out: w, encoder: encoder{Format: f}}
}

func (w *recordWriter) Add(m *message.Message) error {
	r := record{head: m.Data, tail: newline}
	if w.encoder.avro {
		var err error
		if r, err = w.encoder.encode(w.ctx, m); err != nil {
			return err
		}
	}
	if w.file == nil {
		if err := w.start(r); err != nil {
			return err
		}
	}
	if r.revision != w.revision {
		return proxy.ErrFull
	}
	return w.file.Append(r.head, r.tail)
}

func (w *recordWriter) start(first record) (err error) {
	w.revision = first.revision
	if w.encoder.avro {
		w.buffer = recycle.Get(blockBytes)
		w.file, err = avro.NewContainer(w.out, first.definition, avroCodecs[w.encoder.compression], w.buffer)
	} else {
		w.file = newTextFile(w.out, w.encoder.compression)
	}
	return err
}

func (w *recordWriter) Size() int64 {
	if w.file == nil {
		return 0
	}
	return w.file.Size()
}

func (w *recordWriter) Close() error {
	if w.file == nil {
		return nil
	}
	err := w.file.Flush()
	recycle.Put(w.buffer)
	w.buffer = nil
	return err
}
