package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/message"
)

type publishCommand struct {
	Topic string `arg:"" help:"The topic's ID or full name."`
	File  string `arg:"" optional:"" default:"-" help:"The messages, one on each line. The default is standard input."`
	messageFlags
}

func (publishCommand) Help() string {
	return `Blank lines are skipped. Each message's ID is printed once it is stored. Run it with the sidecar's own settings: it publishes to SIDEPOST_API_ADDRESS, or to Pub/Sub itself with SIDEPOST_SOURCE=pubsub. There it retries a passing fault for a minute, which can store a message twice.

Example:

	echo '{"order":1}' | sidepost publish events --attribute region=eu
	sidepost publish orders orders.jsonl --ordering-key customer-7
	sidepost dead list orders-app --json | sidepost publish orders --json`
}

func (c publishCommand) Run(ctx context.Context) error {
	if _, err := c.template(); err != nil {
		return err
	}
	cfg, err := config.LoadProcess(os.Environ())
	if err != nil {
		return err
	}
	input, err := openInput(c.File)
	if err != nil {
		return err
	}
	defer input.Close()
	topic, err := dialTopic(ctx, cfg, c.Topic)
	if err != nil {
		return err
	}
	defer topic.conn.Close()
	progress := newProgress()
	if c.File == "-" && terminal.Is(os.Stdin) {
		progress.screen = io.Discard // someone is typing there
	}
	defer progress.clear()
	return publishLines(input, &idPrinter{out: terminal.Writer{To: os.Stdout}, progress: progress}, topic.name, c.messageFlags, func(request *pubsubpb.PublishRequest) ([]string, error) {
		return topic.publish(ctx, request)
	})
}

// readAhead is the most input that one read adds to a batch.
const readAhead = 1 << 20

type sendFunc func(*pubsubpb.PublishRequest) (ids []string, err error)

// publishLines publishes input a batch at a time, each ordering key in order, and writes the
// IDs to out. Every line before a faulty one is published.
func publishLines(input io.Reader, out io.Writer, topic string, flags messageFlags, send sendFunc) error {
	b := &batcher{topic: topic, send: send, out: out, room: message.MaxRequestBytes - proto.Size(&pubsubpb.PublishRequest{Topic: topic})}
	err := flags.eachMessage(bufio.NewReaderSize(flushFirst{input, b}, readAhead), func(number int, m message.Message) error {
		return b.add(number, &pubsubpb.PubsubMessage{Data: m.Data, Attributes: m.Attributes.Map(), OrderingKey: m.OrderingKey})
	})
	if flushErr := b.flush(); flushErr != nil {
		err = flushErr
	}
	if err != nil && b.published > 0 {
		return fmt.Errorf("%w (published up to line %d, %d in all)", err, b.publishedLine, b.published)
	}
	return err
}

// flushFirst sends the batch before each read, which may block, so no message
// waits for a slow pipe's next line.
type flushFirst struct {
	input io.Reader
	batch *batcher
}

func (f flushFirst) Read(p []byte) (int, error) {
	if err := f.batch.flush(); err != nil {
		return 0, err
	}
	return f.input.Read(p)
}

// A batcher gathers messages into requests within Pub/Sub's limits.
type batcher struct {
	topic string
	send  sendFunc
	out   io.Writer
	room  int // for the messages of one request, in bytes

	pending      []*pubsubpb.PubsubMessage
	pendingSize  int
	pendingLines []int

	published     int
	publishedLine int
	err           error // once set, nothing more is sent
}

func (b *batcher) add(line int, m *pubsubpb.PubsubMessage) error {
	size := proto.Size(&pubsubpb.PublishRequest{Messages: []*pubsubpb.PubsubMessage{m}})
	if size > b.room {
		return lineTooLong(line)
	}
	if len(b.pending) == message.MaxRequestMessages || b.pendingSize+size > b.room {
		if err := b.flush(); err != nil {
			return err
		}
	}
	b.pending, b.pendingSize, b.pendingLines = append(b.pending, m), b.pendingSize+size, append(b.pendingLines, line)
	return nil
}

func (b *batcher) flush() error {
	if b.err != nil || len(b.pending) == 0 {
		return b.err
	}
	var ids []string
	ids, b.err = b.sendByKey()
	if b.err != nil {
		return b.err
	}
	b.published, b.publishedLine = b.published+len(b.pending), b.pendingLines[len(b.pending)-1]
	b.pending, b.pendingSize, b.pendingLines = nil, 0, nil
	_, b.err = fmt.Fprintln(b.out, strings.Join(ids, "\n"))
	return b.err
}

// keysAtOnce is how many requests of one batch are in flight.
const keysAtOnce = 64

// sendByKey sends the pending messages in a request for each ordering key, as Pub/Sub requires.
func (b *batcher) sendByKey() ([]string, error) {
	positions := map[string][]int{}
	for i, m := range b.pending {
		positions[m.OrderingKey] = append(positions[m.OrderingKey], i)
	}
	ids := make([]string, len(b.pending))
	var sending errgroup.Group
	sending.SetLimit(keysAtOnce)
	for _, ofKey := range positions {
		sending.Go(func() error {
			request := &pubsubpb.PublishRequest{Topic: b.topic}
			for _, i := range ofKey {
				request.Messages = append(request.Messages, b.pending[i])
			}
			given, err := b.send(request)
			for n, id := range given[:min(len(given), len(ofKey))] {
				ids[ofKey[n]] = id
			}
			return err
		})
	}
	err := sending.Wait()
	var stored []string
	for i, id := range ids {
		if err != nil && id != "" {
			stored = append(stored, strconv.Itoa(b.pendingLines[i]))
		}
	}
	if len(stored) > 0 {
		err = fmt.Errorf("%w; leave out these later lines when you resume, as their ordering keys were stored: %s", err, strings.Join(stored, " "))
	}
	return ids, err
}
