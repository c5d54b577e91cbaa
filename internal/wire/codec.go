package wire

import (
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	"github.com/sidepost/sidepost/internal/recycle"
)

// Raw is a protobuf message in its encoded form. A received Raw owns its
// memory; a sent one must not change afterwards.
type Raw []byte

// Recycled is like Raw, but its memory is reused. Sending gives that memory up,
// and a receiver gives it back with [recycle.Put] or through a [recycle.Shared].
type Recycled []byte

// Codec is gRPC's protobuf codec, except that a *Raw or *Recycled passes through as it is.
type Codec struct{}

var generated = encoding.GetCodecV2(grpcproto.Name)

// Name implements [encoding.CodecV2].
func (Codec) Name() string { return grpcproto.Name }

// Marshal implements [encoding.CodecV2].
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case *Raw:
		return mem.BufferSlice{mem.SliceBuffer(*v)}, nil
	case *Recycled:
		return mem.BufferSlice{mem.NewBuffer(new([]byte(*v)), recycle.Pool{})}, nil
	default:
		return generated.Marshal(v)
	}
}

// Unmarshal implements [encoding.CodecV2].
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch v := v.(type) {
	case *Raw:
		*v = data.Materialize()
	case *Recycled:
		*v = recycle.Get(data.Len())
		data.CopyTo(*v)
	default:
		return generated.Unmarshal(data, v)
	}
	return nil
}
