//go:build linux

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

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
	rejecting := make(chan struct{})
	app := serve(t, heldUntil(rejecting, func(p push) int {
		if p.text()[0] == '0' {
			return http.StatusBadRequest
		}
		return http.StatusOK
	}))
	p := start(t, app.variable(), withDeadLetters, "SIDEPOST_DATA_DIR="+filepath.Join(volume, "data"))
	c := p.client()

	confirmed := 0 // every fourth becomes a dead letter, and until then keeps its segment
	publish := func() error { return c.tryPublish(strings.Repeat(strconv.Itoa(confirmed%4), 64<<10)) }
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

	close(rejecting)
	for letters := 0; letters < (confirmed+3)/4; {
		var ackIDs []string
		for _, m := range c.pull(deadSubscription, 1) {
			ackIDs = append(ackIDs, m.AckId)
		}
		c.ack(deadSubscription, ackIDs...)
		letters += len(ackIDs)
	}
	resumed()
	p.stop()
}
