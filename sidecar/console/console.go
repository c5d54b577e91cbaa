// Package console is the web page on the admin address. It is static, and
// gets all it shows from the endpoints that package report describes.
package console

import (
	"embed"
	"net/http"
	"path"
)

//go:embed static
var files embed.FS

// Trusted Types make the browser refuse any string as markup, so message text stays text.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Handler serves the console at the root of an address.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		http.ServeFileFS(w, r, files, path.Join("static", r.URL.Path))
	})
}
