package transform

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/message"
)

// maxZstdWindow admits the window of every standard compression level.
const maxZstdWindow = 128 << 20

var errTooLarge = fmt.Errorf("the data expands past the limit of %d bytes", message.MaxRequestBytes)

// Coders are pooled so that the collector takes their buffers back when idle.
// The zstd constructors fail only on invalid options, and with a concurrency
// of 1 start no goroutine.
var (
	zlibWriters = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}
	zstdWriters = sync.Pool{New: func() any {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
		return w
	}}
	zstdReaders = sync.Pool{New: func() any {
		r, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		return r
	}}
)

func compression(c *pubsubpb.Compression) (step, error) {
	algorithm, mode := c.GetCompressionAlgorithm(), c.GetCompressionMode()
	s := step{name: fmt.Sprintf("%v %v", algorithm, mode)}
	var convert func([]byte) ([]byte, error)
	switch {
	case algorithm == pubsubpb.Compression_ZLIB && mode == pubsubpb.Compression_COMPRESS:
		convert = compressZlib
	case algorithm == pubsubpb.Compression_ZLIB && mode == pubsubpb.Compression_DECOMPRESS:
		convert = decompressZlib
	case algorithm == pubsubpb.Compression_ZSTD && mode == pubsubpb.Compression_COMPRESS:
		convert = compressZstd
	case algorithm == pubsubpb.Compression_ZSTD && mode == pubsubpb.Compression_DECOMPRESS:
		convert = decompressZstd
	default:
		return s, errors.New("a compression needs ZLIB or ZSTD, and COMPRESS or DECOMPRESS")
	}
	s.apply = func(m *message.Message) (keep bool, err error) {
		m.Data, err = convert(m.Data)
		return true, err
	}
	return s, nil
}

func compressZlib(data []byte) ([]byte, error) {
	w := zlibWriters.Get().(*zlib.Writer)
	defer zlibWriters.Put(w)
	var out bytes.Buffer
	w.Reset(&out)
	_, err := w.Write(data)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func decompressZlib(data []byte) ([]byte, error) {
	in := bytes.NewReader(data)
	r, err := zlib.NewReader(in)
	if err != nil {
		return nil, err
	}
	out, err := readBounded(r)
	if err == nil && in.Len() > 0 {
		return nil, fmt.Errorf("%d bytes follow the compressed data", in.Len())
	}
	return out, err
}

func compressZstd(data []byte) ([]byte, error) {
	w := zstdWriters.Get().(*zstd.Encoder)
	defer zstdWriters.Put(w)
	return w.EncodeAll(data, nil), nil
}

func decompressZstd(data []byte) ([]byte, error) {
	r := zstdReaders.Get().(*zstd.Decoder)
	defer zstdReaders.Put(r)
	if err := r.Reset(bytes.NewReader(data)); err != nil {
		return nil, err
	}
	return readBounded(r)
}

// smallResult is what may be decompressed beside any number of others.
const smallResult = 512 << 10

// expanding lets larger results take turns with one buffer. Growing a buffer for each would take twice their size.
var expanding sync.Mutex

func readBounded(r io.Reader) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(r, smallResult))
	if err != nil || len(start) < smallResult {
		return start, err
	}
	expanding.Lock()
	defer expanding.Unlock()
	room := recycle.Get(message.MaxRequestBytes + bytes.MinRead)
	defer recycle.Put(room)
	rest := bytes.NewBuffer(room[:0])
	if _, err := rest.ReadFrom(io.LimitReader(r, message.MaxRequestBytes+1-smallResult)); err != nil {
		return nil, err
	}
	if len(start)+rest.Len() > message.MaxRequestBytes {
		return nil, errTooLarge
	}
	return slices.Concat(start, rest.Bytes()), nil
}
