package api

import (
	"context"
	"log/slog"
	"regexp"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
)

// readOnly matches the methods that change no resource, so that one that is added is logged until it is listed.
var readOnly = regexp.MustCompile(`^(Get|List|Validate|Test)|` + perMessage.String())

// auditing registers services that log each change, and who made it.
type auditing struct {
	grpc.ServiceRegistrar
	log *slog.Logger
}

// RegisterService implements [grpc.ServiceRegistrar].
func (a auditing) RegisterService(desc *grpc.ServiceDesc, service any) {
	audited := *desc
	audited.Methods = slices.Clone(desc.Methods)
	for i, m := range audited.Methods {
		if !readOnly.MatchString(m.MethodName) {
			audited.Methods[i].Handler = a.audit(m)
		}
	}
	a.ServiceRegistrar.RegisterService(&audited, service)
}

func (a auditing) audit(m grpc.MethodDesc) grpc.MethodHandler {
	return func(service any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		return m.Handler(service, ctx, decode, func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			response, err := handle(ctx, request)
			if err != nil {
				return nil, err
			}
			name := resourceOf(response.(proto.Message).ProtoReflect()) // which has a generated name too
			if name == "" {
				name = resourceOf(request.(proto.Message).ProtoReflect())
			}
			log := a.log.With("action", m.MethodName, "resource", name, "by", credentialOf(ctx).caller)
			if update, ok := request.(interface{ GetUpdateMask() *fieldmaskpb.FieldMask }); ok {
				log = log.With("fields", update.GetUpdateMask().GetPaths())
			}
			log.Info("audit")
			return response, nil
		})
	}
}

// resourceOf returns the name that a request or a resource gives in its first field.
func resourceOf(m protoreflect.Message) string {
	if first := m.Descriptor().Fields().ByNumber(1); first != nil && first.Kind() == protoreflect.StringKind {
		return m.Get(first).String()
	}
	return ""
}
