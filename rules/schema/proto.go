package schema

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sidepost/sidepost/internal/transcode"
)

const protoFile = "schema.proto"

// A protoCodec reads the messages of one Protocol Buffers schema.
type protoCodec struct {
	root      *layout
	usualJSON *transcode.Message
	json      protojson.UnmarshalOptions
}

func compileProto(definition string) (*protoCodec, error) {
	if err := checkNesting(definition); err != nil {
		return nil, err
	}
	faults := reporter.NewHandler(nil)
	tree, err := parser.Parse(protoFile, strings.NewReader(definition), faults)
	if err != nil {
		return nil, withPosition(err)
	}
	// Validation is what would be slow on long names, and it reports any fault of this first pass again.
	if unchecked, _ := parser.ResultFromAST(tree, false, reporter.NewHandler(nil)); unchecked != nil {
		if err := checkNames(unchecked.FileDescriptorProto()); err != nil {
			return nil, err
		}
	}
	parsed, err := parser.ResultFromAST(tree, true, faults)
	if err != nil {
		return nil, withPosition(err)
	}
	switch file := parsed.FileDescriptorProto(); {
	case len(file.Dependency) > 0:
		return nil, fmt.Errorf("a definition cannot import %q: nest the types it needs, or use compiled_proto_schema", file.Dependency[0])
	case len(file.MessageType) != 1:
		return nil, fmt.Errorf("a definition needs exactly one top-level message, not %d: nest any others in it", len(file.MessageType))
	}
	compiler := protocompile.Compiler{Resolver: protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		if path != protoFile {
			return protocompile.SearchResult{}, errors.ErrUnsupported
		}
		return protocompile.SearchResult{ParseResult: parsed}, nil
	})}
	files, err := compiler.Compile(context.Background(), protoFile)
	if err != nil {
		return nil, withPosition(err)
	}
	// The compiler's descriptors are slower than protodesc's, and keep the syntax tree.
	set := &descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(files[0])}}
	return newProtoCodec(set, files[0].Messages().Get(0).FullName())
}

func withPosition(err error) error {
	if e, ok := errors.AsType[reporter.ErrorWithPos](err); ok && e.GetPosition().Line > 0 {
		return fmt.Errorf("line %d, column %d: %w", e.GetPosition().Line, e.GetPosition().Col, e.Unwrap())
	}
	return err
}

func loadProto(compiled *pubsubpb.CompiledProtoSchema) (*protoCodec, error) {
	var set descriptorpb.FileDescriptorSet
	if err := proto.Unmarshal(compiled.CompiledBytes, &set); err != nil {
		return nil, fmt.Errorf("compiled_bytes is not a FileDescriptorSet: %w", plain(err))
	}
	for _, file := range set.GetFile() {
		if err := checkNames(file); err != nil {
			return nil, err
		}
	}
	codec, err := newProtoCodec(&set, protoreflect.FullName(strings.TrimPrefix(compiled.RootMessage, ".")))
	if err != nil {
		return nil, fmt.Errorf("%w; give the root's full name and the output of protoc --include_imports --descriptor_set_out", err)
	}
	return codec, nil
}

func newProtoCodec(set *descriptorpb.FileDescriptorSet, root protoreflect.FullName) (*protoCodec, error) {
	files, err := protodesc.NewFiles(set)
	if err != nil {
		return nil, plain(err)
	}
	found, _ := files.FindDescriptorByName(root) // nil if there is none
	descriptor, ok := found.(protoreflect.MessageDescriptor)
	if !ok {
		return nil, fmt.Errorf("there is no message %q", root)
	}
	return &protoCodec{
		root:      layouts{}.of(descriptor),
		usualJSON: transcode.New(descriptor),
		json:      protojson.UnmarshalOptions{Resolver: dynamicpb.NewTypes(files), RecursionLimit: maxProtoDepth},
	}, nil
}

func (c *protoCodec) appendBinary(dst, text []byte) ([]byte, error) {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if dst, ok := c.usualJSON.Append(dst, text); ok {
		return dst, nil
	}
	m := dynamicpb.NewMessage(c.root.descriptor)
	if err := c.json.Unmarshal(text, m); err != nil {
		return dst, plain(err)
	}
	// Required fields have just been checked.
	return proto.MarshalOptions{AllowPartial: true, Deterministic: true}.MarshalAppend(dst, m)
}

// plain drops the protobuf module's prefix, and shortens the value that it may quote.
func plain(err error) error {
	return fmt.Errorf("%.300s", strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:")))
}
