package seglog

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

// A segment file is named for its first sequence number, and holds a header
// and then one record per message. Integers are little-endian.
//
//	file    0         8         16     20    24
//	        +---------+---------+------+-----+--------+--------+--
//	        | sidelog1| first   | seed | CRC | record | record | ...
//	        +---------+---------+------+-----+--------+--------+--
//
//	record  0        4        8          12         20        28
//	        +--------+--------+--------+-+----------+---------+------+
//	        | header | body   | body   |F| sequence | publish | body |
//	        | CRC    | CRC    | length | | number   | time, ms|      |
//	        +--------+--------+--------+-+----------+---------+------+
//
// Checksums are CRC-32C. A record's header CRC covers the rest of its header
// and starts from the file's random seed, so a payload cannot pass for a
// record. Because a header is checked apart from its body, the next record
// after damage can be found in linear time.
//
// F, the top bit of the length, marks the first record of a commit. A commit
// is written only once all before it is synced, so a header with F proves that
// a fault ahead of it is damage and not a torn write.
const (
	magic          = "sidelog1"
	fileHeaderSize = 24
	headerSize     = 28
	commitFlag     = 1 << 31
	fileSuffix     = ".seg"
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(seed uint32, b []byte) uint32 { return crc32.Update(seed, castagnoli, b) }

// fileName pads the number so that names sort in the order of the log.
func fileName(first uint64) string { return fmt.Sprintf("%020d%s", first, fileSuffix) }

func parseFileName(name string) (first uint64, ok bool) {
	first, err := strconv.ParseUint(strings.TrimSuffix(name, fileSuffix), 10, 64)
	return first, err == nil && name == fileName(first)
}

func fileHeader(first uint64, seed uint32) []byte {
	b := le.AppendUint32(le.AppendUint64([]byte(magic), first), seed)
	return le.AppendUint32(b, checksum(0, b))
}

func parseFileHeader(b []byte, first uint64) (seed uint32, ok bool) {
	if len(b) < fileHeaderSize {
		return 0, false
	}
	seed = le.Uint32(b[16:])
	return seed, string(b[:fileHeaderSize]) == string(fileHeader(first, seed))
}

// checkVersion refuses a file whose header is intact but of another format.
func checkVersion(path string, b []byte) error {
	const versionAt, sumAt = len(magic) - 1, fileHeaderSize - crc32.Size
	if len(b) < fileHeaderSize || le.Uint32(b[sumAt:]) != checksum(0, b[:sumAt]) || b[versionAt] <= magic[versionAt] {
		return nil
	}
	return fmt.Errorf("%s says format %c at byte %d, and this version reads format %c; run a newer Sidepost", path, b[versionAt], versionAt, magic[versionAt])
}

// A header describes one record.
type header struct {
	bodyCRC      uint32
	size         int64 // of the whole record
	startsCommit bool
	seq          uint64
	millis       int64
}

// describeBody fills in the part of record's header that depends on its body.
func describeBody(record []byte) {
	body := record[headerSize:]
	le.PutUint32(record[4:], checksum(0, body))
	le.PutUint32(record[8:], uint32(len(body)))
}

// stamp completes the header at the start of b, once its place in the log is known.
func stamp(b []byte, seed uint32, seq uint64, millis int64, startsCommit bool) header {
	if startsCommit {
		le.PutUint32(b[8:], le.Uint32(b[8:])|commitFlag)
	}
	le.PutUint64(b[12:], seq)
	le.PutUint64(b[20:], uint64(millis))
	le.PutUint32(b, checksum(seed, b[4:headerSize]))
	return decodeHeader(b)
}

// parseHeader reports whether b starts with an intact header.
func parseHeader(b []byte, seed uint32) (header, bool) {
	if len(b) < headerSize || le.Uint32(b) != checksum(seed, b[4:headerSize]) {
		return header{}, false
	}
	return decodeHeader(b), true
}

func decodeHeader(b []byte) header {
	length := le.Uint32(b[8:])
	return header{
		bodyCRC:      le.Uint32(b[4:]),
		size:         headerSize + int64(length&^commitFlag),
		startsCommit: length&commitFlag != 0,
		seq:          le.Uint64(b[12:]),
		millis:       int64(le.Uint64(b[20:])),
	}
}

// body returns the body of the record that starts b, and whether it is intact.
func (h header) body(b []byte) ([]byte, bool) {
	if int64(len(b)) < h.size {
		return nil, false
	}
	body := b[headerSize:h.size:h.size]
	return body, checksum(0, body) == h.bodyCRC
}
