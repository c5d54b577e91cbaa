package avro

import "encoding/binary"

// AppendLong appends a long or an int in binary form.
func AppendLong(b []byte, v int64) []byte { return binary.AppendVarint(b, v) }

// AppendBytes appends bytes or a string in binary form.
func AppendBytes[T string | []byte](b []byte, v T) []byte {
	return append(AppendLong(b, int64(len(v))), v...)
}
