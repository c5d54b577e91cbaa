package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// natsName names the stream, its subject and its consumer.
const natsName = "orders"

// natsIngestBytes is half of what a stream queues before it drops publishes.
const natsIngestBytes = 64 << 20

// natsSettings keep JetStream's default, which confirms before it syncs.
const natsSettings = `
listen: "127.0.0.1:%s"
max_payload: 16MB
jetstream: {store_dir: %q}
`

type natsClient struct{ js jetstream.JetStream }

func natsBroker(p program) brokerProgram[natsClient] {
	return brokerProgram[natsClient]{p, func(cmd *exec.Cmd, port string) error {
		path := filepath.Join(cmd.Dir, "nats.conf")
		cmd.Args = append(cmd.Args, "-c", path)
		return os.WriteFile(path, fmt.Appendf(nil, natsSettings, port, cmd.Dir), 0o600)
	}, connectNATS}
}

func connectNATS(ctx context.Context, address string) (natsClient, error) {
	conn, err := nats.Connect("nats://"+address, nats.NoReconnect())
	if err != nil {
		return natsClient{}, err
	}
	js, err := jetstream.New(conn)
	if err == nil {
		_, err = js.AccountInfo(ctx)
	}
	if err != nil {
		conn.Close()
	}
	return natsClient{js}, err
}

func (c natsClient) Close() error {
	c.js.Conn().Close()
	return nil
}

func (c natsClient) create(ctx context.Context) error {
	stream, err := c.js.CreateStream(ctx, jetstream.StreamConfig{Name: natsName, Storage: jetstream.FileStorage, Replicas: 1})
	if err != nil {
		return err
	}
	_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: natsName, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: drainOutstanding, AckWait: time.Minute})
	return err
}

func (c natsClient) publish(ctx context.Context, o order, count int) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	js, err := jetstream.New(c.js.Conn(),
		jetstream.WithPublishAsyncMaxPending(min(publishRequests*publishBatch, natsIngestBytes/len(o))),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { cancel(err) }))
	if err != nil {
		return err
	}
	header := nats.Header{}
	for name, value := range orderAttributes {
		header.Set(name, value)
	}
	// The connection copies each payload, and without retries nothing reads it later.
	payload := slices.Clone(o)
	options := []jetstream.PublishOpt{jetstream.WithStallWait(stallLimit), jetstream.WithRetryAttempts(0)}
	for n := range count {
		stampNumber(payload[len(orderHead):], n)
		if _, err := js.PublishMsgAsync(&nats.Msg{Subject: natsName, Header: header, Data: payload}, options...); err != nil {
			return err
		}
	}
	select {
	case <-js.PublishAsyncComplete():
	case <-ctx.Done():
	case <-time.After(stallLimit):
		return fmt.Errorf("%d messages were not confirmed", js.PublishAsyncPending())
	}
	return context.Cause(ctx)
}

func (c natsClient) drain(ctx context.Context, l *ledger) error {
	consumer, err := c.js.Consumer(ctx, natsName, natsName)
	if err != nil {
		return err
	}
	received := make(chan struct{}, 1)
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		if err := m.Ack(); err != nil {
			l.end(err)
		}
		l.consume(m.Data())
		if l.unacked.Load() == 0 {
			signalOnce(received)
		}
	}, jetstream.PullMaxMessagesWithBytesLimit(drainOutstanding, 32<<20))
	if err != nil {
		return err
	}
	defer consuming.Stop()
	select {
	case <-received:
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		if info, err := consumer.Info(ctx); err != nil || info.NumAckPending == 0 {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}
