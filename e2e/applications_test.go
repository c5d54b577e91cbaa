//go:build unix

package e2e

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"

	"github.com/sidepost/sidepost/internal/standin/natstest"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/report"
)

// runServer runs a program that we did not write until the test ends, and waits for it to listen.
func runServer(t *testing.T, address string, env []string, program string, args ...string) {
	t.Helper()
	needProgram(t, program)
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env, cmd.Cancel = append(os.Environ(), env...), func() error { return cmd.Process.Signal(syscall.SIGINT) }
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it was interrupted
	eventually(t, program+" to listen", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}

func TestGunicornIsKeptBusyAndHandlesEachOrderOnce(t *testing.T) {
	t.Parallel()
	const workers, orders = 4, 400
	address, log := closedAddress(t), filepath.Join(t.TempDir(), "orders")
	runServer(t, address, []string{"ORDERS_LOG=" + log, "PYTHONDONTWRITEBYTECODE=1"},
		"gunicorn", "--bind", address, "--workers", fmt.Sprint(workers), "--chdir", "testdata/apps", "orders:app")
	p := start(t, "SIDEPOST_PUSH_ENDPOINT=http://"+address, withDeadLetters)
	p.client().publish(numbered("order", orders)...)

	widest := 0
	p.awaitStatus(subscription, func(s report.Subscription) bool {
		widest = max(widest, s.Window)
		if s.Failed > 0 {
			t.Fatalf("a delivery failed: %v", s.Failures)
		}
		return s.Acked == orders
	})
	handled, err := os.ReadFile(log)
	must(t, err)
	if n := strings.Count(string(handled), "\n"); n != orders || widest < workers || widest > 8*workers {
		t.Errorf("%d orders were handled %d times, with up to %d at once for %d workers", orders, n, widest, workers)
	}
}

const nginxSettings = `daemon off; master_process off; pid %[1]s/pid; error_log /dev/null;
events {}
http {
	access_log off;
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	server { listen %[2]s; location / { proxy_pass http://%[3]s; } }
}`

func TestStoppedApplicationBehindNginxLosesNothing(t *testing.T) {
	t.Parallel()
	front, behind := closedAddress(t), closedAddress(t)
	settings := writeFile(t, "nginx.conf", fmt.Sprintf(nginxSettings, t.TempDir(), front, behind))
	runServer(t, front, nil, "nginx", "-e", "/dev/null", "-c", settings)
	p := start(t, "SIDEPOST_PUSH_ENDPOINT=http://"+front, withDeadLetters)
	texts := numbered("m", 200)
	p.client().publish(texts...)

	p.awaitStatus(subscription, func(s report.Subscription) bool { return s.State == proxy.StateFailing })
	wantText(t, p.operate("status").success(t), "FAILING: the destination takes nothing", "502 Bad Gateway", "Limited by failures", "no attempt spent")
	wantText(t, p.metrics(), `sidepost_state{state="FAILING",subscription="`+subscription+`"} 1`, `sidepost_limited_by{limit="probing",subscription="`+subscription+`"} 1`)

	app := newEndpoint(t, accept)
	app.startAt(behind)
	app.wantExactly(texts...)
	for _, got := range app.received() {
		got.wantAttempt(t, 1)
	}
}

func TestNodeServerThatSpeaksOnlyHTTP2IsNamed(t *testing.T) {
	t.Parallel()
	address := closedAddress(t)
	host, port, err := net.SplitHostPort(address)
	must(t, err)
	runServer(t, address, nil, "node", "-e", fmt.Sprintf(`require("http2").createServer((_, reply) => reply.end()).listen(%s, %q)`, port, host))
	p := start(t, "SIDEPOST_PUSH_ENDPOINT=http://"+address, withDeadLetters)
	p.client().publish("m")
	p.awaitStatus(subscription, func(s report.Subscription) bool { return strings.Contains(s.Problem, "only HTTP/2 without TLS") })
}

func TestReplicaWhoseApplicationStaysDownLeavesEverythingToTheOther(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, publisher *process, env ...string) {
		app := serve(t, func(p push) int {
			if p.replica() == 0 {
				return http.StatusServiceUnavailable
			}
			return http.StatusOK
		})
		// The sick replica comes first, so that it has messages and partitions to give up.
		sick := start(t, append(env, "SIDEPOST_PUSH_ENDPOINT="+app.URL+"/0")...)
		want := map[string][]string{}
		var messages []*pubsub.Message
		for _, key := range numbered("key", 200) {
			want[key] = numbered(key, 2)
			messages = append(messages, keyed(key, want[key]...)...)
		}
		cmp.Or(publisher, sick).client().publishMessages(messages...)
		app.await(3)
		well := start(t, append(env, "SIDEPOST_PUSH_ENDPOINT="+app.URL+"/1")...)

		well.awaitStatus(subscription, func(s report.Subscription) bool { return s.Acked == uint64(len(messages)) })
		app.wantKeyOrder(want)
		sick.awaitStatus(subscription, func(s report.Subscription) bool { return s.Standby && s.DeadLettered == 0 })
	}
	t.Run("pubsub", func(t *testing.T) {
		t.Parallel()
		upstream := start(t, "SIDEPOST_TOPIC=events", inKeyOrder)
		test(t, upstream, pullingFrom(upstream)...)
	})
	t.Run("jetstream", func(t *testing.T) {
		t.Parallel()
		test(t, nil, sourceOf(natstest.Start(t, 1)), inKeyOrder, withDeadLetters)
	})
}

func TestRedriveKeepsToThePaceAndTheReadyURL(t *testing.T) {
	t.Parallel()
	var mended, unready atomic.Bool
	worker := make(chan struct{}, 1)
	app := serve(t, func(p push) int {
		switch {
		case p.Method == http.MethodGet && unready.Load():
			return http.StatusServiceUnavailable
		case p.Method == http.MethodGet || p.text() == "fine":
			return http.StatusOK
		case !mended.Load():
			return http.StatusBadRequest
		}
		select {
		case worker <- struct{}{}:
			defer func() { <-worker }()
			return taking(10 * time.Millisecond)(p)
		default:
			return http.StatusTooManyRequests
		}
	})
	p := start(t, app.variable(), withDeadLetters, "SIDEPOST_PUSH_READY_URL="+app.URL)
	c := p.client()
	for _, text := range numbered("letter", 40) {
		c.publish(text, "fine")
	}
	p.awaitStatus(deadSubscription, func(s report.Subscription) bool {
		c.publish("fine")
		return backlogOf(40)(s)
	})
	mended.Store(true)

	unready.Store(true)
	p.operate("redrive", "events-sub").wantFault(t, "503")
	unready.Store(false)
	// A letter that is turned away twice running, while no other is, fails. On a busy machine that can happen.
	var delivered int
	out := p.operate("redrive", "events-sub").stdout
	if _, err := fmt.Sscan(regexp.MustCompile(`\d+ delivered`).FindString(out), &delivered); err != nil || delivered < 38 {
		t.Errorf("of 40 letters: %s", out)
	}
}
