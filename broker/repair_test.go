package broker_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/sidepost/sidepost/broker"
)

// A wreck is a closed folder of three segments, in which c has acked a1.
type wreck struct {
	client
	segments []string
	state    string
	first    uint64
}

func wrecked(t *testing.T, run func(w wreck)) {
	scenario(t, broker.Options{SegmentBytes: 100}, func(r *rig) {
		w := wreck{client: r.subscribe("s", &settings{}), state: filepath.Join(r.dir, "state.db")}
		for _, words := range []string{"a1 a2 a3", "b1 b2 b3", "c1 c2"} {
			r.publish(words)
		}
		got := w.pull(2, time.Second)
		w.ack(got[0])
		w.nack(got[1])
		r.must(r.b.Close())
		var err error
		w.first, err = strconv.ParseUint(got[0].GetMessage().GetMessageId(), 10, 64)
		r.must(err)
		w.segments, err = filepath.Glob(filepath.Join(r.dir, "topics", "*", "*.seg"))
		r.must(err)
		time.Sleep(time.Hour)
		run(w)
	})
}

func (w wreck) edit(path string, change func([]byte) []byte) {
	content, err := os.ReadFile(path)
	w.must(err)
	w.must(os.WriteFile(path, change(content), 0o600))
}

func (w wreck) flip(path string, at int) {
	w.edit(path, func(b []byte) []byte { b[at] ^= 1; return b })
}

// spoil flips a bit in the first value of a bucket.
func (w wreck) spoil(bucket string) {
	db, err := bbolt.Open(w.state, 0o600, nil)
	w.must(err)
	w.must(db.Update(func(tx *bbolt.Tx) error {
		key, value := tx.Bucket([]byte(bucket)).Cursor().First()
		return tx.Bucket([]byte(bucket)).Put(key, append([]byte{value[0] ^ 1}, value[1:]...))
	}))
	w.must(db.Close())
}

func (r *rig) folderContent() map[string]string {
	files := map[string]string{}
	r.must(filepath.WalkDir(r.dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		files[path] = string(content)
		return err
	}))
	return files
}

func (r *rig) repair() (report string) {
	r.Helper()
	r.must(broker.Repair(r.dir, "p", func(line string) { report += line + "\n" }))
	return report
}

func (r *rig) wantHealthy() {
	r.Helper()
	before := r.folderContent()
	equal(r, "report on a healthy folder", r.repair(), "")
	equal(r, "folder is unchanged", maps.Equal(before, r.folderContent()), true)
}

func (w wreck) mend(wantReported string) {
	w.Helper()
	if report := w.repair(); !strings.Contains(report, wantReported) {
		w.Errorf("missing %q in:\n%s", wantReported, report)
	}
	w.wantHealthy()
	w.open()
}

func TestRepairOfALog(t *testing.T) {
	const second = 24 + 32 // where a file's second record starts
	remove := func(w wreck, path string) { w.must(os.Remove(path)) }
	flip := func(w wreck, path string) { w.flip(path, second+30) }
	cut := func(w wreck, path string) { w.must(os.Truncate(path, second+5)) }
	for name, c := range map[string]struct {
		segment, offset int
		damage          func(wreck, string)
		lost            uint64 // the first, counted from a1
		left            string
	}{
		"flipped bit":    {1, second, flip, 4, "a2 a3 b1 b3 c1 c2"},
		"flipped last":   {2, second, flip, 7, "a2 a3 b1 b2 b3 c1"},
		"cut":            {1, second, cut, 4, "a2 a3 b1 c1 c2"},
		"cut last":       {2, second, cut, 7, "a2 a3 b1 b2 b3 c1"},
		"missing first":  {0, 0, remove, 0, "b1 b2 b3 c1 c2"},
		"missing middle": {1, 0, remove, 3, "a2 a3 c1 c2"},
		"missing last":   {2, 0, remove, 6, "a2 a3 b1 b2 b3"},
	} {
		for _, interrupted := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " interrupted=", interrupted), func(t *testing.T) {
				wrecked(t, func(w wreck) {
					path := w.segments[c.segment]
					c.damage(w, path)
					before := w.folderContent()
					report := w.repair()
					if !strings.Contains(report, fmt.Sprintf("%s at byte %d", path, c.offset)) || !strings.Contains(report, fmt.Sprint(" ", w.first+c.lost)) {
						w.Errorf("the report is:\n%s", report)
					}
					if original, ok := before[path]; ok {
						copies, _ := filepath.Glob(filepath.Join(w.dir, "damaged", "*.seg.*"))
						equal(w.rig, "the copy", w.folderContent()[copies[0]], original)
					}
					if interrupted { // before its last step
						w.must(os.WriteFile(w.state, []byte(before[w.state]), 0o600))
					}
					w.mend("")
					w.ack(w.expect(c.left)...)
					w.wantBacklog(0)
					w.publish("new")
					w.restart()
					id, _ := strconv.ParseUint(w.expect("new")[0].GetMessage().GetMessageId(), 10, 64)
					equal(w.rig, "the next ID is new", id >= w.first+8, true)
				})
			})
		}
	}
}

func TestRepairOfTheState(t *testing.T) {
	const all, unacked = "a1 a2 a3 b1 b2 b3 c1 c2", "a2 a3 b1 b2 b3 c1 c2"
	spoil := func(bucket string) func(wreck) { return func(w wreck) { w.spoil(bucket) } }
	overwrite := func(from int) func(wreck) {
		return func(w wreck) {
			w.edit(w.state, func(b []byte) []byte { return append(b[:from], bytes.Repeat([]byte{0x55}, len(b)-from)...) })
		}
	}
	for name, c := range map[string]struct {
		damage         func(wreck)
		reported, left string
		recovered      bool
	}{
		"progress":     {spoil("progress"), "everything retained again", all, false},
		"failures":     {spoil("failures"), "attempts start again", unacked, false},
		"manifest":     {spoil("manifests"), "list of segments is lost", unacked, false},
		"topic":        {spoil("topics"), "it is now " + topic, unacked, false},
		"subscription": {spoil("subscriptions"), "a subscription is lost", all, true},
		"bucket name": {func(w wreck) {
			w.edit(w.state, func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("progress"), []byte("progresr")) })
		}, "everything retained again", all, false},
		"page length": {func(w wreck) {
			w.edit(w.state, func(b []byte) []byte {
				for at := 2 * os.Getpagesize(); at < len(b); at += os.Getpagesize() {
					b[at+15] ^= 0x80
				}
				return b
			})
		}, "runs past the end", unacked, false},
		"missing":     {func(w wreck) { w.must(os.Remove(w.state)) }, "belongs to no topic", all, true},
		"no database": {overwrite(0), "cannot be read at all", all, true},
		"bad pages":   {overwrite(2 * os.Getpagesize()), "a page is not valid", all, true},
		"cut":         {func(w wreck) { w.must(os.Truncate(w.state, int64(2*os.Getpagesize()))) }, "is rebuilt", all, true},
	} {
		t.Run(name, func(t *testing.T) {
			wrecked(t, func(w wreck) {
				c.damage(w)
				refused := w.TempDir() // bbolt keeps the lock of a file that it panics on
				w.must(os.CopyFS(refused, os.DirFS(w.dir)))
				w.wantRefused(refused, "sidepost repair")
				w.mend(c.reported)
				if c.recovered {
					w.name = w.b.Subscriptions()[0].Settings().GetName()
				}
				w.ack(w.expect(c.left)...)
				w.wantBacklog(0)
			})
		})
	}
}

func TestGarbledFormatFileIsMendedAsItsErrorSays(t *testing.T) {
	const line = "sidepost data format 2"
	for _, garbled := range []string{"\x00\x00\x00", "sidepost data format 0\n"} {
		wrecked(t, func(w wreck) {
			marker, remedy := filepath.Join(w.dir, "FORMAT"), "with the line "+strconv.Quote(line)
			w.must(os.WriteFile(marker, []byte(garbled), 0o600))
			w.wantRefused(w.dir, remedy)
			if err := broker.Repair(w.dir, "p", func(string) {}); err == nil || !strings.Contains(err.Error(), remedy) {
				w.Errorf("repair gave %v, want %q", err, remedy)
			}
			w.must(os.WriteFile(marker, []byte(line), 0o600))
			w.open()
			w.expect("a2 a3 b1 b2 b3 c1 c2")
		})
	}
}
