package api

import (
	"context"
	"net/http"
	"path"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// Access guards the API.
type Access interface {
	// Authorize returns the name of whoever sent an Authorization header, or a status
	// if they may not call the method. The empty method needs only a valid token.
	Authorize(authorization, method string) (caller string, err error)
	// CheckOrigin refuses a REST request that a foreign web page may have made.
	CheckOrigin(*http.Request) error
}

// open admits everyone.
type open struct{}

func (open) Authorize(string, string) (string, error) { return "anonymous", nil }
func (open) CheckOrigin(*http.Request) error          { return nil }

// A credential is what a call was admitted on.
type credential struct{ authorization, method, caller string }

type credentialKey struct{}

func credentialOf(ctx context.Context) credential {
	c, _ := ctx.Value(credentialKey{}).(credential)
	return c
}

func (o *Options) authorize(ctx context.Context, authorization, method string) (context.Context, error) {
	caller, err := o.Access.Authorize(authorization, method)
	if status.Code(err) == codes.PermissionDenied {
		o.Log.Warn("call denied", "by", caller, "error", status.Convert(err).Message())
	}
	return context.WithValue(ctx, credentialKey{}, credential{authorization, method, caller}), err
}

// reauthorize ends a long call whose token has been withdrawn since it began.
func (o *Options) reauthorize(ctx context.Context) error {
	c := credentialOf(ctx)
	_, err := o.Access.Authorize(c.authorization, c.method)
	return err
}

func (o *Options) authorizeCall(ctx context.Context, info *tap.Info) (context.Context, error) {
	var authorization, method string
	if values := info.Header.Get("authorization"); len(values) > 0 {
		authorization = values[0]
	}
	if !strings.HasPrefix(info.FullMethodName, "/grpc.") { // health and reflection
		method = path.Base(info.FullMethodName)
	}
	return o.authorize(ctx, authorization, method)
}
