//go:build linux

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
)

// smallVolume mounts 8 MiB, which is less than the usual reserve.
func smallVolume(t *testing.T) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=8m"); err != nil {
		t.Skipf("cannot mount a small volume: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func TestFullVolumeDrainsAndResumes(t *testing.T) {
	t.Parallel()
	volume := smallVolume(t)
	ballast := filepath.Join(volume, "ballast")
	must(t, os.WriteFile(ballast, make([]byte, 2<<20), 0o600))
	var rejecting atomic.Bool
	app := serve(t, func(p push) int {
		for !rejecting.Load() && p.hold(patience/1000) {
		}
		return http.StatusInternalServerError
	})
	p := start(t, app.variable(), fiveAttempts, "SIDEPOST_DATA_DIR="+filepath.Join(volume, "data"))
	c := p.client()

	// The raw client does not retry a refusal.
	publish := func() error {
		_, err := pubsubpb.NewPublisherClient(c.conn).Publish(c.ctx, &pubsubpb.PublishRequest{
			Topic: topic, Messages: []*pubsubpb.PubsubMessage{{Data: make([]byte, 64<<10)}},
		})
		return err
	}
	confirmed := 0
	fill := func() {
		for publish() == nil {
			confirmed++
		}
		wantStatus(t, publish(), codes.ResourceExhausted, "the disk is full", "SIDEPOST_DATA_DIR")
	}
	resumed := func() {
		eventually(t, "publishing to resume", func() bool { return publish() == nil })
		confirmed++
	}
	fill()
	p.awaitLog("refusing publishes")
	if n := strings.Count(p.log.String(), "refusing publishes"); n != 1 {
		t.Errorf("the refusal was logged %d times", n)
	}
	must(t, os.Remove(ballast))
	resumed()
	fill()

	rejecting.Store(true)
	for letters := 0; letters < confirmed; {
		var ackIDs []string
		for _, m := range c.pull(deadSubscription, 1) {
			ackIDs = append(ackIDs, m.AckId)
		}
		must(t, c.SubscriptionAdminClient.Acknowledge(c.ctx, &pubsubpb.AcknowledgeRequest{Subscription: deadSubscription, AckIds: ackIDs}))
		letters += len(ackIDs)
	}
	resumed()
	p.stop()
}
