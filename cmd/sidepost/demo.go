package main

import (
	"context"
	"os"
	"os/signal"

	"github.com/sidepost/sidepost/cmd/sidepost/demo"
)

type demoCommand struct {
	Serve bool `help:"Keep running with sample traffic, to try the console, until Ctrl-C."`
}

func (demoCommand) Help() string {
	return `It works on loopback, in a temporary folder that it removes, and ignores SIDEPOST_ variables. It exits 1 if an order does not arrive.

Example:

	sidepost demo
	sidepost demo --serve`
}

func (c demoCommand) Run(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, stopSignals...) // so that the folder is removed
	defer stop()
	if c.Serve {
		return demo.Serve(ctx, os.Stdout, os.Stderr)
	}
	return demo.Run(ctx, os.Stdout, os.Stderr)
}
