package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/proxy"
)

const (
	// unfinishedDir holds files being written. It lies beside the buckets, so
	// that their readers never see it, and no bucket's name starts with a dot.
	unfinishedDir = ".sidepost-unfinished"
	// staleAge is far longer than any process keeps a file open. Removing a
	// live file would only fail its batch, whose messages then come again.
	staleAge = time.Hour
)

// A folder is a bucket kept as files. Any number of subscriptions and
// processes may share it.
type folder struct {
	dir, bucket string
}

func newFolder(dir, bucket, sampleName string) (*folder, error) {
	if bucket == "" || bucket[0] == '.' || strings.ContainsAny(bucket, `/\`) {
		return nil, fmt.Errorf("%q is not a bucket name", bucket)
	}
	if slices.Contains(strings.Split(filepath.ToSlash(sampleName), "/"), "..") {
		return nil, fmt.Errorf(`file names like %q could leave the bucket's folder; take ".." out of the prefix and suffix`, sampleName)
	}
	return &folder{dir: dir, bucket: bucket}, nil
}

func (d *folder) close() {}

func (d *folder) probe(_ context.Context, name string) error {
	root, err := d.open()
	if err != nil {
		return d.outage(err)
	}
	defer root.Close()
	if err := d.checkFree(root, filepath.Join(d.bucket, name)); err != nil {
		return d.outage(err)
	}
	return nil
}

// checkFree returns errExists for a file that is there, once that is durable.
func (d *folder) checkFree(root *os.Root, path string) error {
	if _, err := root.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return cmp.Or(d.syncParents(path), errExists)
}

// open makes whatever folders are missing. It runs for each file, so that a
// user may move or delete them.
func (d *folder) open() (*os.Root, error) {
	if err := makeDurableDir(d.dir); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(d.dir)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(root.MkdirAll(d.bucket, 0o777), root.MkdirAll(unfinishedDir, 0o777)); err != nil {
		root.Close()
		return nil, err
	}
	removeStale(root)
	return root, nil
}

func makeDurableDir(dir string) error {
	parent := filepath.Dir(filepath.Clean(dir))
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDurableDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return disk.OS.SyncDir(parent)
}

// removeStale removes what crashed processes left. What it cannot remove does no harm.
func removeStale(root *os.Root) {
	entries, _ := fs.ReadDir(root.FS(), unfinishedDir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > staleAge {
			_ = root.Remove(filepath.Join(unfinishedDir, entry.Name()))
		}
	}
}

func (d *folder) store(_ context.Context, o object) error {
	root, err := d.open()
	if err != nil {
		return d.outage(err)
	}
	defer root.Close()
	unfinished := filepath.Join(unfinishedDir, rand.Text())
	if err = writeSynced(root, unfinished, o); err == nil {
		err = d.publish(root, unfinished, filepath.Join(d.bucket, o.name))
	}
	if err != nil {
		_ = root.Remove(unfinished)
		return d.outage(err)
	}
	return nil
}

func writeSynced(root *os.Root, path string, o object) error {
	file, err := root.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if _, err = o.content.WriteTo(file); err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

// publish renames, since many shared volumes have no hard links. Names are
// unique, so nothing can take this one after it is found free.
func (d *folder) publish(root *os.Root, unfinished, path string) error {
	if err := root.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if err := d.checkFree(root, path); err != nil {
		return err
	}
	if err := root.Rename(unfinished, path); err != nil {
		return err
	}
	return d.syncParents(path)
}

// syncParents syncs every folder on the way, since any may be new, or not yet synced by whoever made it.
func (d *folder) syncParents(path string) error {
	for path != "." {
		path = filepath.Dir(path)
		if err := disk.OS.SyncDir(filepath.Join(d.dir, path)); err != nil {
			return err
		}
	}
	return nil
}

func (d *folder) outage(err error) error {
	path := filepath.Join(d.dir, d.bucket)
	if errors.Is(err, fs.ErrPermission) {
		return outage(proxy.StatePermissionDenied, "write to folder %s: %w; let this user write to it and to %s", path, err, d.dir)
	}
	return fmt.Errorf("write to folder %s: %w", path, err)
}
