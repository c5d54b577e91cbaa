package storage

import (
	"context"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/storage/format"
)

// A batch is one file.
type batch struct {
	sink    *Sink
	stream  *stream
	records format.Writer
	// partition is that of the first message, unless the file was named beforehand.
	partition int64
	named     bool
	maxBytes  int64
	empty     bool
}

// newBatch takes the name of a file that is written again, or else none.
func newBatch(ctx context.Context, s *Sink, name string) *batch {
	ctx, cancel := s.untilClosed(ctx)
	o := object{name: name, contentType: s.format.ContentType()}
	stream := newStream(ctx, cancel, o, s.store)
	return &batch{sink: s, named: name != "", stream: stream, records: s.format.NewWriter(ctx, stream), maxBytes: s.config.GetMaxBytes(), empty: true}
}

// Add implements [proxy.Batch]. As at Google, the message that passes the byte
// limit is the file's last.
func (b *batch) Add(m *message.Message) error {
	if b.Full() {
		return proxy.ErrFull
	}
	partition, err := b.sink.partitioning.startOf(m)
	switch {
	case b.named:
	case err != nil:
		return err
	case b.empty:
		b.partition, b.stream.object.name = partition, b.sink.newName(partition)
	case partition != b.partition:
		return proxy.ErrFull
	}
	err = b.records.Add(m)
	b.empty = b.empty && err != nil
	return err
}

// Full reports whether the file has reached its byte limit.
func (b *batch) Full() bool {
	return b.maxBytes > 0 && !b.empty && b.records.Size() >= b.maxBytes
}

// Waited implements [proxy.UploadingBatch].
func (b *batch) Waited() (d time.Duration) {
	d, b.stream.waited = b.stream.waited, 0
	return d
}

// Name implements [proxy.NamedBatch]. No other file has had this one's.
func (b *batch) Name() (name []byte, release func(), err error) {
	return []byte(b.stream.object.name), func() {}, nil
}

// Commit implements [proxy.Batch].
func (b *batch) Commit() error {
	defer b.stream.cancel()
	if b.empty {
		return nil
	}
	if err := b.records.Close(); err != nil {
		return err
	}
	return b.stream.finish()
}
