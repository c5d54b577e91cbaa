package main

import (
	"context"
	"net"
	"os/exec"
	"sync"
)

// The sources from which a trial delivers. Only the first has peers.
const (
	fromPubSub    = "pubsub"
	fromEmbedded  = "embedded"
	fromJetStream = "jetstream"
)

// withSource puts the trial's backlog in its source, and calls use with the
// variables that lead a program there.
func (t trial) withSource(ctx context.Context, l *ledger, use func(env []string) error) error {
	switch t.source {
	case fromEmbedded:
		return t.withPublished(ctx, l, fromEmbedded, use)
	case fromJetStream:
		beside := cores{harness: t.cores.harness, program: t.cores.harness}
		return natsBroker(t.nats).with(ctx, beside, t.dir, func(ctx context.Context, n node[natsClient]) error {
			return t.withPublished(ctx, l, n.client.js.Conn().ConnectedUrl(), use)
		})
	default:
		return t.withServed(ctx, l, use)
	}
}

// withServed leases the backlog from a neutral Pub/Sub server, which sees each ack.
func (t trial) withServed(ctx context.Context, l *ledger, use func(env []string) error) error {
	b, err := newBacklog(l, t.scenario.shape)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", anyPort)
	if err != nil {
		return err
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	server := newServer(b)
	defer server.Stop()
	serving.Go(func() { l.stopped("the Pub/Sub server", server.Serve(listener)) })
	return use([]string{"SIDEPOST_SOURCE=pubsub", "PUBSUB_EMULATOR_HOST=" + listener.Addr().String()})
}

// withPublished publishes the backlog through a Sidepost whose destination is down.
func (t trial) withPublished(ctx context.Context, l *ledger, source string, use func(env []string) error) error {
	nowhere, err := freeAddress(ctx)
	if err != nil {
		return err
	}
	env := []string{"SIDEPOST_SOURCE=" + source, "SIDEPOST_TOPIC=" + topic}
	publisher := declaringBroker(t.program, func(cmd *exec.Cmd) error {
		cmd.Env = append(cmd.Env, env...)
		return t.configure(cmd, site{address: nowhere.String()})
	})
	err = publisher.with(ctx, t.cores, t.dir, func(ctx context.Context, n node[pubsubClient]) error {
		if err := n.client.publish(ctx, t.scenario.shape.payload(l.order), len(l.arrived)); err != nil {
			return err
		}
		return n.terminate(ctx)
	})
	if err != nil {
		return err
	}
	l.ackOnArrival = true
	l.begin()
	return use(append(env, "SIDEPOST_API_ADDRESS="+anyPort))
}
