package auth

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/netguard"
)

// Access decides who may use a listener. It goes by where that listens, never
// by where a call comes from, since a service mesh forwards from loopback.
type Access struct {
	Callers *Callers
	// Loopback says that the listener is on a loopback address.
	Loopback bool
	// LocalPages admits the web pages of every loopback origin.
	LocalPages bool
}

// The reasons for refusing a call.
var (
	ErrNoToken     = status.Error(codes.Unauthenticated, `this address needs SIDEPOST_API_TOKEN or a token of SIDEPOST_API_TOKEN_FILE, sent as "Authorization: Bearer TOKEN"`)
	ErrForeignHost = errors.New("a loopback address answers only to localhost, 127.0.0.1 or [::1]; to use another name, listen beyond loopback")
	ErrCrossOrigin = errors.New("web pages from another origin may not call this address")
)

// Authorize returns the name of whoever sent an Authorization header, if they may
// call the method, or else a gRPC status. A browser can give the token as the
// password of Basic authentication.
func (a Access) Authorize(authorization, method string) (name string, err error) {
	if a.Callers == nil {
		return "anonymous", nil
	}
	scheme, given, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		_, given, _ = (&http.Request{Header: http.Header{"Authorization": {authorization}}}).BasicAuth()
	}
	caller, found := a.Callers.find(given)
	switch {
	case !found:
		return "", ErrNoToken
	case !caller.Role.Allows(method):
		return caller.Name, status.Errorf(codes.PermissionDenied, "token %q has the role %s, which does not allow %.100s", caller.Name, caller.Role, method)
	}
	return caller.Name, nil
}

// CheckOrigin refuses a request that a foreign web page may have made.
func (a Access) CheckOrigin(r *http.Request) error {
	// A page can point its own host name at 127.0.0.1, and so become same-origin.
	if a.Loopback && !netguard.IsLoopbackHost((&url.URL{Host: r.Host}).Hostname()) {
		return ErrForeignHost
	}
	if a.AdmitsLocalPage(r) {
		return nil
	}
	if err := sameOrigin.Check(r); err != nil {
		return ErrCrossOrigin
	}
	// That check lets every GET through; we allow only following a link.
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" && r.Header.Get("Sec-Fetch-Dest") != "document" {
		return ErrCrossOrigin
	}
	return nil
}

// AdmitsLocalPage reports whether a request comes from a page that LocalPages admits.
func (a Access) AdmitsLocalPage(r *http.Request) bool {
	origin, err := url.Parse(r.Header.Get("Origin"))
	return a.LocalPages && err == nil && origin.Host != "" && netguard.IsLoopbackHost(origin.Hostname())
}

var sameOrigin = http.NewCrossOriginProtection()

type callerKey struct{}

// CallerOf returns the name of whoever made a request that has passed Guard.
func CallerOf(r *http.Request) string {
	name, _ := r.Context().Value(callerKey{}).(string)
	return name
}

// Guard passes to next only an admin's requests that no foreign page has made.
func (a Access) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, err := a.Authorize(r.Header.Get("Authorization"), "the console or the commands")
		switch err := cmp.Or(a.CheckOrigin(r), err); {
		case err == nil:
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, name)))
		// Only after a 401 does a browser ask for another token.
		case errors.Is(err, ErrNoToken), status.Code(err) == codes.PermissionDenied && r.Header.Get("Sec-Fetch-Dest") == "document":
			if r.Header.Get("Sec-Fetch-Dest") != "empty" { // a prompt would stall a page's poll, and come back every second
				w.Header().Set("WWW-Authenticate", `Basic realm="Sidepost: any user name, and an admin's token as password"`)
			}
			http.Error(w, status.Convert(err).Message(), http.StatusUnauthorized)
		default:
			http.Error(w, status.Convert(err).Message(), http.StatusForbidden)
		}
	})
}
