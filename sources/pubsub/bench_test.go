//go:build unix

package pubsub

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/proxy"
)

const floodVariable = "PUBSUB_BENCHMARK_FLOOD"

// BenchmarkPullAndAck reports this process's CPU time for a message of 1 KiB.
// The broker is a child process, so that its time is not counted.
func BenchmarkPullAndAck(b *testing.B) {
	if os.Getenv(floodVariable) != "" {
		flood(b)
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(b, err)
	defer listener.Close()
	socket, err := listener.File()
	must(b, err)
	defer socket.Close()
	child := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=PullAndAck")
	child.Env, child.ExtraFiles = append(os.Environ(), floodVariable+"=1"), []*os.File{socket}
	must(b, child.Start())
	defer func() { _, _ = child.Process.Kill(), child.Wait() }()

	conn, err := Dial(b.Context(), Target{EmulatorHost: listener.Addr().String()})
	must(b, err)
	defer conn.Close()
	source := New(conn, Options{Subscription: subscription})
	defer source.Close()
	source.Allow(proxy.Limits{Messages: 4096, Bytes: 32 << 20})

	var deliveries []proxy.Delivery
	var leases []proxy.Lease
	start := cpuTime(b)
	for b.Loop() {
		if len(deliveries) == 0 {
			deliveries, err = source.Receive(b.Context())
			must(b, err)
		}
		leases, deliveries = append(leases, deliveries[0].Lease), deliveries[1:]
		if len(leases) == 1000 {
			_, err = source.Settle(b.Context(), proxy.Ack, 0, leases)
			must(b, err)
			leases = leases[:0]
		}
	}
	b.ReportMetric(float64(cpuTime(b)-start)/float64(b.N), "cpu-ns/op")
}

// flood serves messages without end on the inherited socket, and accepts any other call.
func flood(b *testing.B) {
	var response pubsubpb.StreamingPullResponse
	for i := range 250 {
		response.ReceivedMessages = append(response.ReceivedMessages, &pubsubpb.ReceivedMessage{
			AckId: fmt.Sprintf("%0200d", i),
			Message: &pubsubpb.PubsubMessage{
				MessageId: "1800000000000000", Data: make([]byte, 1024), PublishTime: timestamppb.Now(),
				Attributes: map[string]string{"type": "order"},
			},
		})
	}
	encoded, err := proto.Marshal(&response)
	must(b, err)
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	must(b, err)
	handler := grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
		err := call.RecvMsg(new(wire.Raw))
		if method, _ := grpc.MethodFromServerStream(call); method != pubsubpb.Subscriber_StreamingPull_FullMethodName {
			return call.SendMsg(new(wire.Raw))
		}
		for err == nil {
			err = call.SendMsg((*wire.Raw)(&encoded))
		}
		return err
	})
	b.Fatal(grpc.NewServer(handler, grpc.ForceServerCodecV2(wire.Codec{})).Serve(listener))
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func must(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}
