//go:build linux

package e2e

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/report"
)

var maxMemory = flag.Int("max-memory", 128, "the `MiB` that the tests of the memory budget allow")

// A crowd is many subscriptions of one topic, within -max-memory, and their endpoint.
type crowd struct {
	*process
	size   int
	mu     sync.Mutex
	pushes map[string]int // by subscription
}

// startCrowd gives each subscription the more properties. Without an address, they push to a slow endpoint.
func startCrowd(t *testing.T, size int, address, more string) *crowd {
	c := &crowd{size: size, pushes: map[string]int{}}
	app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		time.Sleep(300 * time.Millisecond)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pushes[r.URL.Path]++
	}))
	t.Cleanup(app.Close)
	settings := "subscriptions:\n"
	for _, name := range numbered("sub", size) {
		settings += fmt.Sprintf("- {name: %s, topic: events, pushConfig: {pushEndpoint: 'http://%s/%[1]s'}, %[3]s}\n", name, cmp.Or(address, app.Listener.Addr().String()), more)
	}
	// The minimum spares the test the time that the pace would take to grow.
	c.process = start(t, "SIDEPOST_CONFIG="+writeFile(t, "crowd.yaml", settings), fmt.Sprintf("SIDEPOST_MAX_MEMORY=%dMiB", *maxMemory), "SIDEPOST_PUSH_MIN_CONCURRENCY=3000")
	return c
}

func (c *crowd) publish(count int, data []byte) {
	client, batch := c.client(), min(max(1<<20/len(data), 1), count, 1000)
	request := &pubsubpb.PublishRequest{Topic: topic, Messages: slices.Repeat([]*pubsubpb.PubsubMessage{{Data: data}}, batch)}
	for range count / batch {
		_, err := pubsubpb.NewPublisherClient(client.conn).Publish(client.ctx, request)
		must(c.t, err)
	}
}

// wantProgress waits for so many more pushes from each subscription, and then checks the memory.
func (c *crowd) wantProgress(n int) {
	c.t.Helper()
	eventually(c.t, "every subscription to make progress", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		done := len(c.pushes) == c.size && slices.Min(slices.Collect(maps.Values(c.pushes))) >= n
		if done {
			clear(c.pushes)
		}
		return done
	})
	c.wantPeakBelow(*maxMemory)
}

func TestLargeMessagesForManySubscriptionsStayWithinMaxMemory(t *testing.T) {
	skipUnderRace(t)
	t.Parallel()
	c := startCrowd(t, 20, "", "")
	c.publish(*maxMemory/2, make([]byte, 1e6))
	c.wantProgress(4)
	c.kill()
	c.restart()
	c.wantProgress(4)
}

func TestSubscriptionsWithADeadEndpointStayWithinMaxMemory(t *testing.T) {
	t.Parallel()
	c := startCrowd(t, 100, closedAddress(t), "")
	c.publish(40, make([]byte, 1e6))
	for range 2 {
		c.awaitStatus("sub-99", func(s report.Subscription) bool { return s.State == proxy.StateUnavailable })
		c.wantPeakBelow(*maxMemory)
		c.kill()
		c.restart()
	}
}

func TestManyConnectionsStayWithinMaxMemory(t *testing.T) {
	t.Parallel()
	c := startCrowd(t, 5, "", "")
	c.publish(*maxMemory*30, make([]byte, 10e3))
	c.wantProgress(*maxMemory * 8)
}

func TestTransformsThatExpandStayWithinMaxMemory(t *testing.T) {
	t.Parallel()
	var small bytes.Buffer
	w := zlib.NewWriter(&small)
	_, err := w.Write(make([]byte, 9e6))
	must(t, errors.Join(err, w.Close()))
	c := startCrowd(t, 3, "", "messageTransforms: [{compression: {compressionAlgorithm: ZLIB, compressionMode: DECOMPRESS}}]")
	c.publish(300, small.Bytes())
	c.wantProgress(*maxMemory / 20)
}

func TestProbesAndPublishesWorkWithFewDescriptors(t *testing.T) {
	t.Parallel()
	released := make(chan struct{})
	app := serve(t, heldUntil(released, accept))
	p := &process{t: t, dir: t.TempDir()}
	cmd := command(t.Context(), t, p.dir, []string{app.variable(), "SIDEPOST_PUSH_MIN_CONCURRENCY=3000", "SIDEPOST_PUSH_TIMEOUT=10m"})
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", `ulimit -n 256 && exec "$0"`, binary}
	p.launch(cmd)
	p.awaitStart()
	texts := numbered("m", 1000)
	p.client().publish(texts...)
	p.awaitStatus(subscription, func(s report.Subscription) bool { return s.LimitedBy == proxy.LimitConnections })

	for _, address := range []string{p.API, p.Health, p.Admin} {
		for range 300 {
			conn, err := net.Dial("tcp", address)
			must(t, err)
			defer conn.Close()
		}
	}
	p.client().publish("last")
	if status := statusOf(t, http.MethodGet, "http://"+p.Health+"/liveness"); status != http.StatusOK {
		t.Errorf("the probe got %d", status)
	}
	close(released)
	app.wantExactly(append(texts, "last")...)
	if strings.Contains(p.log.String(), "too many open files") {
		t.Error("it ran out of descriptors")
	}
}

// Every command and every sidecar pays for what packages allocate as they load.
func TestPackagesAllocateLittleAsTheyLoad(t *testing.T) {
	t.Parallel()
	trace := execute(t, []string{"GODEBUG=inittrace=1"}, "", "version").stderr
	packages := regexp.MustCompile(`(?m)^init (\S+) .* (\d+) bytes`).FindAllStringSubmatch(trace, -1)
	if len(packages) == 0 {
		t.Fatalf("no package in:\n%s", trace)
	}
	for _, p := range packages {
		if size, _ := strconv.Atoi(p[2]); size > 2<<20 {
			t.Errorf("%s allocates %d bytes", p[1], size)
		}
	}
}
