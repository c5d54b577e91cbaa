package sidecar

import (
	"io"
	"net/http"

	"github.com/sidepost/sidepost/sidecar/metrics"
)

// healthHandler serves what is safe to expose. No probe depends on a
// destination: the application may be waiting for them before it starts.
func (s *Sidecar) healthHandler() http.Handler {
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	mux := http.NewServeMux()
	mux.HandleFunc("GET /startup", ok) // nothing is served until start-up is complete
	mux.HandleFunc("GET /liveness", ok)
	mux.HandleFunc("GET /readiness", func(w http.ResponseWriter, r *http.Request) {
		if s.supervisor.draining.Err() != nil {
			http.Error(w, "draining", http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	mux.HandleFunc("GET /drained", func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-s.supervisor.drained:
			ok(w, r)
		case <-r.Context().Done():
		}
	})
	mux.Handle("GET /metrics", metrics.Handler(s.report))
	if s.issuer != nil {
		mux.Handle("/", s.issuer)
	}
	return mux
}
