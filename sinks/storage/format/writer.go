package format

import (
	"context"
	"io"
	"sync"

	"github.com/sidepost/sidepost/avro"
	"github.com/sidepost/sidepost/internal/schema"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

type buffer [256 << 10]byte

var (
	buffers = sync.Pool{New: func() any { return new(buffer) }}
	newline = []byte{'\n'}
)

// A file takes entries that come in two pieces: an *avro.Container or a *textFile.
type file interface {
	Append(head, tail []byte) error
	Flush() error
	Size() int64
}

// A Writer encodes one file. One goroutine uses it.
type Writer struct {
	ctx     context.Context
	out     io.Writer
	encoder encoder

	// These are set by the first message that is accepted.
	buffer   *buffer
	file     file
	revision *schema.Revision
}

// NewWriter starts a file. Nothing reaches w before a message is accepted.
// Looking up a schema ends with ctx.
func (f *Format) NewWriter(ctx context.Context, w io.Writer) *Writer {
	return &Writer{ctx: ctx, out: w, encoder: encoder{Format: f}}
}

// Add encodes m, and keeps nothing of it. The file is intact and without m
// after a *proxy.Refused, which says that m does not fit its schema, and after
// proxy.ErrFull, which says that m has another revision than the file. Any other
// error is from the underlying writer or from looking up a schema.
func (w *Writer) Add(m *message.Message) error {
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

func (w *Writer) start(first record) (err error) {
	w.buffer, w.revision = buffers.Get().(*buffer), first.revision
	if w.encoder.avro {
		w.file, err = avro.NewContainer(w.out, first.definition, w.buffer[:])
	} else {
		w.file = &textFile{w: w.out, pending: w.buffer[:0]}
	}
	return err
}

// Size returns the length that the file has once it is closed.
func (w *Writer) Size() int64 {
	if w.file == nil {
		return 0
	}
	return w.file.Size()
}

// Close writes the rest of the file, and leaves the underlying writer open. No
// Add may follow. An abandoned file need not be closed.
func (w *Writer) Close() error {
	if w.file == nil {
		return nil
	}
	err := w.file.Flush()
	if w.buffer != nil {
		buffers.Put(w.buffer)
		w.buffer = nil
	}
	return err
}

// A textFile is like a bufio.Writer, but borrows its buffer.
type textFile struct {
	w       io.Writer
	pending []byte
	size    int64
	err     error
}

func (t *textFile) Append(head, tail []byte) error {
	for _, b := range [...][]byte{head, tail} {
		t.size += int64(len(b))
		for len(b) > 0 {
			if len(t.pending) == cap(t.pending) && t.Flush() != nil {
				return t.err
			}
			n := min(len(b), cap(t.pending)-len(t.pending))
			t.pending, b = append(t.pending, b[:n]...), b[n:]
		}
	}
	return t.err
}

func (t *textFile) Flush() error {
	if t.err == nil && len(t.pending) > 0 {
		_, t.err = t.w.Write(t.pending)
		t.pending = t.pending[:0]
	}
	return t.err
}

func (t *textFile) Size() int64 { return t.size }
