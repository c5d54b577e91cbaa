package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestProbesPassAndQuitExits(t *testing.T) {
	t.Parallel()
	p := start(t, "SIDEPOST_PUSH_ENDPOINT=http://"+closedAddress(t))
	p.client().publish("waits")
	p.awaitLog("destination unavailable")
	for _, probe := range []string{"/startup", "/readiness", "/liveness"} {
		if got := statusOf(t, http.MethodGet, "http://"+p.Health+probe); got != http.StatusOK {
			t.Errorf("%s gave %d", probe, got)
		}
	}
	if got := statusOf(t, http.MethodPost, "http://"+p.Admin+"/quitquitquit"); got/100 != 2 {
		t.Errorf("/quitquitquit gave %d", got)
	}
	p.wantCleanExit()
}

func TestDrainFinishesWhatRunsAndHandsBackTheRest(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		release := make(chan struct{})
		app := serve(t, heldUntil(release, accept))
		p, c := start(app.variable(), withDeadLetters, "SIDEPOST_PUSH_MAX_CONCURRENCY=1")
		texts := numbered("m", 51)
		c.publish(texts...)
		app.await(1)
		p.signal(syscall.SIGTERM)
		p.awaitDraining()
		time.Sleep(300 * time.Millisecond) // the drain must wait for the request
		close(release)
		p.wantCleanExit()
		if n := len(app.received()); n != 1 {
			t.Errorf("%d requests before the exit, want 1", n)
		}

		p.restart()
		app.wantExactly(texts...)
		for _, got := range app.received() {
			got.wantAttempt(t, 1)
		}
	})
}

// startStuck starts a sidecar with a request running that never ends.
func startStuck(t *testing.T, drainTimeout string) (*process, *endpoint) {
	t.Helper()
	app := serve(t, neverAnswering)
	p := start(t, app.variable(), "SIDEPOST_PUSH_TIMEOUT=10m", "SIDEPOST_DRAIN_TIMEOUT="+drainTimeout)
	p.client().publish("stuck")
	app.await(1)
	return p, app
}

func TestDrainTimeoutBoundsTheDrain(t *testing.T) {
	t.Parallel()
	p, app := startStuck(t, "1s")
	p.stop()
	p.restart()
	app.await(2)
}

func TestSecondSignalExitsAtOnce(t *testing.T) {
	t.Parallel()
	p, _ := startStuck(t, "5m")
	p.signal(os.Interrupt)
	p.awaitDraining()
	p.signal(os.Interrupt)
	if code := p.wait(); code != 1 {
		t.Errorf("exit code %d, want 1", code)
	}
}

func TestStartFaultsGiveCauseAndRemedy(t *testing.T) {
	t.Parallel()
	other := start(t)
	for variable, parts := range map[string][]string{
		"SIDEPOST_ACK_DEADLINE=5":                                        {`SIDEPOST_ACK_DEADLINE="5"`, "10s to 10m"},
		"SIDEPOST_PUSH_ENDPIONT=x":                                       {"unknown", "SIDEPOST_PUSH_ENDPOINT"},
		"SIDEPOST_DATA_DIR=" + writeFile(t, "plain", ""):                 {"plain", "SIDEPOST_DATA_DIR"},
		"SIDEPOST_DATA_DIR=" + filepath.Join(other.dir, "sidepost-data"): {"in use", "SIDEPOST_DATA_DIR"},
		"SIDEPOST_API_ADDRESS=" + other.API:                              {other.API, "SIDEPOST_API_ADDRESS"},
		"SIDEPOST_HEALTH_ADDRESS=" + other.Health:                        {other.Health, "SIDEPOST_HEALTH_ADDRESS"},
		"SIDEPOST_ADMIN_ADDRESS=" + other.Admin:                          {other.Admin, "SIDEPOST_ADMIN_ADDRESS"},
	} {
		execute(t, []string{variable}, "").wantFault(t, parts...)
	}

	got := execute(t, []string{"SIDEPOST_ACK_DEADLINE=5", "SIDEPOST_LOG_LEVEL=loud"}, "")
	if got.code != 1 || strings.Count(got.stderr, "\n") != 2 {
		t.Errorf("want a line for each of two faults, got %+v", got)
	}
}
