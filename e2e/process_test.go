package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sidepost/sidepost/internal/standin/googletest"
)

// anyPorts lets tests run side by side.
var anyPorts = []string{"SIDEPOST_API_ADDRESS=127.0.0.1:0", "SIDEPOST_HEALTH_ADDRESS=127.0.0.1:0", "SIDEPOST_ADMIN_ADDRESS=127.0.0.1:0"}

// raceOptions make the first race end the process, which a later kill would otherwise hide.
var raceOptions = []string{"GORACE=halt_on_error=1 atexit_sleep_ms=0"}

// command prepares the binary to run in dir, with none of the developer's
// variables and a stand-in for the metadata server. Later variables win.
func command(ctx context.Context, t *testing.T, dir string, env []string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir = dir
	cmd.Env = slices.Concat(googletest.New(t).Env(), anyPorts, raceOptions, env)
	return cmd
}

// A result is what a finished command left.
type result struct {
	code           int
	stdout, stderr string
}

// execute runs a command to its end.
func execute(t *testing.T, env []string, stdin string, args ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := command(ctx, t, t.TempDir(), env, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// success returns the output of a command that must have succeeded.
func (r result) success(t *testing.T) string {
	t.Helper()
	if r.code != 0 || r.stderr != "" {
		t.Fatalf("exit code %d, and on stderr:\n%s", r.code, r.stderr)
	}
	return r.stdout
}

// wantFault expects exit code 1 and one line that has all the parts.
func (r result) wantFault(t *testing.T, parts ...string) {
	t.Helper()
	if r.code != 1 || strings.Count(r.stderr, "\n") != 1 {
		t.Errorf("want exit code 1 and one line, got %d and:\n%s", r.code, r.stderr)
	}
	wantText(t, r.stderr, parts...)
}

// A process is a sidecar and the folder that outlives its restarts.
type process struct {
	API, Health, Admin string // as last bound

	t      *testing.T
	dir    string
	env    []string
	cmd    *exec.Cmd
	exited chan struct{}
	log    *output
}

// start runs a sidecar until the test ends, and shows its log if the test fails.
func start(t *testing.T, env ...string) *process {
	t.Helper()
	p := &process{t: t, dir: t.TempDir(), env: env}
	p.restart()
	return p
}

// restart starts the stopped process again, on new ports, with any more variables.
func (p *process) restart(env ...string) {
	p.t.Helper()
	p.launch(command(p.t.Context(), p.t, p.dir, slices.Concat(p.env, env)))
	p.awaitStart()
}

// launch makes cmd, which must end with the test's context, the current run.
func (p *process) launch(cmd *exec.Cmd) {
	t := p.t
	t.Helper()
	exited, log := make(chan struct{}), new(output)
	cmd.Stderr = log
	must(t, cmd.Start())
	p.cmd, p.exited, p.log = cmd, exited, log
	go func() {
		_ = cmd.Wait() // the exit code tells
		close(exited)
	}()
	t.Cleanup(func() {
		<-exited
		if _, race, found := strings.Cut(log.String(), "WARNING: DATA RACE"); found {
			t.Errorf("the process found a data race:%s", race)
		}
		if t.Failed() {
			t.Logf("log of process %d:\n%.3000s", cmd.Process.Pid, log)
		}
	})
}

// awaitStart reads the process's addresses from its log.
func (p *process) awaitStart() {
	p.t.Helper()
	must(p.t, json.Unmarshal([]byte(p.awaitLog(`"sidepost started"`)), p))
}

// awaitLog returns the first line of this run's log that has text.
func (p *process) awaitLog(text string) (found string) {
	p.t.Helper()
	eventually(p.t, "the log to say "+text, func() bool {
		running := p.running()
		for line := range strings.Lines(p.log.String()) {
			if found = line; strings.Contains(line, text) && strings.HasSuffix(line, "\n") {
				return true
			}
		}
		if !running {
			p.t.Fatalf("the process exited without logging %s", text)
		}
		return false
	})
	return found
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

func (p *process) signal(s os.Signal) {
	p.t.Helper()
	err := p.cmd.Process.Signal(s)
	if errors.Is(err, errors.ErrUnsupported) {
		p.t.Skipf("this system cannot send %v", s)
	}
	must(p.t, err)
}

// wait returns the exit code.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatal("the process did not exit")
	}
	return p.cmd.ProcessState.ExitCode()
}

// kill is kill -9.
func (p *process) kill() {
	p.t.Helper()
	p.signal(os.Kill)
	p.wait()
}

// stop sends SIGTERM and expects a clean exit.
func (p *process) stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.wantCleanExit()
}

func (p *process) wantCleanExit() {
	p.t.Helper()
	if code := p.wait(); code != 0 {
		p.t.Fatalf("exit code %d, want 0", code)
	}
}

// output is a buffer that may be read while a process writes to it.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}
