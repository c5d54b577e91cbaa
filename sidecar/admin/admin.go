// Package admin serves the admin address: the console, and the one API that it and
// the commands share. Package report lists the endpoints.
package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/console"
	"github.com/sidepost/sidepost/sidecar/redrive"
	"github.com/sidepost/sidepost/sidecar/report"
)

// Options are the parts of the process that an operator acts on.
type Options struct {
	Backend    backend.Backend
	Deliveries Deliveries
	Report     func() report.Process
	// Reload applies the settings again on someone's behalf, and returns what has changed.
	Reload func(ctx context.Context, by string) ([]string, error)
	Quit   func()
	Log    *slog.Logger
}

// Deliveries runs the push and export subscriptions.
type Deliveries interface {
	// Reconcile returns once the deliveries follow the backend's subscriptions.
	Reconcile()
	// Running is how many messages of a subscription are being delivered.
	Running(subscription string) int
	// PrepareRedrive returns a job that lacks only its selector, and the context to
	// run it in. The caller calls done once the job has ended, or if it never starts.
	PrepareRedrive(subscription string, holder backend.Subscription) (ctx context.Context, job redrive.Job, done func(), err error)
	// Drain stops every delivery for good. The channel closes when all have finished.
	Drain() <-chan struct{}
}

type server struct {
	Options
	jobs      redrive.Jobs
	published publishes
}

// Handler serves requests that have passed [auth.Access.Guard].
func Handler(opts Options) http.Handler {
	s := &server{Options: opts}
	mux := http.NewServeMux()
	mux.Handle("GET /", console.Handler())
	mux.HandleFunc("GET /api/status", func(w http.ResponseWriter, _ *http.Request) { _ = startJSON(w).Encode(s.status()) })
	mux.Handle("POST /api/messages", s.streaming(s.list))
	mux.Handle("POST /api/dead/delete", s.streaming(s.deleteLetters))
	mux.Handle("POST /api/redrive", command(s, s.redrive))
	mux.Handle("POST /api/redrive/status", command(s, s.redriveStatus))
	mux.Handle("POST /api/redrive/cancel", command(s, s.cancelRedrive))
	mux.Handle("POST /api/pause", command(s, s.pause))
	mux.Handle("POST /api/resume", command(s, s.resume))
	mux.Handle("POST /api/purge", command(s, s.purge))
	mux.Handle("POST /api/replay", command(s, s.replay))
	mux.Handle("POST /api/publish", answering(s.publish))
	mux.Handle("POST /api/reload", answering(s.reload))
	mux.HandleFunc("POST /api/backup", s.backup)
	mux.HandleFunc("POST /api/drain", s.drain)
	mux.HandleFunc("POST /quitquitquit", func(_ http.ResponseWriter, r *http.Request) {
		s.audit(r, "shutdown")
		s.Quit()
	})
	mux.HandleFunc("GET /quitquitquit", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "use POST", http.StatusMethodNotAllowed) })
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	return http.MaxBytesHandler(mux, message.MaxRequestBytes)
}

// A call is a request about a subscription that exists.
type call struct {
	report.Request
	http  *http.Request
	sub   backend.Subscription
	until time.Time // Until, or else when the call came
}

// selectors returns them for the log.
func (c *call) selectors() string {
	text, _ := json.Marshal(report.Request{IDs: c.IDs, Filter: c.Filter, Reason: c.Reason, Kind: c.Kind, Since: c.Since, Until: c.Until, Limit: c.Limit})
	return fmt.Sprintf("%.1000s", text)
}

func (s *server) readCall(r *http.Request) (*call, error) {
	c := &call{http: r}
	err := json.NewDecoder(r.Body).Decode(&c.Request)
	if err == nil {
		err = s.Backend.Refresh(r.Context())
	}
	if err == nil {
		c.sub, err = s.find(c.Subscription)
	}
	c.until = cmp.Or(c.Until, time.Now())
	return c, err
}

// find looks for an ID in the process's project and then in the others, since the
// status shows IDs alone whichever project they share.
func (s *server) find(idOrName string) (backend.Subscription, error) {
	var elsewhere []backend.Subscription
	name := resource.Name(resource.Subscription, s.Backend.Settings().Project, idOrName)
	for _, sub := range s.Backend.Subscriptions() {
		if sub.GetName() == name {
			return sub, nil
		}
		if resource.ID(sub.GetName()) == idOrName {
			elsewhere = append(elsewhere, sub)
		}
	}
	switch len(elsewhere) {
	case 0:
		return backend.Subscription{}, status.Errorf(codes.NotFound, "there is no subscription %.300q; \"sidepost status\" lists them", idOrName)
	case 1:
		return elsewhere[0], nil
	default:
		return backend.Subscription{}, status.Errorf(codes.InvalidArgument, "several projects have a subscription %q; give its full name", idOrName)
	}
}

// require refuses what the source cannot do.
func (s *server) require(feature capability.Feature) error {
	if reason := s.Backend.Settings().Source.Kind.WhyNot(feature); reason != "" {
		return status.Error(codes.Unimplemented, reason)
	}
	return nil
}

// audit logs an action with who asked for it, as the Pub/Sub API does.
func (s *server) audit(r *http.Request, action string, details ...any) {
	s.Log.With("action", action, "by", auth.CallerOf(r)).Info("audit", details...)
}

func command[T any](s *server, answer func(*call) (T, error)) http.Handler {
	return answering(func(r *http.Request) (value T, err error) {
		c, err := s.readCall(r)
		if err != nil {
			return value, err
		}
		return answer(c)
	})
}

func answering[T any](answer func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, err := answer(r)
		if err != nil {
			refuse(w, err)
			return
		}
		_ = startJSON(w).Encode(value) // the caller has gone
	})
}

func startJSON(w http.ResponseWriter) *json.Encoder {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	return json.NewEncoder(w)
}

func refuse(w http.ResponseWriter, err error) {
	code := http.StatusBadRequest
	switch {
	case status.Code(err) == codes.NotFound:
		code = http.StatusNotFound
	case status.Code(err) == codes.Unimplemented:
		code = http.StatusNotImplemented
	case errors.Is(err, redrive.ErrBusy):
		code = http.StatusConflict
	}
	w.Header().Set(report.RefusalHeader, "1")
	http.Error(w, status.Convert(err).Message(), code)
}
