package broker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/sidepost/sidepost/broker/archive"
	"github.com/sidepost/sidepost/internal/disk"
)

// Restore fills dir, which must be empty or absent, from an archive of [Broker.Backup].
// After an error it has left nothing. After a power cut it has left either all, or
// a folder that no broker opens and that Restore takes again.
func Restore(dir string, from io.Reader) (err error) {
	_, statErr := os.Stat(dir)
	unlock, err := claimEmpty(dir)
	if err != nil {
		return err
	}
	err = unpack(disk.OS, dir, from, func() error {
		// Opening shows that this version can read it.
		b, err := openLocked(dir, Options{})
		if err != nil {
			return err
		}
		defer unlock() // Windows cannot remove the mark while it is locked
		return errors.Join(b.forgetIntents(), b.closeFiles())
	})
	if err == nil {
		return nil
	}
	err = errors.Join(fmt.Errorf("nothing was restored from the archive: %w", err), clearRestored(dir))
	unlock()
	err = errors.Join(err, disk.OS.Remove(filepath.Join(dir, restoringFile)))
	if errors.Is(statErr, fs.ErrNotExist) {
		return errors.Join(err, os.Remove(dir))
	}
	return err
}

// forgetIntents is for a restored folder. Since the backup, a batch's identity may
// have been given to other messages, and settling it would then lose these.
func (b *Broker) forgetIntents() error {
	for _, s := range b.subscriptions {
		for _, i := range s.Doubts() {
			i.End(0)
		}
	}
	return b.checkpoint(nil)
}

// contents returns the names in dir, other than the one that a new volume has and the mark of a restore.
func contents(dir string) (names []string, marked bool, err error) {
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if e.Name() == restoringFile {
			marked = true
		} else if e.Name() != "lost+found" {
			names = append(names, e.Name())
		}
	}
	return names, marked, err
}

// claimEmpty marks dir as being restored, and clears what an unfinished restore has left.
func claimEmpty(dir string) (unlock func(), err error) {
	if err := disk.OS.MakeDir(dir); err != nil {
		return nil, fmt.Errorf("%w; set SIDEPOST_DATA_DIR to a folder that this user can write", err)
	}
	inUse := fmt.Errorf("data folder %s is in use by another process; set SIDEPOST_DATA_DIR to an empty folder", dir)
	names, marked, err := contents(dir)
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(names, stateFile) && isLocked(filepath.Join(dir, stateFile)):
		return nil, inUse
	case len(names) > 0 && !marked:
		return nil, fmt.Errorf("data folder %s is not empty, as it holds %s; move it aside, or set SIDEPOST_DATA_DIR to an empty folder", dir, names[0])
	}
	lock := flock.New(filepath.Join(dir, restoringFile))
	if locked, err := lock.TryLock(); !locked {
		return nil, cmp.Or(err, inUse)
	}
	if err := clearRestored(dir); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return func() { _ = lock.Close() }, nil
}

func isLocked(path string) bool {
	lock := flock.New(path)
	defer lock.Close()
	locked, err := lock.TryLock()
	return !locked && err == nil
}

func clearRestored(dir string) error {
	names, _, err := contents(dir)
	for _, name := range names {
		err = errors.Join(err, disk.OS.Remove(filepath.Join(dir, name)))
	}
	return errors.Join(err, disk.OS.SyncDir(dir))
}

// unpack makes the mark in dir durable, then the archive's files, and removes the mark if they pass check.
func unpack(fsys disk.FS, dir string, from io.Reader, check func() error) error {
	if err := fsys.SyncDir(dir); err != nil {
		return err
	}
	folders := map[string]bool{dir: true}
	var syncing errgroup.Group // so that the disk works while the next file is read
	syncing.SetLimit(4)
	err := archive.Read(from, func(name string) (io.WriteCloser, error) {
		path := filepath.Join(dir, name)
		for _, folder := range []string{filepath.Join(dir, topicsFolder), filepath.Dir(path)} {
			if err := fsys.MakeDir(folder); err != nil {
				return nil, err
			}
			folders[folder] = true
		}
		file, err := fsys.Create(path)
		return restoredFile{io.NewOffsetWriter(file, 0), file, &syncing}, err
	})
	err = errors.Join(err, syncing.Wait())
	for folder := range folders {
		err = cmp.Or(err, fsys.SyncDir(folder))
	}
	if err == nil {
		err = cmp.Or(syncParent(fsys, dir), check())
	}
	if err != nil {
		return err
	}
	return cmp.Or(fsys.Remove(filepath.Join(dir, restoringFile)), fsys.SyncDir(dir))
}

type restoredFile struct {
	io.Writer
	file    disk.File
	syncing *errgroup.Group
}

func (f restoredFile) Close() error {
	f.syncing.Go(func() error { return errors.Join(f.file.Sync(), f.file.Close()) })
	return nil
}

// checkRestored refuses a folder that holds only a part of an archive.
func checkRestored(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, restoringFile)); err == nil {
		return fmt.Errorf("a restore into data folder %s has not finished; wait for it, or run `sidepost restore` again", dir)
	}
	return nil
}
