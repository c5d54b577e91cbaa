package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/sidepost/sidepost/rules/resource"
)

const subscription = "projects/bench/subscriptions/orders"

var errNeedsJetStream = errors.New("-programs must match both sidepost and jetstream")

// program is Sidepost or one of its peers.
type program struct {
	name, path string
	build      string // a shell command that builds it as $0, unless the path is given
	// tuned says that it is a peer with more streams and connections, which only -limits rewards.
	tuned bool
	// configure adds what makes the command do a job.
	configure func(cmd *exec.Cmd, j job) error
}

func (p program) String() string {
	if p.tuned {
		return p.name + ", tuned"
	}
	return p.name
}

func (p program) isPeer() bool { return p.name != "sidepost" }

// command returns a command that inherits nothing, so that no credential, proxy
// or tuning reaches it. Call done once it has exited.
func (p program) command(ctx context.Context, dir string) (cmd *exec.Cmd, done func()) {
	// Google's clients look for a metadata server; this keeps them on loopback.
	metadata := httptest.NewServer(http.NotFoundHandler())
	cmd = exec.CommandContext(ctx, p.path)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "GCE_METADATA_HOST=" + metadata.Listener.Addr().String()}
	return cmd, metadata.Close
}

// preparePrograms returns the chosen programs that the benchmarks need, having built
// into dir those whose path is not given.
func preparePrograms(ctx context.Context, o *options, benchmarks []benchmark, dir string) ([]program, error) {
	all := []program{
		{name: "sidepost", path: o.sidepost, build: `scripts/build.sh "$0"`, configure: configureSidepost},
		{name: "forwarder", build: `go build -o "$0" ./bench/forwarder`, configure: configureForwarder},
		{name: "bento", path: o.bento, configure: configureBento},
		{name: "jetstream", build: `go build -o "$0" github.com/nats-io/nats-server/v2`},
		{name: "emulator", path: o.emulator}, // last, as it is left out of the drain table
	}
	var chosen []program
	for _, p := range all {
		needed := slices.ContainsFunc(benchmarks, func(b benchmark) bool { return b.runs(p) })
		if !needed || !o.programs.MatchString(p.name) || p.build == "" && p.path == "" {
			continue
		}
		if p.path == "" {
			p.path = filepath.Join(dir, p.name)
			build := exec.CommandContext(ctx, "sh", "-c", p.build, p.path)
			build.Env = append(os.Environ(), "CGO_ENABLED=0")
			if output, err := build.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("build %s: %w\n%s", p.name, err, output)
			}
		}
		var err error
		if p.path, err = filepath.Abs(p.path); err != nil { // a program runs in a folder of its own
			return nil, err
		}
		chosen = append(chosen, p)
		if o.limits && slices.Contains(allPeers, p.name) {
			p.tuned = true
			chosen = append(chosen, p)
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("-programs matches no program of these benchmarks; bento needs -bento, and the emulator -emulator")
	}
	return chosen, nil
}

func configureSidepost(cmd *exec.Cmd, j job) error {
	cmd.Env = append(cmd.Env,
		"SIDEPOST_PROJECT="+resource.Project(subscription),
		"SIDEPOST_SUBSCRIPTION="+resource.ID(subscription),
		"SIDEPOST_HEALTH_ADDRESS="+anyPort,
		"SIDEPOST_ADMIN_ADDRESS="+anyPort,
	)
	cmd.Env = append(cmd.Env, j.sidepostEnv...)
	return nil
}

func configureForwarder(cmd *exec.Cmd, j job) error {
	cmd.Args = append(append(cmd.Args, subscription), j.forwarderArgs...)
	cmd.Env = append(cmd.Env, fmt.Sprint("FORWARDER_STREAMS=", j.peerStreams))
	return nil
}

// bentoStreams is how many one input opens.
const bentoStreams = 10

const bentoInput = `
logger:
  level: WARN
http:
  enabled: false
input:
  broker:
    copies: %d
    inputs:
      - gcp_pubsub: {project: %s, subscription: %s, max_outstanding_messages: %d}
`

func configureBento(cmd *exec.Cmd, j job) error {
	settings := fmt.Sprintf(bentoInput, 1+j.peerStreams/bentoStreams, resource.Project(subscription), resource.ID(subscription), j.bentoOutstanding) + j.bentoOutput
	path := filepath.Join(cmd.Dir, "bento.yaml")
	cmd.Args = append(cmd.Args, "-c", path)
	return os.WriteFile(path, []byte(settings), 0o600)
}
