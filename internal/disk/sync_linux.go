package disk

import (
	"errors"
	"io/fs"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Sync skips the file's timestamps, which nothing reads.
func (f osFile) Sync() error {
	for {
		err := syscall.Fdatasync(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
		}
	}
}

// writebackBytes is how much of a large write is copied before the disk is set to work on it.
const writebackBytes = 256 << 10

// WriteAt keeps the disk busy while it copies, so that less is left for Sync.
func (f osFile) WriteAt(b []byte, offset int64) (written int, err error) {
	for piece := range slices.Chunk(b, writebackBytes) {
		at := offset + int64(written)
		n, err := f.File.WriteAt(piece, at)
		if written += n; err != nil || written == len(b) {
			return written, err
		}
		// Without a flag to wait this consumes no error, so Sync still reports any.
		_ = unix.SyncFileRange(int(f.Fd()), at, int64(n), unix.SYNC_FILE_RANGE_WRITE)
	}
	return written, nil
}
