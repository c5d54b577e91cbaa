package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sidepost/sidepost/sidecar/report"
)

// addresses let a command find the process.
func (p *process) addresses() []string {
	return []string{"SIDEPOST_HEALTH_ADDRESS=" + p.Health, "SIDEPOST_ADMIN_ADDRESS=" + p.Admin}
}

// operate runs a command with the process's own settings, as a hook would.
func (p *process) operate(args ...string) result {
	p.t.Helper()
	return execute(p.t, append(p.addresses(), p.env...), "", args...)
}

// awaitStatus waits until the status command shows what is wanted of a subscription.
func (p *process) awaitStatus(name string, wanted func(report.Subscription) bool) (found report.Subscription) {
	p.t.Helper()
	eventually(p.t, "the status of "+name, func() bool {
		var got report.Process
		must(p.t, json.Unmarshal([]byte(p.operate("status", "--json").success(p.t)), &got))
		for _, found = range got.Subscriptions {
			if strings.HasSuffix(found.Name, name) && wanted(found) {
				return true
			}
		}
		time.Sleep(100 * time.Millisecond)
		return false
	})
	return found
}

func ackedAtLeast(n int) func(report.Subscription) bool {
	return func(s report.Subscription) bool { return s.Acked >= uint64(n) }
}

func backlogOf(n uint64) func(report.Subscription) bool {
	return func(s report.Subscription) bool { return s.Backlog != nil && *s.Backlog == n }
}

func TestStatusShowsWhatIsStuck(t *testing.T) {
	t.Parallel()
	closed := closedAddress(t)
	p := start(t, "SIDEPOST_PUSH_ENDPOINT=http://"+closed)
	p.client().publish("one", "two", "three")
	p.awaitLog("destination unavailable")
	p.awaitStatus(subscription, backlogOf(3))
	wantText(t, strings.Join(strings.Fields(p.operate("status").success(t)), " "), "events-sub push UNAVAILABLE 3 ", closed)
}

func TestCommandsSayThatNothingIsRunning(t *testing.T) {
	t.Parallel()
	closed := closedAddress(t)
	env := []string{"SIDEPOST_ADMIN_ADDRESS=" + closed, "SIDEPOST_HEALTH_ADDRESS=" + closed}
	for _, line := range []string{"status", "redrive events-sub", "drain", "shutdown", "wait --timeout 200ms"} {
		args := strings.Fields(line)
		execute(t, env, "", args...).wantFault(t, closed, "start sidepost")
		wantText(t, execute(t, nil, "", args[0], "--help").success(t), "Example:")
	}
}

func TestHooksWaitDrainAndShutDown(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		var finished atomic.Bool
		app := serve(t, finishing(2*time.Second, &finished))
		p, c := start(app.variable())
		p.operate("wait").success(t)
		c.publish("running")
		app.await(1)
		p.operate("drain").success(t)
		if !finished.Load() {
			t.Error("drain returned before the handler had finished")
		}
		c.publish("too late")
		wantText(t, p.operate("status").success(t), "draining", "STOPPED")
		p.operate("shutdown").success(t)
		p.wantCleanExit()
		app.wantExactly("running")
	})
}

func TestRepeatedFailureIsLoggedOnceWithACount(t *testing.T) {
	t.Parallel()
	app := serve(t, answering(http.StatusTeapot))
	p := start(t, app.variable(), withDeadLetters)
	c := p.client()
	c.publish("bad")
	c.pull(deadSubscription, 1)
	p.stop()
	if log := p.log.String(); strings.Count(log, "delivery failed") != 2 || !strings.Contains(log, `"repeats":4`) {
		t.Errorf("want one failure and a count of four, got:\n%s", log)
	}
}

func TestCheckKeepsMessageTextFromTheTerminal(t *testing.T) {
	t.Parallel()
	env := []string{"SIDEPOST_PUSH_ENDPOINT=http://" + closedAddress(t), "SIDEPOST_PUSH_NO_WRAPPER=true"}
	out := execute(t, env, "before\x1b[2J\u009bafter\n", "check", "-").success(t)
	if wantText(t, out, "before", "after"); strings.ContainsAny(out, "\x1b\u009b") {
		t.Errorf("control characters in %q", out)
	}
}
