package api

import (
	"context"
	"regexp"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/rules/capability"
)

// featureOf returns the feature of the source that a method needs.
func featureOf(method string) capability.Feature {
	switch method {
	case "CreateSnapshot", "GetSnapshot", "ListSnapshots", "ListTopicSnapshots", "UpdateSnapshot", "DeleteSnapshot":
		return capability.Snapshots
	case "GetIamPolicy", "SetIamPolicy", "TestIamPermissions":
		return capability.Policies
	default:
		return capability.API
	}
}

// require refuses a call unless the source has the feature.
func require(source capability.Source, feature capability.Feature, call string) error {
	if reason := source.WhyNot(feature); reason != "" {
		return status.Errorf(codes.Unimplemented, "%s needs another source: %s", call, reason)
	}
	return nil
}

// refusing registers services whose methods are refused where the source lacks their feature.
type refusing struct {
	grpc.ServiceRegistrar
	source capability.Source
}

// RegisterService implements [grpc.ServiceRegistrar].
func (r refusing) RegisterService(desc *grpc.ServiceDesc, service any) {
	limited := *desc
	limited.Methods, limited.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, m := range limited.Methods {
		if err := require(r.source, featureOf(m.MethodName), m.MethodName); err != nil {
			limited.Methods[i].Handler = func(any, context.Context, func(any) error, grpc.UnaryServerInterceptor) (any, error) { return nil, err }
		}
	}
	for i, s := range limited.Streams {
		if err := require(r.source, featureOf(s.StreamName), s.StreamName); err != nil {
			limited.Streams[i].Handler = func(any, grpc.ServerStream) error { return err }
		}
	}
	r.ServiceRegistrar.RegisterService(&limited, service)
}

// perMessage matches the methods that are called too often to look for other replicas' changes first.
var perMessage = regexp.MustCompile(`^(Publish|Pull|Acknowledge|ModifyAckDeadline)$`)

// refreshing registers services whose other methods see every change that any replica has confirmed.
type refreshing struct {
	grpc.ServiceRegistrar
	publisher *Publisher
}

// RegisterService implements [grpc.ServiceRegistrar].
func (r refreshing) RegisterService(desc *grpc.ServiceDesc, service any) {
	fresh := *desc
	fresh.Methods = slices.Clone(desc.Methods)
	for i, m := range fresh.Methods {
		if perMessage.MatchString(m.MethodName) {
			continue
		}
		fresh.Methods[i].Handler = func(service any, ctx context.Context, decode func(any) error, interceptor grpc.UnaryServerInterceptor) (any, error) {
			if err := r.publisher.log.Refresh(ctx); err != nil {
				return nil, err
			}
			return m.Handler(service, ctx, decode, interceptor)
		}
	}
	r.ServiceRegistrar.RegisterService(&fresh, service)
}
