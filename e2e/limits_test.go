package e2e

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
)

// wantPeakBelow checks the most memory that the process has had, where the system tells it.
func (p *process) wantPeakBelow(mebibytes int) {
	p.t.Helper()
	if withRace { // the detector takes several times the memory
		return
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		p.t.Skip("this system does not tell a process's peak memory")
	}
	var peak int
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &peak)
	must(p.t, err)
	if p.t.Logf("peak memory: %d MiB", peak>>10); peak>>10 >= mebibytes {
		p.t.Errorf("want a peak below %d MiB", mebibytes)
	}
}

var largest = &pubsubpb.PublishRequest{Topic: topic, Messages: []*pubsubpb.PubsubMessage{{Data: bytes.Repeat([]byte("x"), 9_990_000)}}}

func TestManyOfTheLargestPublishesAtOnce(t *testing.T) {
	p := start(t, "SIDEPOST_TOPIC=events")
	var publishers sync.WaitGroup
	for range 25 {
		c := p.client()
		for range 3 {
			publishers.Go(func() {
				if _, err := pubsubpb.NewPublisherClient(c.conn).Publish(c.ctx, largest); err != nil {
					t.Error(err)
				}
			})
		}
	}
	publishers.Wait()
	p.wantPeakBelow(600) // of 750 MB sent
}

func TestSlowPublishersHoldUpNoSmallRequest(t *testing.T) {
	t.Parallel()
	p := start(t, "SIDEPOST_TOPIC=events")
	almostAll := bytes.Repeat([]byte(" "), 9_000_000)
	var publishers sync.WaitGroup
	for range 100 {
		conn, err := net.Dial("tcp", p.API)
		must(t, err)
		defer conn.Close()
		must(t, conn.SetDeadline(time.Now().Add(3*time.Second)))
		publishers.Go(func() {
			fmt.Fprintf(conn, "POST /v1/%s:publish HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10000000\r\n\r\n", topic)
			_, _ = conn.Write(almostAll) // most are made to wait
		})
	}
	publishers.Wait()
	c := p.client()
	c.publish("small")
	c.pullTexts("small")
	p.wantPeakBelow(500) // of 900 MB offered
}

func TestClientThatNeverReadsHoldsLittle(t *testing.T) {
	p := start(t, "SIDEPOST_TOPIC=events")
	c := p.client()
	stream, err := pubsubpb.NewSubscriberClient(c.conn).StreamingPull(c.ctx)
	must(t, err)
	must(t, stream.Send(&pubsubpb.StreamingPullRequest{Subscription: subscription, StreamAckDeadlineSeconds: 600}))
	publisher := p.client()
	for range 300 {
		must(t, publisher.tryPublish(strings.Repeat("x", 1<<20)))
	}
	if len(publisher.pull(subscription, 1)) == 0 {
		t.Error("another client got nothing")
	}
	p.wantPeakBelow(150)
}

func TestHugeListsAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	t.Parallel()
	p := start(t, "SIDEPOST_TOPIC=events")
	c := p.client()
	body := `{"messages":[` + strings.Repeat("{},", 3_000_000) + "{}]}"
	p.rest("POST topics/events:publish", body, 400, "INVALID_ARGUMENT", "send less")

	_, err := pubsubpb.NewSubscriberClient(c.conn).Acknowledge(c.ctx, &pubsubpb.AcknowledgeRequest{Subscription: subscription, AckIds: make([]string, 4_000_000)})
	wantStatus(t, err, codes.InvalidArgument, "send less")
	p.wantPeakBelow(150)
}
