package format

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// textCompression returns what is asked for, or else what the suffix says.
func textCompression(asked, suffix string) (string, error) {
	implied := map[string]string{".gz": "gzip", ".zst": "zstd"}[path.Ext(suffix)]
	switch {
	case asked == "snappy":
		return "", errors.New("SIDEPOST_CLOUD_STORAGE_COMPRESSION=snappy is for Avro and Parquet; text takes gzip or zstd")
	case asked != "" && asked != "none" && implied != "" && asked != implied:
		return "", fmt.Errorf("SIDEPOST_CLOUD_STORAGE_COMPRESSION is %s, but readers take the suffix %q for %s; change either", asked, suffix, implied)
	}
	return cmp.Or(asked, implied, "none"), nil
}

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

var compressors = map[string]*sync.Pool{
	"gzip": {New: func() any { return gzip.NewWriter(nil) }},
	"zstd": {New: func() any {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20)) // it fails only on bad options
		return w
	}},
}

// A textFile has no framing.
type textFile struct {
	w    io.Writer
	size int64
	err  error // the first, after which the file is torn

	pool       *sync.Pool // nil without compression
	compressor compressor
}

func newTextFile(w io.Writer, compression string) *textFile {
	t := &textFile{w: w, pool: compressors[compression]}
	if t.pool != nil {
		t.compressor = t.pool.Get().(compressor)
		t.compressor.Reset(w)
		t.w = t.compressor
	}
	return t
}

func (t *textFile) Append(head, tail []byte) error {
	t.size += int64(len(head) + len(tail))
	for _, b := range [...][]byte{head, tail} {
		if t.err == nil {
			_, t.err = t.w.Write(b)
		}
	}
	return t.err
}

// Flush ends the file.
func (t *textFile) Flush() error {
	if t.pool != nil && t.err == nil {
		t.err = t.compressor.Close()
		t.compressor.Reset(io.Discard)
		t.pool.Put(t.compressor)
	}
	return t.err
}

func (t *textFile) Size() int64 { return t.size }
