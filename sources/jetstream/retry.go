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

	"github.com/sidepost/sidepost/internal/backoff"
)

const (
	// retryPatience is how long a start or a change waits for servers to come up or elect a leader.
	retryPatience = 30 * time.Second
	// attemptTimeout bounds one attempt: a cluster without a leader may not answer at all.
	attemptTimeout = 5 * time.Second
)

// errRaced says that another replica changed something first, so the step must look again.
var errRaced = errors.New("another replica is changing the same resource")

// racedIf marks err as worth another look if it is one of the signs.
func racedIf(err error, signs ...error) error {
	if slices.ContainsFunc(signs, func(sign error) bool { return errors.Is(err, sign) }) {
		return raced(err)
	}
	return err
}

func raced(err error) error { return fmt.Errorf("%w: %w", errRaced, err) }

var retryBackoff = backoff.Policy{Min: 50 * time.Millisecond, Max: 200 * time.Millisecond}

// retry repeats a step while its error is transient, for up to retryPatience.
func (b *Broker) retry(ctx context.Context, step func(context.Context) error) error {
	patience, cancel := context.WithTimeout(ctx, retryPatience)
	defer cancel()
	warned := false
	return retryBackoff.Retry(patience, isTransient, func() error {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		err := step(attempt)
		if !warned && isTransient(err) && !errors.Is(err, errRaced) {
			b.log.Warn("waiting for NATS", "error", err)
			warned = true
		}
		return err
	})
}

// isTransient reports whether err may only mean that the servers are not ready yet.
func isTransient(err error) bool {
	switch serverCode(err) {
	case codeNoPeers, codeNoMetaLeader, codeNotLeader, codeStreamOffline, codeConsumerOffline:
		return true
	}
	for _, transient := range []error{ // a server that has just started may not know of the catalog yet
		errRaced, errCatalogReplaced, context.DeadlineExceeded, js.ErrNoStreamResponse, nats.ErrNoServers, nats.ErrNoResponders,
		nats.ErrTimeout, nats.ErrReconnectBufExceeded, nats.ErrConnectionReconnecting, nats.ErrDisconnected,
	} {
		if errors.Is(err, transient) {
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
