package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"sync"
)

// emulate adds to the REST API what only Google's emulator has.
func (s *Sidecar) emulate(api http.Handler) http.Handler {
	access := s.api.access
	extras := map[string]http.Handler{
		"/reset": access.Guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := s.reset(r.Context()); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			_, _ = io.WriteString(w, "Resetting...\n") // the client may have gone
		})),
		"/shutdown": access.Guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "Shutting down...\n") // the client may have gone
			s.askQuit()
		})),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", "Origin")
		if access.AdmitsLocalPage(r) {
			w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
			w.Header().Set("Access-Control-Allow-Credentials", "true")
			if r.Method == http.MethodOptions {
				w.Header().Set("Access-Control-Allow-Methods", "DELETE,GET,HEAD,PATCH,POST,PUT")
				w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
				return
			}
		}
		if extra := extras[r.URL.Path]; extra != nil && r.Method == http.MethodPost {
			extra.ServeHTTP(w, r)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}

// reset deletes every resource, and makes the declared ones again.
func (s *Sidecar) reset(ctx context.Context) (err error) {
	s.supervisor.changing.Lock()
	defer s.supervisor.changing.Unlock()
	defer s.supervisor.reconcile()
	b := s.backend.API()
	for _, snapshot := range b.Snapshots.Snapshots() {
		err = errors.Join(err, b.Snapshots.DeleteSnapshot(snapshot.GetName()))
	}
	for _, sub := range b.Subscriptions.Subscriptions() {
		err = errors.Join(err, b.Subscriptions.DeleteSubscription(sub.Settings().GetName()))
	}
	for _, topic := range b.Topics.Topics() {
		err = errors.Join(err, b.Topics.DeleteTopic(topic.GetName()))
	}
	for _, schema := range b.Schemas.Schemas() {
		err = errors.Join(err, b.Schemas.DeleteSchema(schema.GetName()))
	}
	s.log.Info("audit", "action", "reset")
	return errors.Join(err, s.backend.Declare(ctx, s.backend.Settings()))
}

// makeTablesFolder lets an emulator's user save a table's columns at once.
func (s *Sidecar) makeTablesFolder() error {
	if !s.cfg.Emulator || s.cfg.BigQueryDir == "" {
		return nil
	}
	if err := os.MkdirAll(s.cfg.BigQueryDir, 0o777); err != nil {
		return fmt.Errorf("make the folder for tables: %w", err)
	}
	return nil
}

// ExportFolders returns those that stand for BigQuery and for Cloud Storage. Each is empty if there is none.
func (s *Sidecar) ExportFolders() (tables, buckets string) {
	return s.cfg.BigQueryDir, s.cfg.CloudStorageDir
}

// unappliedFields logs once each field that an emulator stores and does not apply.
// The settings can name some before there is a log.
type unappliedFields struct {
	mu     sync.Mutex
	log    *slog.Logger
	logged map[string]bool
}

func (u *unappliedFields) note(field string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.logged == nil {
		u.logged = map[string]bool{}
	}
	if _, known := u.logged[field]; !known {
		u.logged[field] = false
		u.flush()
	}
}

func (u *unappliedFields) logTo(log *slog.Logger) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.log = log
	u.flush()
}

func (u *unappliedFields) flush() {
	for field, logged := range u.logged {
		if !logged && u.log != nil {
			u.log.Info("only Google can apply "+field+"; it is stored and returned, and has no effect here", "field", field)
			u.logged[field] = true
		}
	}
}
