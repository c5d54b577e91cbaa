package broker

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/sidepost/sidepost/broker/disk"
)

// A data folder holds:
//
//	FORMAT          "sidepost data format 1"
//	state.db        resources and progress (store.go); its lock is the folder's
//	topics/<id>/    one topic's log (package seglog)
//	reserve         while the broker runs, space to give up when the disk is full
const (
	formatFile    = "FORMAT"
	formatText    = "sidepost data format %d"
	formatVersion = 1
	stateFile     = "state.db"
	topicsFolder  = "topics"
	reserveFile   = "reserve"
)

// lockWait covers a predecessor that was killed and is still being torn down.
const lockWait = 500 * time.Millisecond

// openFolder locks dir, and sets it up if it is new.
func openFolder(dir string) (*bbolt.DB, error) {
	unusable := func(err error) error {
		return fmt.Errorf("use data folder %s: %w; set SIDEPOST_DATA_DIR to a folder that this user can write", dir, err)
	}
	marker := filepath.Join(dir, formatFile)
	text, err := os.ReadFile(marker)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unusable(err)
	}
	if len(text) > 0 {
		if err := checkFormat(marker, string(text)); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(filepath.Join(dir, topicsFolder), 0o700); err != nil {
		return nil, unusable(err)
	}

	path := filepath.Join(dir, stateFile)
	db, err := openState(path, &bbolt.Options{Timeout: lockWait})
	if _, isIO := errors.AsType[*fs.PathError](err); isIO {
		return nil, unusable(err)
	} else if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("data folder %s is in use by another process; stop that one, or set SIDEPOST_DATA_DIR to another folder", dir)
	} else if err != nil {
		return nil, fmt.Errorf("open the data folder: %w", err)
	}
	if len(text) == 0 {
		if err := cmp.Or(reserve(db), writeMarker(dir)); err != nil {
			return nil, errors.Join(unusable(err), db.Close())
		}
	}
	return db, nil
}

// checkFormat leaves a garbled marker to the operator, who alone knows whose the folder is.
func checkFormat(marker, text string) error {
	var version int
	if _, err := fmt.Sscanf(text, formatText+"\n", &version); err != nil || version < 1 {
		return fmt.Errorf("%s does not name a Sidepost data format; if this version wrote the folder, replace the file's content with the line %q, or else set SIDEPOST_DATA_DIR to a folder of Sidepost's own",
			marker, fmt.Sprintf(formatText, formatVersion))
	}
	if version > formatVersion {
		return fmt.Errorf("%s says format %d, and this version reads format %d; run a newer Sidepost", marker, version, formatVersion)
	}
	return nil
}

// reserve writes pages and frees them, for later checkpoints to reuse. Segments
// are deleted only after a checkpoint, so one must fit on a disk that is full.
func reserve(db *bbolt.DB) error {
	const reservedBytes = 1 << 20
	name := []byte("reserve")
	err := db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists(name)
		if err != nil {
			return err
		}
		return bucket.Put(name, make([]byte, reservedBytes))
	})
	if err != nil {
		return err
	}
	return db.Update(func(tx *bbolt.Tx) error { return tx.DeleteBucket(name) })
}

// writeMarker also makes a new folder and the names in it durable.
func writeMarker(dir string) error {
	f, err := disk.OS.Create(filepath.Join(dir, formatFile))
	if err != nil {
		return err
	}
	_, err = f.WriteAt(fmt.Appendf(nil, formatText+"\n", formatVersion), 0)
	if err := errors.Join(err, f.Sync(), f.Close(), disk.OS.SyncDir(dir)); err != nil {
		return err
	}
	// A parent that we may not read is one that we did not make the folder in.
	if err := disk.OS.SyncDir(filepath.Join(dir, "..")); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

func (b *Broker) logDir(id uint64) string {
	return filepath.Join(b.dir, topicsFolder, strconv.FormatUint(id, 10))
}

// checkNoStrayLogs refuses a folder whose state is older than its logs. A new
// topic would otherwise take over, and empty, another's log.
func (b *Broker) checkNoStrayLogs() error {
	entries, err := os.ReadDir(filepath.Join(b.dir, topicsFolder))
	if err != nil {
		return err
	}
	for _, e := range entries {
		if id, err := strconv.ParseUint(e.Name(), 10, 64); err == nil && b.logs[id] == nil {
			return fmt.Errorf("%s belongs to no topic in %s, which is lost or older than the logs; restore the whole folder from one backup, or run `sidepost repair` to keep the logs",
				b.logDir(id), filepath.Join(b.dir, stateFile))
		}
	}
	return nil
}

func (b *Broker) removeLog(id uint64) error {
	if err := b.opts.FS.Remove(b.logDir(id)); err != nil {
		return err
	}
	return b.opts.FS.SyncDir(filepath.Join(b.dir, topicsFolder))
}

func (b *Broker) reserved() disk.Reserve {
	return disk.Reserve{FS: b.opts.FS, Path: filepath.Join(b.dir, reserveFile)}
}

// keepReserve takes the reserve if it is not held, and refuses publishes for as
// long as there is no room for it. Two segments hold the dead letters of one,
// which can then be deleted to make room for more.
func (b *Broker) keepReserve() error {
	err := b.reserved().Keep(2*b.opts.SegmentBytes, b.Bytes())
	b.setDiskFull(disk.IsFull(err))
	if disk.IsFull(err) {
		b.dirty.Send() // nothing else tells when space returns
		return nil
	}
	return err
}

// spendReserve gives up the reserve if err says that the disk is full, and
// reports whether the write that failed is worth another try.
func (b *Broker) spendReserve(err error) bool {
	if !disk.IsFull(err) {
		return false
	}
	b.setDiskFull(true)
	defer b.dirty.Send()
	return b.reserved().Release() == nil
}

func (b *Broker) setDiskFull(full bool) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, t := range b.topics {
		t.diskFull.Store(full)
	}
}
