package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
)

const (
	project = "projects/bench"
	topic   = project + "/topics/orders"

	topicField    = 1 // of PublishRequest
	ackIDField    = 1 // of ReceivedMessage
	receivedField = 2 // of ReceivedMessage
	dataField     = 1 // of PubsubMessage
)

// pubsubClient speaks Pub/Sub's API in encoded bytes, to cost less than the broker it measures.
type pubsubClient struct {
	*grpc.ClientConn
	subscription string // the one it drains
}

func embeddedBroker(p program) brokerProgram[pubsubClient] {
	return brokerProgram[pubsubClient]{p, func(cmd *exec.Cmd, port string) error {
		cmd.Env = append(cmd.Env, "SIDEPOST_API_ADDRESS=127.0.0.1:"+port, "SIDEPOST_HEALTH_ADDRESS="+anyPort, "SIDEPOST_ADMIN_ADDRESS="+anyPort)
		return nil
	}, connectPubSub}
}

// declaringBroker is a Sidepost on any source that takes publishes, whose settings declare the topic.
func declaringBroker(p program, configure func(*exec.Cmd) error) brokerProgram[pubsubClient] {
	broker := embeddedBroker(p).also(configure)
	broker.connect = func(ctx context.Context, address string) (pubsubClient, error) {
		return dialPubSub(address, func(c pubsubpb.PublisherClient) error {
			_, err := c.GetTopic(ctx, &pubsubpb.GetTopicRequest{Topic: topic})
			return err
		})
	}
	return broker
}

func emulatorBroker(p program) brokerProgram[pubsubClient] {
	return brokerProgram[pubsubClient]{p, func(cmd *exec.Cmd, port string) error {
		cmd.Env = append(cmd.Env, "PATH="+os.Getenv("PATH"), "JAVA_HOME="+os.Getenv("JAVA_HOME")) // its script looks for Java
		cmd.Args = append(cmd.Args, "--host=127.0.0.1", "--port="+port)
		return nil
	}, connectPubSub}
}

// installedEmulator returns the emulator beside gcloud, or "". It does not run
// gcloud, which would probe for a metadata server.
func installedEmulator() string {
	gcloud, err := exec.LookPath("gcloud")
	if err == nil {
		gcloud, err = filepath.EvalSymlinks(gcloud)
	}
	if err != nil {
		return ""
	}
	path, _ := exec.LookPath(filepath.Join(gcloud, "../../platform/pubsub-emulator/bin/cloud-pubsub-emulator")) // empty if absent
	return path
}

func connectPubSub(ctx context.Context, address string) (pubsubClient, error) {
	return dialPubSub(address, func(c pubsubpb.PublisherClient) error {
		_, err := c.ListTopics(ctx, &pubsubpb.ListTopicsRequest{Project: project})
		return err
	})
}

// dialPubSub returns a client whose first call, probe, has succeeded.
func dialPubSub(address string, probe func(pubsubpb.PublisherClient) error) (pubsubClient, error) {
	const window = 16 << 20
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window),
		grpc.WithReadBufferSize(256<<10), grpc.WithWriteBufferSize(256<<10),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(wire.Codec{}), grpc.MaxCallRecvMsgSize(2*window)))
	if err != nil {
		return pubsubClient{}, err
	}
	if err := probe(pubsubpb.NewPublisherClient(conn)); err != nil {
		return pubsubClient{}, errors.Join(err, conn.Close())
	}
	return pubsubClient{conn, subscription}, nil
}

func (c pubsubClient) create(ctx context.Context) error {
	if _, err := pubsubpb.NewPublisherClient(c).CreateTopic(ctx, &pubsubpb.Topic{Name: topic}); err != nil {
		return err
	}
	_, err := pubsubpb.NewSubscriberClient(c).CreateSubscription(ctx, &pubsubpb.Subscription{Name: subscription, Topic: topic})
	return err
}

// batchOf is how many payloads of a size go in a request, with room for base64.
func batchOf(size int) int { return max(1, min(publishBatch, message.MaxRequestBytes/2/size)) }

// publish numbers the copies of message 0, which may be in any encoding.
func (c pubsubClient) publish(ctx context.Context, payload order, count int) error {
	encoded, err := proto.Marshal(&pubsubpb.PublishRequest{Messages: []*pubsubpb.PubsubMessage{{Data: payload, Attributes: orderAttributes}}})
	if err != nil {
		return err
	}
	header := wire.AppendField(nil, topicField, topic)
	batch, stamp := batchOf(len(payload)), bytes.Index(encoded, []byte(firstNumber))

	var claimed atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range publishRequests {
		group.Go(func() error {
			// A confirm shows that the request has been sent, so its memory can be used again.
			buffer := slices.Concat(header, bytes.Repeat(encoded, batch))
			for {
				first := int(claimed.Add(int64(batch))) - batch
				size := min(batch, count-first)
				if size <= 0 {
					return nil
				}
				for i := range size {
					stampNumber(buffer[len(header)+i*len(encoded)+stamp:], first+i)
				}
				if err := c.send(ctx, buffer[:len(header)+size*len(encoded)], size); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

func (c pubsubClient) send(ctx context.Context, request wire.Raw, count int) error {
	ctx, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	var response wire.Raw
	if err := c.Invoke(ctx, "/google.pubsub.v1.Publisher/Publish", &request, &response); err != nil {
		return err
	}
	confirmed := 0
	for ids := wire.Read(response); ids.Next(); {
		confirmed++
	}
	if confirmed != count {
		return fmt.Errorf("%d of %d messages were confirmed", confirmed, count)
	}
	return nil
}

func (c pubsubClient) subscribe(ctx context.Context) (pubsubpb.Subscriber_StreamingPullClient, error) {
	stream, err := pubsubpb.NewSubscriberClient(c).StreamingPull(ctx)
	if err != nil {
		return nil, err
	}
	return stream, stream.Send(&pubsubpb.StreamingPullRequest{Subscription: c.subscription, StreamAckDeadlineSeconds: 60, MaxOutstandingMessages: drainOutstanding})
}

func (c pubsubClient) drain(ctx context.Context, l *ledger) error {
	stream, err := c.subscribe(ctx)
	if err != nil {
		return err
	}
	for l.unacked.Load() > 0 {
		var response, acks wire.Raw
		if err := stream.RecvMsg(&response); err != nil {
			return err
		}
		for f := wire.Read(response); f.Next(); {
			if f.Number == 1 { // received_messages
				l.consume(field(field(f.Bytes, receivedField), dataField))
				acks = wire.AppendField(acks, ackIDsField, field(f.Bytes, ackIDField))
			}
		}
		if err := stream.SendMsg(&acks); err != nil {
			return err
		}
	}
	// The broker ends a half-closed stream after it has read every ack.
	for err = stream.CloseSend(); err == nil; {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// field returns the first length-delimited field with this number, or nil.
func field(encoded []byte, number protowire.Number) []byte {
	for f := wire.Read(encoded); f.Next(); {
		if f.Number == number {
			return f.Bytes
		}
	}
	return nil
}
