package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"google.golang.org/grpc/experimental"

	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/sidecar"
)

var stopSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

// gRPC's own pool clears every buffer, and takes a replacement only in init.
func init() { experimental.SetDefaultBufferPool(recycle.Pool{}) }

type runCommand struct{}

func (runCommand) Help() string {
	return `With no settings it serves the embedded broker to any Pub/Sub client. SIGTERM or SIGINT finishes the deliveries under way and exits 0; a second signal exits at once. SIGHUP applies the settings file again.

Example:

	SIDEPOST_PUSH_ENDPOINT=http://localhost:8080/events sidepost`
}

func (runCommand) Run(ctx context.Context) error {
	return runUntilSignal(ctx, sidecar.Options{Environ: os.Environ()}, func(*sidecar.Sidecar) {})
}

// runUntilSignal runs a sidecar that owns the process, and calls started once it serves.
func runUntilSignal(ctx context.Context, opts sidecar.Options, started func(*sidecar.Sidecar)) error {
	opts.OwnsProcess = true
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, stopSignals...)
	stop, result := make(chan struct{}), make(chan error, 1)
	go func() { result <- serve(ctx, opts, started, stop) }()

	select {
	case err := <-result:
		return err
	case <-signals:
		close(stop)
	}
	select {
	case err := <-result:
		return err
	case <-signals:
		return errors.New("a second signal cut the drain short; unfinished messages will be delivered again")
	}
}

// serve runs the sidecar until stop closes or it is asked to quit, then drains it.
func serve(ctx context.Context, opts sidecar.Options, started func(*sidecar.Sidecar), stop <-chan struct{}) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	running, err := sidecar.Start(ctx, opts)
	if err != nil {
		return err
	}
	started(running)
	for {
		select {
		case <-hangups:
			_ = running.Reload(ctx) // it logs the outcome
		case <-stop:
			return running.Stop()
		case <-running.Done():
			return running.Stop()
		}
	}
}
