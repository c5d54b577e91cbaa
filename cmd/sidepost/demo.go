package main

import (
	"context"
	"os"
	"os/signal"

	"github.com/sidepost/sidepost/internal/demo"
)

type demoCommand struct{}

func (demoCommand) Help() string {
	return `It works on loopback, in a temporary folder that it removes, and ignores SIDEPOST_ variables. It exits 1 if an order does not arrive.

Example:

	sidepost demo`
}

func (demoCommand) Run(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, stopSignals...) // so that the folder is removed
	defer stop()
	return demo.Run(ctx, os.Stdout, os.Stderr)
}
