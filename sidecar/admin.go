package sidecar

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/sidecar/console"
	"github.com/sidepost/sidepost/sidecar/report"
)

// adminHandler serves the console and the endpoints that package report lists.
func (s *Sidecar) adminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /", console.Handler())
	mux.Handle("GET /api/status", jsonHandler(func(*http.Request) (report.Process, error) { return s.report(), nil }))
	mux.Handle("GET /api/messages", jsonHandler(s.peek))
	mux.Handle("POST /api/publish", http.MaxBytesHandler(jsonHandler(s.publishText), message.MaxRequestBytes))
	mux.HandleFunc("POST /api/redrive", s.redrive)
	mux.HandleFunc("POST /api/drain", func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-s.supervisor.drain():
		case <-r.Context().Done():
		}
	})
	mux.HandleFunc("POST /quitquitquit", func(http.ResponseWriter, *http.Request) { s.askQuit() })
	mux.HandleFunc("GET /quitquitquit", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "use POST", http.StatusMethodNotAllowed) })
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	return mux
}

func jsonHandler[T any](answer func(*http.Request) (T, error)) http.Handler {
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
	if status.Code(err) == codes.NotFound {
		code = http.StatusNotFound
	}
	http.Error(w, status.Convert(err).Message(), code)
}

// named returns the subscription that a request names, and the one that holds
// its dead letters, if that is known.
func (s *Sidecar) named(r *http.Request) (name, dead string, err error) {
	settings, err := s.findSubscription(r.FormValue("subscription"))
	if err != nil {
		return "", "", err
	}
	name = settings.GetName()
	if from := r.FormValue("from"); from != "" {
		dead = resource.Name(resource.Subscription, resource.Project(name), from)
		return name, dead, resource.Check(resource.Subscription, dead)
	}
	if topic := settings.GetDeadLetterPolicy().GetDeadLetterTopic(); topic != "" {
		dead = config.DeadLetterSubscription(topic)
	}
	return name, dead, nil
}

// findSubscription looks for an ID in the process's project and then in the
// others, since the status shows IDs alone whichever project they share.
func (s *Sidecar) findSubscription(idOrName string) (*pubsubpb.Subscription, error) {
	var elsewhere []*pubsubpb.Subscription
	for _, sub := range s.backend.Subscriptions() {
		settings := sub.Subscription.Subscription
		if settings.GetName() == resource.Name(resource.Subscription, s.cfg.Project, idOrName) {
			return settings, nil
		}
		if resource.ID(settings.GetName()) == idOrName {
			elsewhere = append(elsewhere, settings)
		}
	}
	switch len(elsewhere) {
	case 0:
		return nil, status.Errorf(codes.NotFound, "there is no subscription %.300q; \"sidepost status\" lists them", idOrName)
	case 1:
		return elsewhere[0], nil
	default:
		return nil, fmt.Errorf("several projects have a subscription %q; give its full name", idOrName)
	}
}
