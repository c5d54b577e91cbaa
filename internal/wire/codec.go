package wire

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/sidepost/sidepost/internal/recycle"
)

// Raw is a protobuf message in its encoded form.
type Raw []byte

// Recycled is an encoded message whose receiver releases its memory.
type Recycled struct{ *recycle.Buffer }

// Codec is gRPC's protobuf codec, except that a *Raw passes through as it is,
// and so does a *Recycled that is received. A received Raw owns its memory; a
// sent one must not change afterwards.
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
	switch v := v.(type) {
	case *Raw:
		*v = data.Materialize()
	case *Recycled:
		v.Buffer = recycle.New(data.Len())
		data.CopyTo(v.Bytes())
	default:
		return generated.Unmarshal(data, v)
	}
	return nil
}
