// Package schema compiles topic schemas, and checks messages against them.
package schema

import (
	"errors"
	"strings"
	"sync"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sidepost/sidepost/avro"
)

// What a schema's name and a revision's ID read once they are deleted.
const (
	DeletedName     = "_deleted-schema_"
	DeletedRevision = "_deleted-schema-revision_"
)

// A Revision is one compiled version of a schema, made by Compile. One of Avro
// and Proto is set. Goroutines may share it.
type Revision struct {
	Name  string // the schema's full name, without "@" and the ID
	ID    string
	Avro  *avro.Schema
	Proto protoreflect.MessageDescriptor

	proto *protoCodec
}

// Compile parses s. A syntax error gives its line and column, and a fault in
// an Avro type gives the path of its field.
func Compile(s *pubsubpb.Schema) (*Revision, error) {
	r := &Revision{Name: withoutRevision(s.GetName()), ID: s.GetRevisionId()}
	compiled := s.GetCompiledProtoSchema()
	var err error
	switch {
	case compiled != nil && (s.Definition != "" || s.Type != pubsubpb.Schema_PROTOCOL_BUFFER):
		err = errors.New("compiled_proto_schema needs the type PROTOCOL_BUFFER and no definition")
	case compiled != nil:
		r.proto, err = loadProto(compiled)
	case s.GetType() == pubsubpb.Schema_PROTOCOL_BUFFER:
		r.proto, err = compileProto(s.Definition)
	case s.GetType() == pubsubpb.Schema_AVRO:
		r.Avro, err = avro.Parse(s.Definition)
	default:
		err = errors.New("the type must be AVRO or PROTOCOL_BUFFER")
	}
	if err != nil {
		return nil, err
	}
	if r.proto != nil {
		r.Proto = r.proto.root.descriptor
	}
	return r, nil
}

func withoutRevision(name string) string {
	name, _, _ = strings.Cut(name, "@")
	return name
}

var errNoEncoding = errors.New("the encoding must be JSON or BINARY")

// scratches holds the buffers in which Check converts JSON.
var scratches = sync.Pool{New: func() any { return new([]byte) }}

// Check reports why data is not a value of r in the given encoding.
func (r *Revision) Check(data []byte, enc pubsubpb.Encoding) error {
	scratch := scratches.Get().(*[]byte)
	defer scratches.Put(scratch)
	_, err := r.Binary(scratch, data, enc)
	return err
}

// Binary checks data and returns it in binary form. That is data itself if it
// is binary already; otherwise it is built in *scratch, over what was there.
func (r *Revision) Binary(scratch *[]byte, data []byte, enc pubsubpb.Encoding) ([]byte, error) {
	var err error
	switch {
	case enc == pubsubpb.Encoding_BINARY && r.Avro != nil:
		err = r.Avro.Check(data)
	case enc == pubsubpb.Encoding_BINARY:
		err = r.proto.root.check(data, maxProtoDepth)
	case enc == pubsubpb.Encoding_JSON && r.Avro != nil:
		*scratch, err = r.Avro.AppendBinary((*scratch)[:0], data)
		data = *scratch
	case enc == pubsubpb.Encoding_JSON:
		*scratch, err = r.proto.appendBinary((*scratch)[:0], data)
		data = *scratch
	default:
		err = errNoEncoding
	}
	if err != nil {
		return nil, err
	}
	return data, nil
}

// JSON returns a binary value of r in the JSON encoding.
func (r *Revision) JSON(data []byte) ([]byte, error) {
	if r.Avro != nil {
		return r.Avro.AppendJSON(nil, data)
	}
	m := dynamicpb.NewMessage(r.Proto)
	if err := (proto.UnmarshalOptions{RecursionLimit: maxProtoDepth}).Unmarshal(data, m); err != nil {
		return nil, plain(err)
	}
	return protojson.MarshalOptions{UseProtoNames: true, Resolver: r.proto.json.Resolver}.Marshal(m)
}
