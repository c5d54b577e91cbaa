package broker_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/broker/archive"
	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/internal/disk/disktest"
)

// A busyWriter lets the broker work before each write.
type busyWriter struct {
	bytes.Buffer
	work func()
}

func (w *busyWriter) Write(p []byte) (int, error) {
	w.work()
	return w.Buffer.Write(p)
}

// backedUp returns a subscription with a backlog in several segments, and its words.
func backedUp(r *rig) (c client, words string) {
	c = r.subscribe("pull", &settings{})
	for i := range 6 {
		word := fmt.Sprint(i, filler[:80])
		r.publish(word)
		words += " " + word
	}
	return c, words[1:]
}

func (r *rig) backup() []byte {
	var saved bytes.Buffer
	r.must(r.b.Backup(&saved))
	return saved.Bytes()
}

func TestBackupKeepsItsMomentWhileTheBrokerMovesOn(t *testing.T) {
	scenario(t, broker.Options{SegmentBytes: 100}, func(r *rig) {
		c, words := backedUp(r)
		var highest uint64
		saved := &busyWriter{work: func() {
			r.publish("later")
			got := c.pull(1000, time.Millisecond)
			highest = idOf(r, got[len(got)-1])
			c.ack(got...)
			r.must(r.b.Sync())
		}}
		r.must(r.b.Backup(saved))
		synctest.Sleep(time.Minute)
		equal(r, "bytes left on disk", r.logBytes(), 0)

		r.dir = filepath.Join(r.TempDir(), "restored")
		r.must(broker.Restore(r.dir, saved))
		r.restart()
		r.publish("new")
		if id := idOf(r, c.expect(words + " new")[6]); id <= highest {
			r.Errorf("ID %d is not after %d", id, highest)
		}
	})
}

func TestCutOrDamagedArchiveLeavesNothing(t *testing.T) {
	scenario(t, broker.Options{SegmentBytes: 100}, func(r *rig) {
		backedUp(r)
		whole, dir := r.backup(), filepath.Join(r.TempDir(), "restored")
		flipped := func(at int) []byte {
			damaged := slices.Clone(whole)
			damaged[at] ^= 1
			return damaged
		}
		segments, checksums := bytes.LastIndex(whole, []byte(filler[:80])), bytes.LastIndex(whole, []byte("CHECKSUMS"))
		for i, bad := range [][]byte{
			nil, whole[:100], whole[:len(whole)/2], whole[:segments], whole[:checksums], whole[:checksums+520],
			flipped(3), flipped(len(whole) / 2), flipped(segments), flipped(checksums), flipped(checksums + 512),
		} {
			if err := broker.Restore(dir, bytes.NewReader(bad)); err == nil {
				r.Fatalf("archive %d was restored", i)
			}
			if _, err := os.Stat(dir); err == nil {
				r.Fatalf("archive %d left its folder", i)
			}
		}
		r.must(broker.Restore(dir, bytes.NewReader(whole)))
	})
}

func TestUnfinishedRestoreIsRefusedAndCanBeRepeated(t *testing.T) {
	scenario(t, broker.Options{}, func(r *rig) {
		c, words := backedUp(r)
		saved := r.backup()
		r.dir = r.TempDir()
		for _, name := range []string{"RESTORING", "state.db"} {
			r.must(os.WriteFile(filepath.Join(r.dir, name), nil, 0o600))
		}
		if _, err := broker.Open(r.dir, r.opts); err == nil || !strings.Contains(err.Error(), "restore") {
			r.Fatalf("opening gave %v", err)
		}
		r.must(broker.Restore(r.dir, bytes.NewReader(saved)))
		r.restart()
		c.expect(words)
	})
}

type collected struct{ *bytes.Buffer }

func (collected) Close() error { return nil }

func TestPowerCutInARestoreLeavesItsMarkOrEverything(t *testing.T) {
	scenario(t, broker.Options{SegmentBytes: 100}, func(r *rig) {
		backedUp(r)
		saved, files := r.backup(), map[string]*bytes.Buffer{}
		r.must(archive.Read(bytes.NewReader(saved), func(name string) (io.WriteCloser, error) {
			files[name] = new(bytes.Buffer)
			return collected{files[name]}, nil
		}))
		const dir = "/data"
		fs := disktest.New()
		r.must(fs.MakeDir(dir))
		_, err := fs.Create(dir + "/RESTORING")
		r.must(err)
		cuts := make(chan *disktest.FS, 10_000)
		cutPower := func(string) error {
			for range 4 {
				cuts <- fs.AfterPowerCut(rand.New(rand.NewPCG(powerCutSeed, uint64(len(cuts)))))
			}
			return nil
		}
		fs.Before = cutPower
		r.must(broker.Unpack(fs, dir, bytes.NewReader(saved), func() error { return nil }))
		r.must(cutPower("the end"))
		close(cuts)

		finished := 0
		for cut := range cuts {
			if left, _ := cut.List(dir); len(left) == 0 || slices.ContainsFunc(left, func(e disk.Entry) bool { return e.Name == "RESTORING" }) {
				continue
			}
			finished++
			for name, want := range files {
				file, err := cut.Open(dir + "/" + name)
				r.must(err)
				got, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<30))
				r.must(err)
				equal(r, name+" is whole", bytes.Equal(got, want.Bytes()), true)
			}
		}
		equal(r, "the last cuts find it finished", finished >= 4, true)
	})
}
