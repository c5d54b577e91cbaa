package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sidepost/sidepost/internal/backoff"
)

var probeBackoff = backoff.Policy{Min: 10 * time.Millisecond, Max: 50 * time.Millisecond}

type waitCommand struct {
	Timeout time.Duration `default:"5m" help:"How long to wait (${default})."`
}

func (waitCommand) Help() string {
	return `It asks /startup at SIDEPOST_HEALTH_ADDRESS until that passes, and exits 1 if the timeout comes first. Use it in a postStart hook, a health check or a script.

Example:

	sidepost & sidepost wait --timeout 30s && echo hello | sidepost publish events`
}

func (c waitCommand) Validate() error {
	if c.Timeout <= 0 {
		return errors.New("--timeout must be positive, such as 30s")
	}
	return nil
}

// Run loads all the settings, so that it fails at once on those that stop the start.
func (c waitCommand) Run(ctx context.Context) error {
	cfg, err := loadSettings()
	if err != nil {
		return err
	}
	health, err := newListener("SIDEPOST_HEALTH_ADDRESS", cfg.HealthAddress, nil)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	err = probeBackoff.Retry(ctx, backoff.Always, func() error {
		_, err := health.call(ctx, http.MethodGet, "/startup")
		return err
	})
	if err != nil {
		return fmt.Errorf("sidepost did not start within %v: %w", c.Timeout, err)
	}
	return nil
}

type drainCommand struct{}

func (drainCommand) Help() string {
	return `It returns once the deliveries under way have ended, or the sidecar's SIDEPOST_DRAIN_TIMEOUT has passed. The sidecar stays up and accepts publishes, but delivers nothing more until it is restarted.

Example:

	sidepost drain`
}

func (drainCommand) Run(ctx context.Context, admin *listener) error {
	_, err := admin.call(ctx, http.MethodPost, "/api/drain")
	return err
}

type shutdownCommand struct{}

func (shutdownCommand) Help() string {
	return `It waits for the drain, then tells the sidecar to exit 0. Use it to end the sidecar of a job.

Example:

	./my-job; sidepost shutdown`
}

// Run drains first, and does not wait for the exit, which would kill a hook that shares the sidecar's container.
func (shutdownCommand) Run(ctx context.Context, admin *listener) error {
	if err := (drainCommand{}).Run(ctx, admin); err != nil {
		return err
	}
	_, err := admin.call(ctx, http.MethodPost, "/quitquitquit")
	return err
}
