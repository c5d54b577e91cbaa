package broker_test

import (
	"log/slog"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/internal/disk/disktest"
	"github.com/sidepost/sidepost/message"
)

const volumeBytes = 256 << 10

func smallVolume() *disktest.FS {
	fs := disktest.New()
	fs.SetCapacity(volumeBytes)
	return fs
}

func (r *rig) tryPublish() error {
	_, err := r.b.Publish(topic, []message.Message{{Data: []byte(filler)}})
	return err
}

// fillDisk publishes until it is refused, and returns how many were confirmed.
func (r *rig) fillDisk() (confirmed int) {
	r.Helper()
	for r.tryPublish() == nil {
		confirmed++
	}
	if confirmed < volumeBytes/len(filler)/4 {
		r.Fatalf("only %d messages fit", confirmed)
	}
	r.wantFull()
	return confirmed
}

func (r *rig) wantFull() {
	r.Helper()
	synctest.Sleep(time.Second)
	err := r.tryPublish()
	r.wantCode(err, codes.ResourceExhausted)
	equal(r, err.Error()+" names the cause", strings.Contains(err.Error(), "the disk is full"), true)
}

func TestFullDiskDrainsThroughDeadLetters(t *testing.T) {
	var log strings.Builder
	scenario(t, broker.Options{FS: smallVolume(), Log: slog.New(slog.NewTextHandler(&log, nil))}, func(r *rig) {
		c := r.subscribe("s", &settings{DeadLetterPolicy: deadAfter(1)})
		dead := r.subscribe("dead", &settings{Topic: deadTopic})
		confirmed := r.fillDisk()
		for range confirmed {
			c.nack(c.pull(1, time.Second)...)
			synctest.Sleep(time.Second)
		}
		c.wantBacklog(0)
		dead.wantBacklog(confirmed)
		r.wantFull()
		dead.ack(dead.pull(1000, time.Second)...)
		synctest.Sleep(time.Second)
		r.publish("more")
		equal(r, "errors logged", strings.Count(log.String(), "level=ERROR"), 1)
		equal(r, "recoveries logged", strings.Count(log.String(), "accepting publishes again"), 1)
	})
}

func TestFullDiskStaysFullAcrossARestartUntilSpaceReturns(t *testing.T) {
	fs := smallVolume()
	scenario(t, broker.Options{FS: fs}, func(r *rig) {
		c := r.subscribe("s", &settings{})
		confirmed := r.fillDisk()
		r.restart()
		r.wantFull()
		fs.SetCapacity(2 * volumeBytes)
		synctest.Sleep(time.Second)
		r.publish("more")
		c.wantBacklog(confirmed + 1)
	})
}

func TestDeadLetterCanBeFirstToFindTheDiskFull(t *testing.T) {
	fs := smallVolume()
	scenario(t, broker.Options{FS: fs}, func(r *rig) {
		c := r.subscribe("s", &settings{DeadLetterPolicy: deadAfter(1)})
		dead := r.subscribe("dead", &settings{Topic: deadTopic})
		r.publish(filler)
		space, err := fs.Space(r.dir)
		r.must(err)
		fs.SetCapacity(space.Total - space.Free)
		c.nack(c.expect(filler)...)
		dead.wantBacklog(1)
	})
}

// underQuota hides the size of its volume, so that all the backlog is in the active segment.
type underQuota struct{ disk.FS }

func (underQuota) Space(string) (disk.Space, error) {
	return disk.Space{Total: 1 << 40, Free: 1 << 40}, nil
}

func TestQuotaSmallerThanTheReserveFillsAndDrains(t *testing.T) {
	scenario(t, broker.Options{FS: underQuota{smallVolume()}}, func(r *rig) {
		c := r.subscribe("s", &settings{})
		for range 2 {
			c.ack(c.pull(r.fillDisk(), time.Second)...)
			synctest.Sleep(time.Second)
		}
	})
}

func TestReserveIsTwoSegments(t *testing.T) {
	for maxBytes, want := range map[int64]int64{0: 32 << 20, 1 << 20: 256 << 10} {
		fs := disktest.New()
		scenario(t, broker.Options{FS: fs, MaxBytes: maxBytes}, func(r *rig) {
			entries, err := fs.List(filepath.Clean(r.dir))
			r.must(err)
			equal(r, "files", len(entries), 1)
			equal(r, "reserve", entries[0], disk.Entry{Name: "reserve", Size: want})
		})
	}
}

func TestFailedSyncConfirmsAndDeliversNothing(t *testing.T) {
	for _, fault := range []error{syscall.EIO, syscall.ENOSPC, syscall.EDQUOT} {
		fs := disktest.New()
		scenario(t, broker.Options{FS: fs}, func(r *rig) {
			c := r.subscribe("s", &settings{})
			r.publish("before")
			synctest.Sleep(time.Second)
			fs.Before = func(op string) error {
				if op == "sync" {
					return fault
				}
				return nil
			}
			for range 2 {
				r.wantCode(r.tryPublish(), codes.ResourceExhausted)
				synctest.Sleep(time.Second)
			}
			c.nack(c.expect("before")...)
			synctest.Sleep(time.Second)
			fs.Before = nil
			r.publish("after")
			r.restart()
			c.expect("before after")
		})
	}
}
