package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/sidepost/sidepost/internal/netguard"
	"github.com/sidepost/sidepost/sidecar"
)

// emulatorFolder is the one entry of a --data-dir. It keeps an ordinary Sidepost that
// is given the same folder from putting its data where a reset would delete it.
const emulatorFolder = "sidepost-emulator"

const usualPort = "8085"

type emulatorCommand struct {
	HostPort string `placeholder:"HOST:PORT" default:"127.0.0.1:8085" help:"Where to serve the API. Beyond loopback, anyone who can reach it may use it."`
	Project  string `placeholder:"ID" help:"The project of names that are not given in full. Clients may use any."`
	DataDir  string `placeholder:"FOLDER" type:"path" help:"Keep the state here, instead of deleting it at the exit."`
}

func (emulatorCommand) Help() string {
	return `It is the same broker, but it allows plain HTTP endpoints, writes exports to a local folder, and stores the fields that only Google can apply. It declares what PUBSUB_PROJECT1, PUBSUB_PROJECT2 and so on list. POST /reset deletes everything else, and POST /shutdown ends it.

Example:

	PUBSUB_PROJECT1='demo,jobs:audit:work+localhost|8080/events' sidepost emulator
	export PUBSUB_EMULATOR_HOST=127.0.0.1:8085`
}

func (c emulatorCommand) Run(ctx context.Context) error {
	_, port, err := net.SplitHostPort(c.HostPort)
	if err != nil {
		return fmt.Errorf("--host-port must be HOST:PORT, such as 127.0.0.1:8085, not %q", c.HostPort)
	}
	dir := c.DataDir
	if dir == "" {
		if dir, err = os.MkdirTemp("", "sidepost-"); err != nil {
			return err
		}
		defer os.RemoveAll(dir)
	} else if err := checkEmulatorOwns(dir); err != nil {
		return err
	}
	var defaults []string
	if port != usualPort { // it may be one of several
		defaults = []string{"SIDEPOST_HEALTH_ADDRESS=127.0.0.1:0", "SIDEPOST_ADMIN_ADDRESS=127.0.0.1:0"}
	}
	flags := []string{"SIDEPOST_API_ADDRESS=" + c.HostPort, "SIDEPOST_DATA_DIR=" + filepath.Join(dir, emulatorFolder), "SIDEPOST_PROJECT=" + c.Project}
	return runUntilSignal(ctx, sidecar.Options{Environ: slices.Concat(defaults, os.Environ(), flags), Emulator: true}, announceEmulator)
}

func checkEmulatorOwns(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("--data-dir: %w", err)
	}
	for _, entry := range entries {
		if name := entry.Name(); name != emulatorFolder && name != "lost+found" && name[0] != '.' {
			return fmt.Errorf("--data-dir %s holds %q, which the emulator did not create; give it a new or empty folder, since it can be reset", dir, name)
		}
	}
	return nil
}

// announceEmulator ends with the words that Testcontainers' modules wait for.
func announceEmulator(s *sidecar.Sidecar) {
	reachable := func(address string) string {
		host, port, _ := net.SplitHostPort(address) // it is a listener's
		return net.JoinHostPort(netguard.DialHost(host), port)
	}
	tables, buckets := s.ExportFolders()
	_, port, _ := net.SplitHostPort(s.APIAddress())
	fmt.Printf(`Clients: PUBSUB_EMULATOR_HOST=%s
Console: http://%s
Tables:  %s
Buckets: %s
Server started, listening on %s
`, reachable(s.APIAddress()), reachable(s.AdminAddress()), cmp.Or(tables, "SIDEPOST_BIGQUERY_EMULATOR_HOST"), cmp.Or(buckets, "STORAGE_EMULATOR_HOST"), port)
}
