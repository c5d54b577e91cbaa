package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// brokerClient drives a broker that has one topic with one subscription.
type brokerClient interface {
	create(ctx context.Context) error
	// publish returns once messages 0 to count-1 are confirmed.
	publish(ctx context.Context, o order, count int) error
	// drain returns once the broker has taken an ack for every message in the ledger.
	drain(ctx context.Context, l *ledger) error
	Close() error
}

// brokerProgram is Sidepost's embedded broker or one of its peers.
type brokerProgram[C brokerClient] struct {
	program
	// listen adds what makes the command serve on a loopback port, with its data in cmd.Dir.
	listen func(cmd *exec.Cmd, port string) error
	// connect succeeds once the broker has answered a request.
	connect func(ctx context.Context, address string) (C, error)
}

// also returns the program with more settings, which override its own.
func (p brokerProgram[C]) also(configure func(*exec.Cmd) error) brokerProgram[C] {
	listen := p.listen
	p.listen = func(cmd *exec.Cmd, port string) error { return errors.Join(listen(cmd, port), configure(cmd)) }
	return p
}

// node is a running broker.
type node[C brokerClient] struct {
	client  C
	address string
	env     []string
	pid     int
	started time.Time
	ready   time.Duration // from exec to the first answer
}

// with starts the broker on the data in dir, calls use, and kills the broker with SIGKILL.
func (p brokerProgram[C]) with(ctx context.Context, c cores, dir string, use func(context.Context, node[C]) error) error {
	address, err := freeAddress(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd, done := p.command(ctx, dir)
	defer done()
	var output head
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := p.listen(cmd, fmt.Sprint(address.Port)); err != nil {
		return err
	}
	n := node[C]{address: address.String(), env: cmd.Env, started: time.Now()}
	if err := c.start(cmd); err != nil {
		return err
	}
	n.pid = cmd.Process.Pid
	exited := make(chan error, 1)
	go func() {
		exited <- cmd.Wait()
		cancel()
	}()

	if n.client, err = p.awaitReady(ctx, address.String()); err == nil {
		n.ready = time.Since(n.started)
		err = errors.Join(use(ctx, n), n.client.Close())
	}
	cancel()
	if exit := <-exited; err != nil {
		return fmt.Errorf("%s: %w (%w)\n%s", p.name, err, exit, output)
	}
	return nil
}

func (p brokerProgram[C]) awaitReady(ctx context.Context, address string) (C, error) {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	for {
		client, err := p.connect(ctx, address)
		if err == nil || ctx.Err() != nil {
			return client, err
		}
		time.Sleep(time.Millisecond)
	}
}

// measure times work on count messages. The peak is that of the process so far.
func (n node[C]) measure(count int, work func() error) (result, error) {
	before, err := cpuTime(n.pid)
	if err != nil {
		return result{}, err
	}
	start := time.Now()
	if err := work(); err != nil {
		return result{}, err
	}
	elapsed := time.Since(start)
	after, cpuErr := cpuTime(n.pid)
	peak, peakErr := peakMemory(n.pid)
	return newResult(count, elapsed, after-before, peak), errors.Join(cpuErr, peakErr)
}

// terminate sends SIGTERM, and waits for the end of ctx, which must be the node's.
func (n node[C]) terminate(ctx context.Context) error {
	process, err := os.FindProcess(n.pid)
	if err != nil {
		return err
	}
	if err := process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(stallLimit):
		return errors.New("the broker did not stop on SIGTERM")
	}
}

func freeAddress(ctx context.Context) (*net.TCPAddr, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", anyPort)
	if err != nil {
		return nil, err
	}
	return listener.Addr().(*net.TCPAddr), listener.Close()
}

// drainChecked fails unless each message in the ledger is delivered intact.
func drainChecked(ctx context.Context, c brokerClient, l *ledger) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	verdict := make(chan error, 1)
	go func() {
		err := awaitVerdict(l)
		verdict <- err
		if err != nil {
			cancel(err)
		}
	}()
	err := c.drain(ctx, l)
	l.end(err)
	if failure := <-verdict; failure != nil {
		return failure
	}
	return err
}
