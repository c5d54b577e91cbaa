package avro

import (
	"crypto/rand"
	"encoding/binary"
	"io"
	"slices"
)

const (
	containerMagic = "Obj\x01"
	// blockHeadRoom holds a block's count and size, which are known only at its end.
	blockHeadRoom = 2 * binary.MaxVarintLen64
)

// A Container writes an object container file. After an error
// from its writer the file is broken, and every call returns that error.
type Container struct {
	w          io.Writer
	codec      Codec
	compressed []byte
	marker     [16]byte
	block      []byte // blockHeadRoom, then the datums yet to be written
	count      int64  // of those datums
	written    int64  // as if there were no codec
	err        error
}

// NewContainer writes the header of a file whose schema has the given
// definition. Blocks are built in buf, and are as large as its capacity allows.
func NewContainer(w io.Writer, definition string, codec Codec, buf []byte) (*Container, error) {
	c := &Container{w: w, codec: codec}
	rand.Read(c.marker[:])
	metadata := [...][2]string{{"avro.schema", definition}, {"avro.codec", string(codec)}}
	header := AppendLong(append(buf[:0], containerMagic...), int64(len(metadata)))
	for _, entry := range metadata {
		header = AppendBytes(AppendBytes(header, entry[0]), entry[1])
	}
	c.write(append(AppendLong(header, 0), c.marker[:]...))
	c.block = append(buf[:0], make([]byte, blockHeadRoom)...)
	return c, c.err
}

// Append adds the binary datum that is head followed by tail, and keeps
// neither. It does not check the datum.
func (c *Container) Append(head, tail []byte) error {
	size := len(head) + len(tail)
	if !c.fits(size) && c.Flush() != nil {
		return c.err
	}
	if c.fits(size) {
		c.block = append(append(c.block, head...), tail...)
		c.count++
		return c.err
	}
	// A datum larger than the buffer is a block of its own.
	if c.codec != Uncompressed {
		c.writeCompressed(1, slices.Concat(head, tail))
		return c.err
	}
	c.write(appendBlockHead(c.block[:0], 1, size))
	c.write(head)
	c.write(tail)
	c.write(c.marker[:])
	return c.err
}

// Flush ends the current block, after which the file is whole.
func (c *Container) Flush() error {
	switch {
	case c.count == 0:
	case c.codec != Uncompressed:
		c.writeCompressed(c.count, c.block[blockHeadRoom:])
	default:
		var room [blockHeadRoom]byte
		head := appendBlockHead(room[:0], c.count, len(c.block)-blockHeadRoom)
		block := c.block[blockHeadRoom-len(head):]
		copy(block, head)
		c.write(append(block, c.marker[:]...))
	}
	c.block, c.count = c.block[:blockHeadRoom], 0
	return c.err
}

func (c *Container) writeCompressed(count int64, datums []byte) {
	c.compressed = c.codec.compress(c.compressed, datums)
	c.write(appendBlockHead(nil, count, len(c.compressed)))
	c.write(c.compressed)
	c.write(c.marker[:])
	c.written += int64(len(datums) - len(c.compressed))
}

// Size returns the length that the file would have after Flush, before compression.
func (c *Container) Size() int64 {
	if c.count == 0 {
		return c.written
	}
	var room [blockHeadRoom]byte
	size := len(c.block) - blockHeadRoom
	return c.written + int64(len(appendBlockHead(room[:0], c.count, size))+size+len(c.marker))
}

func (c *Container) fits(size int) bool { return len(c.block)+size+len(c.marker) <= cap(c.block) }

func (c *Container) write(b []byte) {
	if c.err == nil && len(b) > 0 {
		_, c.err = c.w.Write(b)
		c.written += int64(len(b))
	}
}

func appendBlockHead(b []byte, count int64, size int) []byte {
	return AppendLong(AppendLong(b, count), int64(size))
}
