// Sidepost gives any application Google Pub/Sub's push and export subscriptions.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/alecthomas/kong"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/sidecar"
)

const description = `Sidepost gives any application Google Pub/Sub's push and export subscriptions. It is set with SIDEPOST_ variables; "sidepost check" prints them.

Example:

	SIDEPOST_PUSH_ENDPOINT=http://localhost:8080/events sidepost
	echo hello | sidepost publish events`

type commands struct {
	Run     runCommand     `cmd:"" default:"1" help:"Run the sidecar. This is the default."`
	Demo    demoCommand    `cmd:"" help:"Run the whole product on sample orders."`
	Publish publishCommand `cmd:"" help:"Publish each line of a file or of standard input."`
	Check   checkCommand   `cmd:"" help:"Validate the settings, and preview what messages would become."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	err := execute(os.Args[1:])
	if _, ok := errors.AsType[*kong.ParseError](err); ok {
		fmt.Fprintf(os.Stderr, "%v (see \"sidepost --help\")\n", err)
		os.Exit(exitUsage)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(exitFailure)
	}
}

func execute(args []string) error {
	parser := kong.Must(&commands{},
		kong.Name("sidepost"),
		kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(context.Background(), (*context.Context)(nil)),
	)
	command, err := parser.Parse(args)
	if err != nil {
		return err
	}
	return command.Run()
}

func loadSettings() (*config.Config, error) {
	return config.Load(os.Environ(), sidecar.CredentialsProject)
}
