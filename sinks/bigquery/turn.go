package bigquery

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/gofrs/flock"

	"github.com/sidepost/sidepost/internal/disk"
)

// lockPoll is how often a writer asks for a table's lock while another process has it.
const lockPoll = 2 * time.Millisecond

// A turn is the right to a local table's rows, which holding its lock file gives.
//
// A file of claims keeps a failed batch apart from equal lines that another one
// writes in its place. A named batch first adds a claim to it, a random word, and
// takes that away when it has succeeded. Whoever finds a claim completes it to the
// line "CLAIM SIZE", with the size of the rows at that moment.
type turn struct {
	folder       *folder
	lock         *flock.Flock
	rows, claims *os.File
	end          int64  // of rows
	failed       []byte // the lines in claims
}

// takeTurn opens the files each time, so that a user may move or delete them.
func (d *folder) takeTurn(ctx context.Context) (*turn, error) {
	select {
	case d.busy <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	t := &turn{folder: d, lock: flock.New(d.lockPath)}
	_, err := t.lock.TryLockContext(ctx, lockPoll)
	if err == nil {
		err = t.open()
	}
	if err != nil {
		t.release()
		return nil, fileOutage("open the table", err)
	}
	return t, nil
}

func (t *turn) open() (err error) {
	if t.claims, err = os.OpenFile(t.folder.claimsPath, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return err
	}
	if t.rows, err = os.OpenFile(t.folder.rowsPath, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return err
	}
	if t.end, err = mend(t.rows); err != nil {
		return err
	}
	if t.failed, err = io.ReadAll(t.claims); err != nil {
		return err
	}
	if t.end == 0 || !t.folder.synced {
		if err := disk.OS.SyncDir(t.folder.dir); err != nil {
			return err
		}
		t.folder.synced = true
	}
	if len(t.failed) == 0 || bytes.HasSuffix(t.failed, []byte("\n")) {
		return nil
	}
	// A power cut may have torn an earlier attempt at this.
	start := bytes.LastIndexByte(t.failed, '\n') + 1
	claim, _, _ := bytes.Cut(t.failed[start:], []byte(" "))
	t.failed = fmt.Appendf(t.failed[:start+len(claim)], " %d\n", t.end)
	if err := t.rows.Sync(); err != nil {
		return err
	}
	_, err = t.claims.WriteAt(t.failed[start:], int64(start))
	return cmp.Or(err, t.claims.Truncate(int64(len(t.failed))), t.claims.Sync())
}

func (t *turn) claim() (string, error) {
	claim := rand.Text()
	_, err := t.claims.WriteAt([]byte(claim), int64(len(t.failed)))
	return claim, cmp.Or(err, t.claims.Sync())
}

// fulfil takes the claim away. If that is lost, the next turn notes a size that is true.
func (t *turn) fulfil() { _ = t.claims.Truncate(int64(len(t.failed))) }

// endOf returns the offset past which no line is from the batch of a claim.
func (t *turn) endOf(claim string) int64 {
	_, after, found := bytes.Cut(t.failed, []byte(claim+" "))
	if !found {
		return t.end
	}
	digits, _, _ := bytes.Cut(after, []byte("\n"))
	end, _ := strconv.ParseInt(string(digits), 10, 64) // zero makes the batch go again
	return end
}

func (t *turn) release() {
	_, _, _ = t.rows.Close(), t.claims.Close(), t.lock.Close() // what matters has been synced
	<-t.folder.busy
}

// mend makes the file end with a whole line, and returns its size. A line that
// a crash cut short was never acked, and goes. One that lacks only its newline,
// as an editor may leave it, stays.
func mend(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	size := info.Size()
	var last []byte
	for span, found := int64(1), false; !found && int64(len(last)) < size; span *= 16 {
		last = make([]byte, min(span, size))
		if _, err := file.ReadAt(last, size-int64(len(last))); err != nil {
			return 0, err
		}
		newline := bytes.LastIndexByte(last, '\n')
		last, found = last[newline+1:], newline >= 0
	}
	switch {
	case len(last) == 0:
		return size, nil
	case json.Valid(bytes.TrimPrefix(last, []byte("\ufeff"))):
		_, err := file.WriteAt([]byte("\n"), size)
		return size + 1, err
	default:
		size -= int64(len(last))
		return size, file.Truncate(size)
	}
}
