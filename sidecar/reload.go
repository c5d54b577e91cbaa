package sidecar

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/config"
)

// Reload reads the settings' files again, applies their topics, subscriptions and
// delivery settings, and logs what has changed. Bad settings change nothing.
func (s *Sidecar) Reload(ctx context.Context) error {
	_, err := s.reload(ctx, "the process")
	return err
}

func (s *Sidecar) reload(ctx context.Context, by string) ([]string, error) {
	changes, err := s.redeclare(ctx)
	if err != nil {
		s.log.Error("cannot reload the settings", "by", by, "error", err)
		s.failedReload.Store(&err)
		return nil, err
	}
	s.failedReload.Store(nil)
	for _, change := range changes {
		s.log.Info("audit", "action", "reload", "by", by, "change", change)
	}
	s.log.Info("settings reloaded", "changes", len(changes))
	return changes, nil
}

func (s *Sidecar) redeclare(ctx context.Context) ([]string, error) {
	s.supervisor.changing.Lock()
	defer s.supervisor.changing.Unlock()
	cfg, err := s.load()
	if err == nil {
		err = checkDeclared(s.supervisor.destinations, cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was changed:\n%w", err)
	}
	before := s.inForce()
	defer s.supervisor.reconcile()
	if err := s.backend.Declare(ctx, cfg); err != nil {
		return nil, errors.New(status.Convert(err).Message())
	}
	return config.Changes(before, cfg), nil
}

// inForce returns the declared settings, with what the API has since made of their subscriptions.
func (s *Sidecar) inForce() *config.Config {
	declared := s.backend.Settings()
	now := *declared
	now.Subscriptions = nil
	for _, sub := range declared.Subscriptions {
		if held, err := s.backend.Subscription(sub.GetName()); err == nil {
			now.Subscriptions = append(now.Subscriptions, held.Subscription)
		}
	}
	return &now
}
