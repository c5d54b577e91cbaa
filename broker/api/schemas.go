package api

import (
	"cmp"
	"context"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/rules/schema"
)

// schemas is the SchemaService.
type schemas struct {
	pubsubpb.UnimplementedSchemaServiceServer
	Options
}

// definition returns a checked copy of what a request defines, under the given name.
func definition(name string, s *pubsubpb.Schema) (*pubsubpb.Schema, error) {
	checked := &pubsubpb.Schema{Name: name, Type: s.GetType(), Definition: s.GetDefinition(), Configuration: s.GetConfiguration()}
	return checked, asInvalid(rules.CheckSchema(checked))
}

// revision finds the revision that name@id gives, or the newest of a plain name.
func (s *schemas) revision(name string) (schema.Kept, error) {
	name, id, _ := strings.Cut(name, "@")
	if err := checkName(resource.Schema, name); err != nil {
		return schema.Kept{}, err
	}
	return s.Schemas.SchemaRevision(name, id)
}

// viewed leaves out the definition unless the view asks for it.
func viewed(s *pubsubpb.Schema, view pubsubpb.SchemaView) *pubsubpb.Schema {
	if view != pubsubpb.SchemaView_FULL {
		s = proto.CloneOf(s)
		s.Definition, s.Configuration = "", nil
	}
	return s
}

func (s *schemas) CreateSchema(_ context.Context, req *pubsubpb.CreateSchemaRequest) (*pubsubpb.Schema, error) {
	if err := checkProject(req.GetParent()); err != nil {
		return nil, err
	}
	created, err := definition(req.GetParent()+"/schemas/"+req.GetSchemaId(), req.GetSchema())
	if err != nil {
		return nil, err
	}
	return s.Schemas.CreateSchema(created)
}

func (s *schemas) GetSchema(_ context.Context, req *pubsubpb.GetSchemaRequest) (*pubsubpb.Schema, error) {
	revision, err := s.revision(req.GetName())
	if err != nil {
		return nil, err
	}
	return viewed(revision.Schema, cmp.Or(req.GetView(), pubsubpb.SchemaView_FULL)), nil
}

func (s *schemas) ListSchemas(_ context.Context, req *pubsubpb.ListSchemasRequest) (*pubsubpb.ListSchemasResponse, error) {
	if err := checkProject(req.GetParent()); err != nil {
		return nil, err
	}
	found, next, err := page(req, req.GetParent()+"/", s.Schemas.Schemas(), (*pubsubpb.Schema).GetName)
	for i := range found {
		found[i] = viewed(found[i], req.GetView())
	}
	return &pubsubpb.ListSchemasResponse{Schemas: found, NextPageToken: next}, err
}

func (s *schemas) ListSchemaRevisions(_ context.Context, req *pubsubpb.ListSchemaRevisionsRequest) (*pubsubpb.ListSchemaRevisionsResponse, error) {
	if err := checkName(resource.Schema, req.GetName()); err != nil {
		return nil, err
	}
	history, err := s.Schemas.Schema(req.GetName())
	if err != nil {
		return nil, err
	}
	// They are newest first, so what they are sorted by is their position.
	position := func(k schema.Kept) string { return string(rune('a' + history.Index(k.GetRevisionId()))) }
	found, next, err := page(req, "", history, position)
	response := &pubsubpb.ListSchemaRevisionsResponse{NextPageToken: next}
	for _, revision := range found {
		response.Schemas = append(response.Schemas, viewed(revision.Schema, req.GetView()))
	}
	return response, err
}

func (s *schemas) CommitSchema(_ context.Context, req *pubsubpb.CommitSchemaRequest) (*pubsubpb.Schema, error) {
	committed, err := definition(req.GetName(), req.GetSchema())
	if err != nil {
		return nil, err
	}
	return s.Schemas.CommitSchema(committed)
}

func (s *schemas) RollbackSchema(_ context.Context, req *pubsubpb.RollbackSchemaRequest) (*pubsubpb.Schema, error) {
	if req.GetRevisionId() == "" {
		return nil, invalid("revision_id is required")
	}
	revision, err := s.revision(req.GetName() + "@" + req.GetRevisionId())
	if err != nil {
		return nil, err
	}
	return s.Schemas.CommitSchema(revision.Schema)
}

func (s *schemas) DeleteSchemaRevision(_ context.Context, req *pubsubpb.DeleteSchemaRevisionRequest) (*pubsubpb.Schema, error) {
	name, id, _ := strings.Cut(req.GetName(), "@")
	if err := checkName(resource.Schema, name); err != nil {
		return nil, err
	}
	if id == "" {
		return nil, invalid("name must end in @ and the ID of the revision to delete")
	}
	return s.Schemas.DeleteSchemaRevision(name, id)
}

func (s *schemas) DeleteSchema(_ context.Context, req *pubsubpb.DeleteSchemaRequest) (*emptypb.Empty, error) {
	if err := checkName(resource.Schema, req.GetName()); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, s.Schemas.DeleteSchema(req.GetName())
}

func (s *schemas) ValidateSchema(_ context.Context, req *pubsubpb.ValidateSchemaRequest) (*pubsubpb.ValidateSchemaResponse, error) {
	_, err := unnamed(req.GetParent(), req.GetSchema())
	return &pubsubpb.ValidateSchemaResponse{}, err
}

// unnamed checks a schema that is given only to be tried.
func unnamed(project string, s *pubsubpb.Schema) (schema.Kept, error) {
	if err := checkProject(project); err != nil {
		return schema.Kept{}, err
	}
	checked, err := definition(project+"/schemas/unnamed", s)
	return schema.Keep(checked), err
}

func (s *schemas) ValidateMessage(_ context.Context, req *pubsubpb.ValidateMessageRequest) (*pubsubpb.ValidateMessageResponse, error) {
	if e := req.GetEncoding(); e != pubsubpb.Encoding_JSON && e != pubsubpb.Encoding_BINARY {
		return nil, invalid("encoding must be JSON or BINARY")
	}
	var kept schema.Kept
	var err error
	if req.GetSchema() != nil {
		kept, err = unnamed(req.GetParent(), req.GetSchema())
	} else {
		kept, err = s.revision(req.GetName())
	}
	if err != nil {
		return nil, err
	}
	revision, err := kept.Compiled()
	if err == nil {
		err = revision.Check(req.GetMessage(), req.GetEncoding())
	}
	return &pubsubpb.ValidateMessageResponse{}, asInvalid(err)
}
