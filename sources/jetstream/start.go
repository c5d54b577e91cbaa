package jetstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
)

const (
	// startPatience is how long a start waits for servers to come up or elect a leader.
	startPatience = 30 * time.Second
	// startAttempt bounds one step of a start: a cluster without a leader may not answer at all.
	startAttempt = 5 * time.Second
)

// errRaced says that another replica changed something first, so the step must look again.
var errRaced = errors.New("another replica is changing the same resource")

// racedIf marks err as worth another look if it is one of the signs.
func racedIf(err error, signs ...error) error {
	if slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) }) {
		return fmt.Errorf("%w: %w", errRaced, err)
	}
	return err
}

// persist repeats a step of the start while its fault may pass.
func (b *Broker) persist(ctx context.Context, step func(context.Context) error) error {
	deadline := time.Now().Add(startPatience)
	for warned := false; ; {
		attempt, cancel := context.WithTimeout(ctx, startAttempt)
		err := step(attempt)
		cancel()
		if !passesAtStart(err) || time.Now().After(deadline) {
			return err
		}
		if !warned && !errors.Is(err, errRaced) {
			b.log.Warn("waiting for NATS", "error", err)
			warned = true
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// passesAtStart reports whether err may only mean that the servers are not ready yet.
func passesAtStart(err error) bool {
	switch serverCode(err) {
	case codeNoPeers, codeNoMetaLeader, codeNotLeader, codeStreamOffline, codeConsumerOffline:
		return true
	}
	for _, passing := range []error{
		errRaced, context.DeadlineExceeded, js.ErrNoStreamResponse, nats.ErrNoServers, nats.ErrNoResponders,
		nats.ErrTimeout, nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, nats.ErrDisconnected,
	} {
		if errors.Is(err, passing) {
			return true
		}
	}
	if errors.Is(err, nats.ErrTLS) { // a server hangs up on a certificate that it refuses
		return false
	}
	// A proxy may accept the connection, and then drop or ignore it, until the server is up.
	failure, ok := errors.AsType[*net.OpError](err)
	return errors.Is(err, io.EOF) || ok && (failure.Op == "dial" || failure.Op == "read")
}
