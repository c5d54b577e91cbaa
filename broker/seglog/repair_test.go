package seglog

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// sampleFile returns a segment file of five one-byte records, numbered from 100.
func sampleFile() *salvage {
	s := &salvage{First: 100, End: 100, Bytes: fileHeaderSize, Sealed: true, seed: 0xfeedbeef}
	s.content = fileHeader(s.First, s.seed)
	for _, body := range []byte("abcde") {
		s.append([]byte{body}, 1)
	}
	return s
}

func TestAFlippedBitCostsAtMostItsRecord(t *testing.T) {
	const size = headerSize + 1
	sample := sampleFile()
	for bit := range 8 * len(sample.content) {
		content := slices.Clone(sample.content)
		content[bit/8] ^= 1 << (bit % 8)
		check(t, checkVersion("file", content))
		want, wantLoss := "abcde", Loss{Damage: Damage{"file", 0, reasonBadHeader}, Lost: Span{100, 100}}
		if at := bit/8 - fileHeaderSize; at >= 0 {
			i := at / size
			want = want[:i] + want[i+1:]
			wantLoss = Loss{Damage: Damage{"file", int64(fileHeaderSize + i*size), reasonBadRecord}, Lost: Span{uint64(100 + i), uint64(101 + i)}}
		}

		found := salvageFile("file", content, sample.Segment)
		var got []byte
		for b := found.content[fileHeaderSize:]; len(b) > 0; {
			h, _ := parseHeader(b, sample.seed)
			got, b = append(got, b[headerSize:h.size]...), b[h.size:]
		}
		if string(got) != want || !slices.Equal(found.losses, []Loss{wantLoss}) {
			t.Fatalf("bit %d: saved %q and lost %v, want %q and %v", bit, got, found.losses, want, wantLoss)
		}
		if again := salvageFile("file", found.content, found.Segment); len(again.losses) > 0 {
			t.Fatalf("bit %d: the new file has faults: %v", bit, again.losses)
		}
	}
}

func TestSeedIsFoundWhenTheStartOfAFileIsWiped(t *testing.T) {
	sample := sampleFile()
	clear(sample.content[:fileHeaderSize+headerSize])
	if found := salvageFile("file", sample.content, sample.Segment); found.End != 105 || found.losses[1].Lost != (Span{100, 101}) {
		t.Errorf("saved up to %d, and lost %v", found.End, found.losses)
	}
}

func TestNewerSegmentIsNeitherOpenedNorRepaired(t *testing.T) {
	dir, content := t.TempDir(), sampleFile().content
	content[7] = '2'
	le.PutUint32(content[20:], checksum(0, content[:20]))
	check(t, os.WriteFile(filepath.Join(dir, fileName(100)), content, 0o600))
	_, openErr := Open(dir, Manifest{End: 100}, Options{})
	_, _, repairErr := Repair(dir, Manifest{End: 100}, nil)
	for _, err := range []error{openErr, repairErr} {
		if err == nil || !strings.Contains(err.Error(), fileName(100)+" says format 2 at byte 7") {
			t.Errorf("got %v", err)
		}
	}
}

func TestTornTailIsLogged(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, fileName(100)), append(sampleFile().content, "torn"...), 0o600))
	var log bytes.Buffer
	open(t, dir, Manifest{End: 100}, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	if !strings.Contains(log.String(), fileName(100)+" offset=169 bytes=4") {
		t.Errorf("logged %q", &log)
	}
}
