package api

import (
	"net/url"
	"regexp"
	"strings"
	"sync"

	"google.golang.org/genproto/googleapis/api/annotations"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sidepost/sidepost/internal/transcode"
)

// A router serves REST by calling the gRPC handlers, as the google.api.http
// annotations of their methods say.
type router struct {
	opts   Options
	routes []route
}

type route struct {
	method    string // as gRPC names it
	verb      string
	path      *regexp.Regexp // its one group is the value of pathField
	pathField string
	bodyField string // "*" for the whole request, or empty for no body

	input, output protoreflect.MessageType
	usualJSON     func() *transcode.Message // of input
	service       any
	handler       grpc.MethodHandler
}

// iamRules are Pub/Sub's paths for the IAM methods, whose own annotations are generic.
var iamRules = map[protoreflect.FullName]*annotations.HttpRule{
	"google.iam.v1.IAMPolicy.GetIamPolicy":       {Pattern: &annotations.HttpRule_Get{Get: "/v1/{resource=projects/*/*/*}:getIamPolicy"}},
	"google.iam.v1.IAMPolicy.SetIamPolicy":       {Pattern: &annotations.HttpRule_Post{Post: "/v1/{resource=projects/*/*/*}:setIamPolicy"}, Body: "*"},
	"google.iam.v1.IAMPolicy.TestIamPermissions": {Pattern: &annotations.HttpRule_Post{Post: "/v1/{resource=projects/*/*/*}:testIamPermissions"}, Body: "*"},
}

// RegisterService implements [grpc.ServiceRegistrar].
func (rt *router) RegisterService(desc *grpc.ServiceDesc, service any) {
	for _, m := range desc.Methods {
		method := linked(protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(desc.ServiceName + "." + m.MethodName))).(protoreflect.MethodDescriptor)
		rule := iamRules[method.FullName()]
		if rule == nil {
			rule = proto.GetExtension(method.Options(), annotations.E_Http).(*annotations.HttpRule)
		}
		pattern := rule.ProtoReflect().WhichOneof(rule.ProtoReflect().Descriptor().Oneofs().ByName("pattern"))
		if pattern == nil {
			continue
		}
		// Each of Pub/Sub's templates has one variable: before{field=segments}after.
		before, rest, _ := strings.Cut(rule.ProtoReflect().Get(pattern).String(), "{")
		field, rest, _ := strings.Cut(rest, "=")
		segments, after, _ := strings.Cut(rest, "}")
		// A project's ID may hold a colon, but in the last segment one starts the method.
		segments = strings.ReplaceAll(strings.ReplaceAll(segments, "*/", "[^/]+/"), "*", "[^/:]+")
		if strings.HasPrefix(after, "/") {
			segments = strings.ReplaceAll(segments, ":", "")
		}
		rt.routes = append(rt.routes, route{
			method:    m.MethodName,
			verb:      strings.ToUpper(string(pattern.Name())),
			path:      regexp.MustCompile("^" + before + "(" + segments + ")" + after + "$"),
			pathField: field,
			bodyField: rule.GetBody(),
			input:     linked(protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())),
			output:    linked(protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName())),
			usualJSON: sync.OnceValue(func() *transcode.Message { return transcode.New(method.Input()) }),
			service:   service,
			handler:   m.Handler,
		})
	}
}

// linked is for looking up generated code, which is always there.
func linked[T any](found T, err error) T {
	if err != nil {
		panic(err)
	}
	return found
}

// match returns a request's route, and the resource name in its path.
func (rt *router) match(verb, path string) (*route, string, error) {
	for i := range rt.routes {
		route := &rt.routes[i]
		if route.verb != verb {
			continue
		}
		if found := route.path.FindStringSubmatch(path); found != nil {
			return route, found[1], nil
		}
	}
	return &route{}, "", status.Errorf(codes.NotFound, "the Pub/Sub API has no %.20s %.300s; its paths begin /v1/projects/PROJECT/", verb, (&url.URL{Path: path}).EscapedPath())
}
