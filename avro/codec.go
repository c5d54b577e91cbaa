package avro

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// A Codec compresses the blocks of a container. Its value is its name in the file.
type Codec string

// The codecs.
const (
	Uncompressed Codec = "null"
	Deflate      Codec = "deflate"
	Snappy       Codec = "snappy"
	Zstandard    Codec = "zstandard"
)

// The constructors fail only on bad options.
var (
	deflaters = sync.Pool{New: func() any {
		w, _ := flate.NewWriter(nil, flate.DefaultCompression)
		return w
	}}
	zstdEncoders = sync.Pool{New: func() any {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
		return e
	}}
)

// compress returns a block's stored form, for which it may use the memory of buffer.
func (c Codec) compress(buffer, block []byte) []byte {
	switch c {
	case Deflate:
		w, out := deflaters.Get().(*flate.Writer), bytes.NewBuffer(buffer[:0])
		defer deflaters.Put(w)
		w.Reset(out)
		_, _ = w.Write(block) // it writes to memory
		_ = w.Close()
		return out.Bytes()
	case Snappy:
		return binary.BigEndian.AppendUint32(s2.EncodeSnappy(buffer[:cap(buffer)], block), crc32.ChecksumIEEE(block))
	default:
		e := zstdEncoders.Get().(*zstd.Encoder)
		defer zstdEncoders.Put(e)
		return e.EncodeAll(block, buffer[:0])
	}
}
