package seglog

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sidepost/sidepost/internal/disk/disktest"
	"github.com/sidepost/sidepost/message"
)

// recordBytes is the size on disk of a numbered message of 100 bytes.
const recordBytes = headerSize + 2 + 100

func offsetOf(record int) int { return fileHeaderSize + record*recordBytes }

func isDamage(err error) bool {
	_, ok := errors.AsType[*Damage](err)
	return ok && strings.Contains(err.Error(), "sidepost repair")
}

// workload appends, checkpoints and reclaims until the first error. It returns
// the manifest last stored and the records that must survive.
func workload(o Options) (stored Manifest, confirmed Span, err error) {
	stored, confirmed = fresh, Span{base, base}
	l, err := Open("t", stored, o)
	for i := 0; i < 30 && err == nil; i++ {
		if _, err = l.Append(numbered(l.End(), 1+i%4, 100)); err != nil {
			break
		}
		confirmed.End = l.End()
		switch i % 10 {
		case 2:
			stored = l.Manifest()
		case 5:
			l, err = Open("t", stored, o) // as after a kill
		case 7:
			err = l.Seal()
		case 8:
			confirmed.First = confirmed.End - 1
			retired := l.Retire(func(s Span) bool { return s.End > confirmed.First }, math.MaxInt)
			stored = l.Manifest()
			err = l.Remove(retired)
		}
	}
	return stored, confirmed, err
}

func TestPowerCutAtEveryStep(t *testing.T) {
	errPower := errors.New("power cut")
	for step := 0; ; step++ {
		fs, left := disktest.New(), step
		fs.Before = func(string) error {
			if left--; left < 0 {
				return errPower
			}
			return nil
		}
		stored, confirmed, err := workload(Options{FS: fs, SegmentBytes: 700})
		if err != nil && !errors.Is(err, errPower) {
			t.Fatalf("step %d: %v", step, err)
		}
		for seed := range uint64(10) {
			o := Options{FS: fs.AfterPowerCut(rand.New(rand.NewPCG(seed, uint64(step)))), SegmentBytes: 700}
			l, err := Open("t", stored, o)
			if err != nil || l.End() < confirmed.End {
				t.Fatalf("step %d, seed %d: confirmed records are lost: %v", step, seed, err)
			}
			fill(t, l, 1, 2, 100)
			wantNumbered(t, open(t, "t", stored, o), confirmed.First, l.End())
		}
		if err == nil {
			return
		}
	}
}

func TestAdoptedRecordsAreSynced(t *testing.T) {
	fs := disktest.New()
	fill(t, open(t, "t", fresh, Options{FS: fs}), 1, 3, 100)
	f := fs.Files[pathOf(base)]
	f.Synced = f.Synced[:fileHeaderSize] // killed between write and sync
	if l := open(t, "t", fresh, Options{FS: fs}); l.End() != base+3 || !bytes.Equal(f.Synced, f.Data) {
		t.Error("readers can see records that a power cut would lose")
	}
}

func TestTornTailOrDamage(t *testing.T) {
	const damage, second = -1, base + 9
	flip := func(first uint64, offset int) func(*disktest.FS) {
		return func(fs *disktest.FS) { fs.Files[pathOf(first)].Data[offset] ^= 1 }
	}
	cut := func(first uint64, size int) func(*disktest.FS) {
		return func(fs *disktest.FS) { fs.Files[pathOf(first)].Data = fs.Files[pathOf(first)].Data[:size] }
	}
	remove := func(first uint64) func(*disktest.FS) {
		return func(fs *disktest.FS) { delete(fs.Files, pathOf(first)) }
	}
	// The log is five commits of three: nine records in one file and six in the next.
	for name, c := range map[string]struct {
		harm           func(*disktest.FS)
		stale, current int // records kept under either manifest
	}{
		"last record cut":           {cut(second, offsetOf(6)-1), 14, damage},
		"last commit's header":      {flip(second, offsetOf(3)+9), 12, damage},
		"last commit's first body":  {flip(second, offsetOf(3)+50), 12, damage},
		"earlier commit's body":     {flip(second, offsetOf(2)+50), damage, damage},
		"earlier commit's length":   {flip(second, offsetOf(0)+10), damage, damage},
		"file header":               {flip(second, 17), damage, damage},
		"end of the first file":     {flip(base, offsetOf(9)-1), damage, 15},
		"first file cut at record":  {cut(base, offsetOf(8)), damage, damage},
		"first file missing":        {remove(base), damage, damage},
		"last file missing":         {remove(second), 9, damage},
		"someone else's file":       {func(fs *disktest.FS) { fs.Files[filepath.Join("t", "1.seg")] = &disktest.File{} }, 15, 15},
		"zeros after the last sync": {func(fs *disktest.FS) { f := fs.Files[pathOf(second)]; f.Data = append(f.Data, make([]byte, 999)...) }, 15, 15},
	} {
		t.Run(name, func(t *testing.T) {
			for i, want := range []int{c.stale, c.current} {
				fs := disktest.New()
				o := Options{FS: fs, SegmentBytes: 1000}
				l := open(t, "t", fresh, o)
				fill(t, l, 5, 3, 100)
				check(t, l.Close())
				c.harm(fs)
				l, err := Open("t", []Manifest{fresh, l.Manifest()}[i], o)
				if want == damage {
					if !isDamage(err) || fs.Opened != 0 {
						t.Errorf("manifest %d: Open = %v, with %d files open", i, err, fs.Opened)
					}
				} else if err != nil || l.End() != base+uint64(want) {
					t.Errorf("manifest %d: want %d records: %v", i, want, err)
				}
			}
		})
	}
}

func TestPayloadIsNotTakenForACommit(t *testing.T) {
	other, fs := disktest.New(), disktest.New()
	fill(t, open(t, "t", fresh, Options{FS: other}), 5, 1, 100)
	_, err := open(t, "t", fresh, Options{FS: fs}).Append([]message.Message{{Data: other.Files[pathOf(base)].Data}})
	check(t, err)
	clear(fs.Files[pathOf(base)].Data[fileHeaderSize:][:headerSize])
	if l := open(t, "t", fresh, Options{FS: fs}); l.End() != base {
		t.Errorf("%d records", l.End()-base)
	}
}

func TestDamageInASealedSegmentHidesNoOtherRecord(t *testing.T) {
	for _, bad := range []int{0, 70, 199} {
		for _, within := range []int{9, 50} { // the length, the body
			fs := disktest.New()
			l := open(t, "t", fresh, Options{FS: fs})
			fill(t, l, 2, 100, 100)
			check(t, l.Seal())
			fs.Files[pathOf(base)].Data[offsetOf(bad)+within] ^= 1
			l = open(t, "t", l.Manifest(), Options{FS: fs})
			if err := readError(l, base+uint64(bad)); !isDamage(err) {
				t.Errorf("Read of damaged record %d = %v", bad, err)
			}
			wantNumbered(t, l, base, base+uint64(bad))
			wantNumbered(t, l, base+uint64(bad)+1, base+200)
		}
	}
}

// FuzzRecords overwrites part of a segment. Whatever can still be read, by
// either way of opening it, must be what was written.
func FuzzRecords(f *testing.F) {
	f.Add(uint16(0), []byte("x"), false)
	f.Add(uint16(offsetOf(1)+8), []byte{255, 255, 255, 127}, true)
	f.Add(uint16(offsetOf(4)), make([]byte, 300), false)
	f.Fuzz(func(t *testing.T, offset uint16, junk []byte, sealed bool) {
		fs, m := disktest.New(), fresh
		l := open(t, "t", m, Options{FS: fs})
		fill(t, l, 3, 2, 100)
		if sealed {
			check(t, l.Seal())
			m = l.Manifest()
		}
		_, err := fs.Files[pathOf(base)].WriteAt(junk, int64(offset)%l.Bytes())
		check(t, err)
		if l, err = Open("t", m, Options{FS: fs}); isDamage(err) {
			return
		}
		check(t, err)
		for seq := base; seq < l.End(); seq++ {
			if !sealed || !isDamage(readError(l, seq)) {
				wantNumbered(t, l, seq, seq+1)
			}
		}
	})
}
