package auth

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/sidepost/sidepost/internal/netguard"
)

// Access decides who may use a listener. It goes by where that listens, never
// by where a call comes from, since a service mesh forwards from loopback.
type Access struct {
	// Token, if set, must come with every call.
	Token string
	// Loopback says that the listener is on a loopback address.
	Loopback bool
}

// The reasons for refusing a call.
var (
	ErrNoToken     = errors.New(`this address needs the value of SIDEPOST_API_TOKEN, sent as "Authorization: Bearer TOKEN"`)
	ErrForeignHost = errors.New("a loopback address answers only to localhost, 127.0.0.1 or [::1]; to use another name, listen beyond loopback")
	ErrCrossOrigin = errors.New("web pages from another origin may not call this address")
)

// CheckToken checks the value of an Authorization header. A browser can give
// the token as the password of Basic authentication.
func (a Access) CheckToken(authorization string) error {
	if a.Token == "" {
		return nil
	}
	scheme, given, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		_, given, _ = (&http.Request{Header: http.Header{"Authorization": {authorization}}}).BasicAuth()
	}
	want, got := sha256.Sum256([]byte(a.Token)), sha256.Sum256([]byte(given))
	if subtle.ConstantTimeCompare(want[:], got[:]) == 0 {
		return ErrNoToken
	}
	return nil
}

// CheckOrigin refuses a request that a foreign web page may have made.
func (a Access) CheckOrigin(r *http.Request) error {
	// A page can point its own host name at 127.0.0.1, and so become same-origin.
	if a.Loopback && !netguard.IsLoopbackHost((&url.URL{Host: r.Host}).Hostname()) {
		return ErrForeignHost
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

var sameOrigin = http.NewCrossOriginProtection()

// Guard passes to next only the requests that pass both checks.
func (a Access) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch err := cmp.Or(a.CheckOrigin(r), a.CheckToken(r.Header.Get("Authorization"))); {
		case err == nil:
			next.ServeHTTP(w, r)
		case errors.Is(err, ErrNoToken):
			w.Header().Set("WWW-Authenticate", `Basic realm="Sidepost: any user name, and the API token as password"`)
			http.Error(w, err.Error(), http.StatusUnauthorized)
		default:
			http.Error(w, err.Error(), http.StatusForbidden)
		}
	})
}
