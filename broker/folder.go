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

	"github.com/sidepost/sidepost/internal/disk"
)

// A data folder holds:
//
//	FORMAT          "sidepost data format 2"
//	state.db        resources and progress (store.go); its lock is the folder's
//	topics/<id>/    one topic's log (package seglog)
//	reserve         while the broker runs, space to give up when the disk is full
//	RESTORING       while a restore has not finished; its lock is that restore's
//	damaged/        the originals of what Repair has changed; nothing reads it
const (
	formatFile    = "FORMAT"
	formatText    = "sidepost data format %d"
	formatVersion = 2
	stateFile     = "state.db"
	topicsFolder  = "topics"
	reserveFile   = "reserve"
	restoringFile = "RESTORING"
	damagedFolder = "damaged"
)

// A folder names the files of a data folder.
type folder struct{ dir string }

func (f folder) statePath() string { return filepath.Join(f.dir, stateFile) }
func (f folder) topicsDir() string { return filepath.Join(f.dir, topicsFolder) }

func (f folder) logDir(id uint64) string {
	return filepath.Join(f.topicsDir(), strconv.FormatUint(id, 10))
}

// logIDs returns the topics that have a log.
func (f folder) logIDs() (ids []uint64, err error) {
	entries, err := os.ReadDir(f.topicsDir())
	for _, e := range entries {
		if id, err := strconv.ParseUint(e.Name(), 10, 64); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// lockWait covers a predecessor that was killed and is still being torn down.
const lockWait = 500 * time.Millisecond

// openFolder locks dir, and sets it up if it is new.
func openFolder(dir string) (db *bbolt.DB, format int, err error) {
	unusable := func(err error) error {
		return fmt.Errorf("use data folder %s: %w; set SIDEPOST_DATA_DIR to a folder that this user can write", dir, err)
	}
	marker := filepath.Join(dir, formatFile)
	text, err := os.ReadFile(marker)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, 0, unusable(err)
	}
	format = formatVersion
	if len(text) > 0 {
		if format, err = readFormat(marker, string(text)); err != nil {
			return nil, 0, err
		}
	}
	if err := os.MkdirAll(filepath.Join(dir, topicsFolder), 0o700); err != nil {
		return nil, 0, unusable(err)
	}

	db, err = openState(filepath.Join(dir, stateFile), &bbolt.Options{Timeout: lockWait})
	if _, isIO := errors.AsType[*fs.PathError](err); isIO {
		return nil, 0, unusable(err)
	} else if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, 0, fmt.Errorf("data folder %s is in use by another process; stop that one, or set SIDEPOST_DATA_DIR to another folder", dir)
	} else if err != nil {
		return nil, 0, fmt.Errorf("open the data folder: %w", err)
	}
	if len(text) == 0 {
		if err := cmp.Or(reservePages(db), writeMarker(dir)); err != nil {
			return nil, 0, errors.Join(unusable(err), db.Close())
		}
	}
	return db, format, nil
}

// readFormat leaves a garbled marker to the operator, who alone knows whose the folder is.
func readFormat(marker, text string) (version int, err error) {
	if _, err := fmt.Sscanf(text, formatText+"\n", &version); err != nil || version < 1 {
		return 0, fmt.Errorf("%s does not name a Sidepost data format; if this version wrote the folder, replace the file's content with the line %q, or else set SIDEPOST_DATA_DIR to a folder of Sidepost's own",
			marker, fmt.Sprintf(formatText, formatVersion))
	}
	if version > formatVersion {
		return 0, fmt.Errorf("%s says format %d, and this version reads format %d; run a newer Sidepost", marker, version, formatVersion)
	}
	return version, nil
}

func markerText() []byte { return fmt.Appendf(nil, formatText+"\n", formatVersion) }

// reservePages writes pages and frees them, for later checkpoints to reuse. Segments
// are deleted only after a checkpoint, so one must fit on a disk that is full.
func reservePages(db *bbolt.DB) error {
	const reservedBytes = 1 << 20
	name := []byte(reserveBucket)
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
	_, err = f.WriteAt(markerText(), 0)
	if err := errors.Join(err, f.Sync(), f.Close(), disk.OS.SyncDir(dir)); err != nil {
		return err
	}
	return syncParent(disk.OS, dir)
}

func syncParent(fsys disk.FS, dir string) error {
	// A parent that we may not read is one that we did not make the folder in.
	if err := fsys.SyncDir(filepath.Join(dir, "..")); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}
