// Sidepost gives any application Google Pub/Sub's push and export subscriptions.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/alecthomas/kong"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/sidecar/backend"
)

const description = `Sidepost gives any application Google Pub/Sub's push and export subscriptions. It is set with SIDEPOST_ variables; "sidepost check" prints them.

Example:

	SIDEPOST_PUSH_ENDPOINT=http://localhost:8080/events sidepost
	echo hello | sidepost publish events`

type commands struct {
	Run      runCommand      `cmd:"" default:"1" help:"Run the sidecar. This is the default."`
	Demo     demoCommand     `cmd:"" help:"Run the whole product on sample orders."`
	Emulator emulatorCommand `cmd:"" help:"Stand in for Google's Pub/Sub emulator."`
	Publish  publishCommand  `cmd:"" help:"Publish each line of a file or of standard input."`
	Check    checkCommand    `cmd:"" help:"Validate the settings, and preview what messages would become."`
	Schema   schemaCommand   `cmd:"" help:"Print the table schema that fits a topic's schema, or sample messages."`
	Status   statusCommand   `cmd:"" help:"Show each subscription's state, backlog, rate and last error."`
	Pause    pauseCommand    `cmd:"" help:"Stop delivering a subscription, and let its messages wait."`
	Resume   resumeCommand   `cmd:"" help:"Deliver a paused subscription again."`
	Peek     peekCommand     `cmd:"" help:"Show a subscription's waiting messages without taking them."`
	Dead     deadCommand     `cmd:"" help:"List or delete a subscription's dead letters."`
	Redrive  redriveCommand  `cmd:"" help:"Deliver a subscription's dead letters to its destination again."`
	Purge    purgeCommand    `cmd:"" help:"Drop a subscription's waiting messages."`
	Replay   replayCommand   `cmd:"" help:"Deliver a subscription's retained messages again."`
	Reload   reloadCommand   `cmd:"" help:"Make the sidecar apply its settings file again."`
	Backup   backupCommand   `cmd:"" help:"Write an archive of the running broker."`
	Restore  restoreCommand  `cmd:"" help:"Fill an empty data folder from an archive."`
	Repair   repairCommand   `cmd:"" help:"Verify the data folder, and save what is readable of a damaged one."`
	Wait     waitCommand     `cmd:"" help:"Wait until the sidecar has started."`
	Drain    drainCommand    `cmd:"" help:"Make the sidecar stop pulling and finish what is running."`
	Shutdown shutdownCommand `cmd:"" help:"Drain the sidecar and make it exit."`
	Version  versionCommand  `cmd:"" help:"Print the version."`
}

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	err := execute(os.Args[1:])
	stderr := terminal.Writer{To: os.Stderr}
	if _, ok := errors.AsType[*kong.ParseError](err); ok {
		fmt.Fprintf(stderr, "%v (see \"sidepost --help\")\n", err)
		os.Exit(exitUsage)
	}
	if err != nil {
		fmt.Fprintln(stderr, err)
		os.Exit(exitFailure)
	}
}

func execute(args []string) error {
	parser := kong.Must(&commands{},
		kong.Name("sidepost"),
		kong.Description(description),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindToProvider(adminListener),
		kong.BindTo(context.Background(), (*context.Context)(nil)),
	)
	command, err := parser.Parse(args)
	if err != nil {
		return err
	}
	return command.Run()
}

func loadSettings() (*config.Config, error) {
	return config.Load(os.Environ(), backend.CredentialsProject)
}
