package seglog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sidepost/sidepost/internal/disk/disktest"
	"github.com/sidepost/sidepost/message"
)

const base uint64 = 1_800_000_000_000_000

var fresh = Manifest{End: base}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pathOf is the path of a segment of the log in the folder "t".
func pathOf(first uint64) string { return filepath.Join("t", fileName(first)) }

func open(t testing.TB, dir string, m Manifest, o Options) *Log {
	t.Helper()
	l, err := Open(dir, m, o)
	check(t, err)
	t.Cleanup(func() { check(t, l.Close()) })
	return l
}

// numbered returns messages whose data starts with the number they should get.
func numbered(first uint64, count, size int) []message.Message {
	msgs := make([]message.Message, count)
	for i := range msgs {
		msgs[i].Data = append(le.AppendUint64(nil, first+uint64(i)), bytes.Repeat([]byte{'x'}, size-8)...)
	}
	return msgs
}

// fill appends commits of count numbered messages each.
func fill(t testing.TB, l *Log, commits, count, size int) {
	t.Helper()
	for range commits {
		_, err := l.Append(numbered(l.End(), count, size))
		check(t, err)
	}
}

func read(r *Reader, seq uint64, ahead int) (m message.Message, err error) {
	record, err := r.Read(seq, ahead)
	if err == nil {
		err = new(message.Decoder).Decode(record.Body, &m)
	}
	return m, err
}

func wantNumbered(t *testing.T, l *Log, first, end uint64) {
	t.Helper()
	r := l.Reader()
	defer r.Close()
	for seq := first; seq < end; seq++ {
		m, err := read(r, seq, int(end-seq-1))
		check(t, err)
		if got := le.Uint64(m.Data); got != seq {
			t.Fatalf("record %d holds message %d", seq, got)
		}
	}
}

func readError(l *Log, seq uint64) error {
	r := l.Reader()
	defer r.Close()
	_, err := r.Read(seq, 0)
	return err
}

func TestRoundTrip(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "topic")
	l := open(t, dir, fresh, Options{})
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("an empty log made its folder: %v", err)
	}
	msgs := []message.Message{
		{Data: []byte("a"), OrderingKey: "k", Attributes: message.Attributes{{Key: "x", Value: "y"}}},
		{},
		{Data: bytes.Repeat([]byte("big"), windowBytes)},
		{Data: []byte("z")},
	}
	if first, err := l.Append(msgs); first != base || err != nil {
		t.Fatalf("Append = %d, %v", first, err)
	}
	check(t, l.Close())
	if _, err := l.Append(msgs); !errors.Is(err, ErrClosed) || !errors.Is(readError(l, base), ErrClosed) {
		t.Fatalf("a closed log still works: %v", err)
	}

	l = open(t, dir, l.Manifest(), Options{})
	r := l.Reader()
	defer r.Close()
	for _, i := range []int{0, 1, 1, 0, 3, 2, 3} {
		got, err := read(r, base+uint64(i), 5)
		if err != nil || !reflect.DeepEqual(got, msgs[i]) {
			t.Errorf("message %d differs: %v", i, err)
		}
	}
	for _, seq := range []uint64{base - 1, base + 4} {
		if err := readError(l, seq); !errors.Is(err, ErrGone) {
			t.Errorf("Read(%d) = %v", seq, err)
		}
	}
	if info, err := os.Stat(l.path(base)); err != nil || info.Size() != l.Bytes() {
		t.Errorf("Bytes = %d, file is %v, %v", l.Bytes(), info, err)
	}
}

func TestWaitingAppendsShareOneSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fs, commits := disktest.New(), make(chan struct{}, 100)
		l := open(t, "t", fresh, Options{FS: fs, OnAppend: func() { commits <- struct{}{} }})
		fill(t, l, 1, 1, 8)
		gate := make(chan struct{})
		fs.Before = func(op string) error {
			if op == "sync" {
				<-gate
			}
			return nil
		}
		var writers sync.WaitGroup
		for i := range uint64(20) {
			writers.Go(func() {
				if first, err := l.Append(numbered(base+1+2*i, 2, 8)); first != base+1+2*i || err != nil {
					t.Errorf("Append %d = %d, %v", i, first, err)
				}
			})
			synctest.Wait()
		}
		if l.End() != base+1 || !errors.Is(readError(l, base+1), ErrGone) {
			t.Error("a record is visible before its sync")
		}
		close(gate)
		writers.Wait()
		if len(commits) != 3 {
			t.Errorf("%d commits, want the first, the blocked one and one for the rest", len(commits))
		}
		wantNumbered(t, l, base, base+41)
	})
}

func TestAppendReadAndRetireConcurrently(t *testing.T) {
	fs := disktest.New()
	l := open(t, "t", fresh, Options{FS: fs, SegmentBytes: 4 << 10})
	var workers sync.WaitGroup
	var retiring sync.Mutex // calls of Retire must not overlap
	for worker := range 8 {
		workers.Go(func() {
			for i := range 200 {
				data := fmt.Appendf(nil, "%d/%0200d", worker, i)
				seq, err := l.Append([]message.Message{{}, {Data: data}})
				r := l.Reader()
				m, readErr := read(r, seq+1, 3)
				if err != nil || !errors.Is(readErr, ErrGone) && !bytes.Equal(m.Data, data) {
					t.Errorf("read back %q: %v, %v", m.Data, err, readErr)
				}
				if _, err := r.Read(base+rand.Uint64N(seq+1-base), 0); err != nil && !errors.Is(err, ErrGone) {
					t.Error(err)
				}
				r.Close()
				if i%20 == 0 {
					retiring.Lock()
					retired := l.Retire(func(s Span) bool { return s.First%3 != 0 }, math.MaxInt)
					retiring.Unlock()
					if err := errors.Join(l.Remove(retired), l.Seal()); err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	workers.Wait()
	check(t, l.Close())
	if l.End() != base+3200 || fs.Opened != 0 {
		t.Errorf("%d records, %d files open", l.End()-base, fs.Opened)
	}
}

func TestBacklogKeepsFewFilesOpenAndReadsInWindows(t *testing.T) {
	fs := disktest.New()
	l := open(t, "t", fresh, Options{FS: fs, SegmentBytes: 50 << 10})
	fill(t, l, 3*maxRecent, 100, 1000)
	wantNumbered(t, l, base, l.End())
	for range 200 {
		seq := base + rand.Uint64N(l.End()-base)
		wantNumbered(t, l, seq, seq+1)
	}
	if fs.Opened > maxRecent {
		t.Errorf("%d files are open", fs.Opened)
	}

	r, seq := l.Reader(), base
	defer r.Close()
	_, err := r.Read(seq, 99)
	check(t, err)
	fs.Before = func(op string) error { return fmt.Errorf("%s inside the window", op) }
	if allocs := testing.AllocsPerRun(98, func() { seq++; _, err := r.Read(seq, 0); check(t, err) }); allocs != 0 {
		t.Errorf("%v allocations per read", allocs)
	}
}

func TestRetire(t *testing.T) {
	fs := disktest.New()
	o := Options{FS: fs, SegmentBytes: 1000}
	l := open(t, "t", fresh, o)
	fill(t, l, 7, 5, 100) // three sealed segments of ten, and five records more
	if got := l.Active(); got != (Span{base + 30, base + 35}) {
		t.Fatalf("Active = %v", got)
	}
	retired := l.Retire(func(s Span) bool { return s.First == base || s.First == base+20 }, math.MaxInt)
	want := []Span{{base, base + 10}, {base + 20, base + 35}}
	if len(retired) != 1 || !slices.Equal(l.Spans(), want) || !errors.Is(readError(l, base+15), ErrGone) {
		t.Fatalf("retired %v, leaving %v", retired, l.Spans())
	}

	// A crash before Remove: the old manifest still works, and the new one cleans up.
	wantNumbered(t, open(t, "t", fresh, o), base, base+35)
	l = open(t, "t", l.Manifest(), o)
	if !slices.Equal(l.Spans(), want) || fs.Files[pathOf(base+10)] != nil {
		t.Fatalf("reopened with %v and %d files", l.Spans(), len(fs.Files))
	}

	check(t, l.Seal())
	check(t, l.Remove(l.Retire(func(Span) bool { return false }, math.MaxInt)))
	if l.Bytes() != 0 || len(fs.Files) != 0 || l.Active() != (Span{base + 35, base + 35}) {
		t.Fatalf("%d bytes in %d files are left", l.Bytes(), len(fs.Files))
	}
	l = open(t, "t", l.Manifest(), o)
	fill(t, l, 1, 1, 8)
	wantNumbered(t, l, base+35, base+36)
}

func TestSeqAt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := Options{FS: disktest.New(), SegmentBytes: 40 << 10}
		l, start := open(t, "t", fresh, o), time.Now()
		for range 50 {
			fill(t, l, 1, 3, 1000)
			time.Sleep(time.Second)
		}
		l = open(t, "t", l.Manifest(), o)
		for second := range uint64(51) {
			for _, early := range []time.Duration{0, time.Microsecond, time.Second - 1} {
				got, err := l.SeqAt(start.Add(time.Duration(second)*time.Second - early))
				if got != base+3*second || err != nil {
					t.Errorf("SeqAt(%ds - %v) = %d, %v", second, early, got-base, err)
				}
			}
		}
	})
}

func TestTimeNeverGoesBackwards(t *testing.T) {
	future := timeOf(time.Now().Add(time.Hour).UnixMilli())
	l := open(t, "t", Manifest{End: base, Newest: future}, Options{FS: disktest.New()})
	fill(t, l, 1, 1, 8)
	r := l.Reader()
	defer r.Close()
	if record, err := r.Read(base, 0); err != nil || !record.Time.Equal(future) {
		t.Errorf("published at %v, %v", record.Time, err)
	}
}

func TestResumesAfterFailedWrite(t *testing.T) {
	for _, failing := range [][]string{{"write"}, {"sync"}, {"write", "truncate"}} {
		for _, earlier := range []int{0, 2} {
			fs := disktest.New()
			l := open(t, "t", fresh, Options{FS: fs})
			fill(t, l, earlier, 1, 100)
			before := l.Manifest()
			fs.Before = func(op string) error {
				if slices.Contains(failing, op) {
					return syscall.ENOSPC
				}
				return nil
			}
			for range 2 {
				if _, err := l.Append(numbered(0, 9, 100)); !errors.Is(err, syscall.ENOSPC) {
					t.Fatalf("%v fails, but Append = %v", failing, err)
				}
			}
			if !reflect.DeepEqual(l.Manifest(), before) || !errors.Is(readError(l, before.End), ErrGone) {
				t.Fatalf("%v fails, but the log changed", failing)
			}

			fs.Before = nil
			fill(t, l, 1, 1, 100)
			l = open(t, "t", before, Options{FS: fs})
			if l.End() != before.End+1 {
				t.Errorf("after %v failed, %d records were added", failing, l.End()-before.End)
			}
			wantNumbered(t, l, base, l.End())
		}
	}
}

func TestManifestEncoding(t *testing.T) {
	l := open(t, "t", fresh, Options{FS: disktest.New(), SegmentBytes: 1000})
	fill(t, l, 7, 5, 100)
	l.Retire(func(s Span) bool { return s.First != base+10 }, math.MaxInt)
	for _, want := range []Manifest{fresh, l.Manifest()} {
		b := want.Encode()
		var got Manifest
		if err := got.Decode(b); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
		if got.Decode(b[:len(b)-1]) == nil {
			t.Error("a cut manifest was accepted")
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	l := open(b, filepath.Join(b.TempDir(), "t"), fresh, Options{})
	msgs := numbered(0, 100, 1024)
	b.SetBytes(100 << 10)
	b.SetParallelism(8)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := l.Append(msgs); err != nil {
				b.Error(err)
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	const records = 50_000
	l := open(b, filepath.Join(b.TempDir(), "t"), fresh, Options{})
	fill(b, l, records/1000, 1000, 1024)
	for name, walk := range map[string]struct{ step, ahead int }{"sequential": {1, 1000}, "random": {7919, 0}} {
		b.Run(name, func(b *testing.B) {
			r := l.Reader()
			defer r.Close()
			for i := 0; b.Loop(); i = (i + walk.step) % records {
				if _, err := r.Read(base+uint64(i), walk.ahead); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
