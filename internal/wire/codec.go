package wire

import (
	"bytes"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// Raw is a protobuf message in its encoded form.
type Raw []byte

// Codec is gRPC's protobuf codec, except that a *Raw passes through as it is.
// A received Raw owns its memory; a sent one must not change afterwards.
type Codec struct{}

var generated = encoding.GetCodecV2(grpcproto.Name)

// Name implements [encoding.CodecV2].
func (Codec) Name() string { return grpcproto.Name }

// Marshal implements [encoding.CodecV2].
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	if raw, ok := v.(*Raw); ok {
		return mem.BufferSlice{mem.SliceBuffer(*raw)}, nil
	}
	return generated.Marshal(v)
}

// Unmarshal implements [encoding.CodecV2].
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	raw, ok := v.(*Raw)
	if !ok {
		return generated.Unmarshal(data, v)
	}
	frames := make([][]byte, len(data))
	for i, frame := range data {
		frames[i] = frame.ReadOnlyData()
	}
	*raw = bytes.Join(frames, nil) // unlike Materialize, it does not zero the memory first
	return nil
}
