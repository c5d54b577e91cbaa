package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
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

// compare has each program deliver the scenario's backlog.
func (sc scenario) compare(s session, ctx context.Context, programs []program) error {
	t := trial{session: s, scenario: sc, count: sc.count(s.messages(), len(s.order))}
	if s.limits && s.source == fromPubSub { // the rate is the one that lasts, once a program has found it
		t.scenario.window, t.count = limitsWindow, min(limitsBytes/len(s.order), maxCount/2)
	}
	if s.source == fromJetStream {
		if len(programs) != 2 {
			return errNeedsJetStream
		}
		programs, t.nats = programs[:1], programs[1]
	}
	results := make([][]result, len(programs))
	// Programs take turns, so that a slow spell of the machine falls on all.
	for round := range s.runs {
		for i, p := range programs {
			var r result
			err := s.inFolder(func(dir string) (err error) {
				t.program, t.dir = p, dir
				r, err = t.run(ctx)
				return err
			})
			if err != nil {
				return fmt.Errorf("%s: %w", p, err)
			}
			log.Printf("%s, run %d, %s: %.0f msgs/s, %.2f µs/msg, %.0f MiB", sc.name, round+1, p, r.rate, r.cpu, r.peak)
			results[i] = append(results[i], r)
		}
	}
	s.report(sc.name+" from "+s.source, t.count, programs, results)
	return nil
}

// trial is one program draining one backlog. Its CPU time includes start-up.
// Its rate runs from the first stream to the last ack on source pubsub, and
// otherwise from exec to the last arrival.
type trial struct {
	session
	scenario      scenario
	program, nats program
	count         int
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

func (t trial) run(ctx context.Context) (r result, err error) {
	var spare int
	if t.scenario.files && limitedByBytes(len(t.order)) {
		spare = fileMessages(len(t.order)) // a file may close only once a message does not fit
	}
	l := newLedger(t.order, t.count+spare)
	l.limits = limits(t.limits)
	l.unacked.Store(int64(t.expected()))

	destination, err := new(net.ListenConfig).Listen(ctx, "tcp", anyPort)
	if err != nil {
		return result{}, err
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	defer destination.Close()
	serving.Go(func() { l.stopped("the destination", t.scenario.serve(destination, l)) })
	rest := httptest.NewServer(t.scenario.rest)
	defer rest.Close()

	cmd, done := t.program.command(ctx, t.dir)
	defer done()
	if err := t.configure(cmd, site{address: destination.Addr().String(), restURL: rest.URL}); err != nil {
		return result{}, err
	}
	err = t.withSource(ctx, l, func(env []string) (err error) {
		cmd.Env = append(cmd.Env, env...)
		r, err = t.measure(cmd, l)
		return err
	})
	return r, err
}

// configure makes cmd deliver to the stand-in at s.
func (t trial) configure(cmd *exec.Cmd, s site) error {
	s.size, s.source, s.peerStreams = len(t.order), t.source, 1
	if t.program.tuned {
		s.peerStreams = tunedStreams
	}
	j := t.scenario.job(s)
	j.peerStreams = s.peerStreams
	for name, content := range j.files {
		if err := os.WriteFile(filepath.Join(cmd.Dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	cmd.Env = append(cmd.Env, j.env...)
	return t.program.configure(cmd, j)
}

func (t trial) measure(cmd *exec.Cmd, l *ledger) (result, error) {
	var output head
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := t.cores.start(cmd); err != nil {
		return result{}, err
	}
	var process sync.WaitGroup
	process.Go(func() { l.stopped("the program", cmd.Wait()) })

	lastRate, err := awaitWindow(l, t.scenario.window)
	acked := t.expected() - int(max(0, l.unacked.Load()))
	elapsed := time.Since(l.begin())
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
	r.duplicates = l.duplicates.Load()
	return r, nil
}

// awaitWindow waits for the verdict, but no longer than a window that is set.
// If the window ends first, it returns the acks per second in its second half.
func awaitWindow(l *ledger, window time.Duration) (float64, error) {
	if window == 0 {
		return 0, awaitVerdict(l)
	}
	var before int64
	for range 2 {
		before = l.unacked.Load()
		select {
		case err := <-l.verdict:
			return 0, err
		case <-time.After(window / 2):
		}
	}
	if acks := before - l.unacked.Load(); acks > 0 {
		return float64(acks) / (window / 2).Seconds(), nil
	}
	return 0, fmt.Errorf("no ack in the second half of %v, with %d messages left", window, before)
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
