package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

const (
	anyPort = "127.0.0.1:0"
	// stallLimit is how long a program may go without acking anything.
	stallLimit = 90 * time.Second
)

// trial is one program draining one backlog. Its rate runs from the first
// stream to the last ack, and its CPU time includes start-up.
type trial struct {
	scenario scenario
	program  program
	order    order
	count    int
	cores    cores
	dir      string
	// embedded says that the backlog is in Sidepost's own broker. The run is
	// then from exec to the last arrival.
	embedded bool
}

type result struct {
	rate       float64 // messages per second
	cpu        float64 // microseconds per message, user and system
	peak       float64 // MiB resident
	duplicates int64
}

func newResult(count int, elapsed, cpu time.Duration, peakBytes int64) result {
	return result{
		rate: float64(count) / elapsed.Seconds(),
		cpu:  float64(cpu.Microseconds()) / float64(count),
		peak: float64(peakBytes) / (1 << 20),
	}
}

// expected is how many acks end the run.
func (t trial) expected() int {
	if t.scenario.poisoned {
		return t.count - t.count/poisonEvery
	}
	return t.count
}

func (t trial) run(ctx context.Context) (result, error) {
	var spare int
	if t.scenario.files && limitedByBytes(len(t.order)) {
		spare = fileMessages(len(t.order)) // a file may close only once a message does not fit
	}
	l := newLedger(t.order, t.count+spare)
	l.ackOnArrival = t.embedded
	l.unacked.Store(int64(t.expected()))
	b, err := newBacklog(l, t.scenario.shape)
	if err != nil {
		return result{}, err
	}

	var servers sync.WaitGroup
	defer servers.Wait()
	var listen net.ListenConfig
	source, err := listen.Listen(ctx, "tcp", anyPort)
	if err != nil {
		return result{}, err
	}
	server := newServer(b)
	defer server.Stop()
	servers.Go(func() { l.end(errors.Join(errors.New("the Pub/Sub server stopped"), server.Serve(source))) })
	destination, err := listen.Listen(ctx, "tcp", anyPort)
	if err != nil {
		return result{}, err
	}
	defer destination.Close()
	servers.Go(func() { l.end(errors.Join(errors.New("the destination stopped"), t.scenario.serve(destination, l))) })
	// Google's clients look for a metadata server; this keeps them on loopback.
	metadata := httptest.NewServer(http.NotFoundHandler())
	defer metadata.Close()
	restURL := metadata.URL
	if t.scenario.rest != nil {
		rest := httptest.NewServer(t.scenario.rest)
		defer rest.Close()
		restURL = rest.URL
	}

	cmd := exec.CommandContext(ctx, t.program.path)
	if cmd.Dir, err = os.MkdirTemp(t.dir, "run-"); err != nil {
		return result{}, err
	}
	defer os.RemoveAll(cmd.Dir)
	// Nothing is inherited, so no credential, proxy or tuning reaches the program.
	cmd.Env = []string{"HOME=" + cmd.Dir, "PUBSUB_EMULATOR_HOST=" + source.Addr().String(), "GCE_METADATA_HOST=" + metadata.Listener.Addr().String()}
	j := t.scenario.job(site{destination.Addr().String(), restURL, len(t.order)})
	for name, content := range j.files {
		if err := os.WriteFile(filepath.Join(cmd.Dir, name), []byte(content), 0o600); err != nil {
			return result{}, err
		}
	}
	cmd.Env = append(cmd.Env, j.env...)
	if err := t.program.configure(cmd, j); err != nil {
		return result{}, err
	}
	if t.embedded {
		if err := t.embed(ctx, cmd, len(l.arrived)); err != nil {
			return result{}, err
		}
		b.started = time.Now()
	}
	return t.measure(cmd, b)
}

// embed leaves a backlog in the folder of cmd, and makes that its source.
func (t trial) embed(ctx context.Context, cmd *exec.Cmd, count int) error {
	// Of two values of a variable, the later counts.
	cmd.Env = append(cmd.Env, "SIDEPOST_SOURCE=embedded", "SIDEPOST_TOPIC=orders", "SIDEPOST_API_ADDRESS="+anyPort)
	return embeddedBroker(t.program).with(ctx, t.cores, cmd.Dir, func(ctx context.Context, n node[pubsubClient]) error {
		_, err := n.fill(ctx, t.order, count)
		return err
	})
}

func (t trial) measure(cmd *exec.Cmd, b *backlog) (result, error) {
	var output head
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := t.cores.start(cmd); err != nil {
		return result{}, err
	}
	var process sync.WaitGroup
	process.Go(func() { b.ledger.end(errors.Join(errors.New("it exited early"), cmd.Wait())) })

	lastRate, err := awaitWindow(b.ledger, t.scenario.window)
	acked := t.expected() - int(max(0, b.ledger.unacked.Load()))
	elapsed := b.elapsed()
	var peak int64
	if err == nil {
		peak, err = peakMemory(cmd.Process.Pid)
	}
	_ = cmd.Process.Kill() // fails only if it has exited, which the verdict says
	process.Wait()
	if err != nil {
		return result{}, fmt.Errorf("%w\n%s", err, output)
	}
	cpu := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	r := newResult(acked, elapsed, cpu, peak)
	r.rate = cmp.Or(lastRate, r.rate)
	r.duplicates = b.ledger.duplicates.Load()
	return r, nil
}

// awaitWindow waits for the verdict, but no longer than a window that is set.
// If the window ends first, it returns the acks of its last second.
func awaitWindow(l *ledger, window time.Duration) (float64, error) {
	if window == 0 {
		return 0, awaitVerdict(l)
	}
	var before int64
	for range window / time.Second {
		before = l.unacked.Load()
		select {
		case err := <-l.verdict:
			return 0, err
		case <-time.After(time.Second):
		}
	}
	if acks := before - l.unacked.Load(); acks > 0 {
		return float64(acks), nil
	}
	return 0, fmt.Errorf("no ack in the last second of %v, with %d messages left", window, before)
}

func awaitVerdict(l *ledger) error {
	for {
		before := l.unacked.Load()
		select {
		case err := <-l.verdict:
			return err
		case <-time.After(stallLimit):
			if l.unacked.Load() == before {
				return fmt.Errorf("no ack for %v, with %d messages left", stallLimit, before)
			}
		}
	}
}

// head keeps the start of a program's output, to explain a failed run.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const limit = 4096
	*h = append(*h, p[:min(len(p), limit-len(*h))]...)
	return len(p), nil
}
