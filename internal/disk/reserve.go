package disk

import (
	"errors"
	"path/filepath"
	"slices"
	"syscall"
)

// leastReserve is one block. A disk with no room for more than that is full.
const leastReserve = 4096

// IsFull reports whether err says that a volume or a quota has no room left.
func IsFull(err error) bool {
	return slices.ContainsFunc(fullErrors, func(full error) bool { return errors.Is(err, full) })
}

// A Reserve is a file that holds space for the writes that empty a full disk.
// Release may be called at any time, and Keep from one goroutine.
type Reserve struct {
	FS   FS
	Path string
}

// Release gives the space up, if it is held.
func (r Reserve) Release() error { return r.FS.Remove(r.Path) }

// Keep takes the space unless it is held: size bytes, or a quarter of the
// caller's room if that is less. Its room is what is free and the used bytes
// that it can give back. An error that [IsFull] means to try again later.
func (r Reserve) Keep(size, used int64) error {
	dir, name := filepath.Dir(r.Path), filepath.Base(r.Path)
	entries, err := r.FS.List(dir)
	if err != nil || slices.ContainsFunc(entries, func(e Entry) bool { return e.Name == name }) {
		return err
	}
	space, err := r.FS.Space(dir)
	if err != nil {
		return err
	}
	if space.Total > 0 { // some network filesystems give no size
		size = min(size, max((space.Free+used)/4, leastReserve))
		if space.Free < withHeadroom(size) {
			return syscall.ENOSPC
		}
	}
	// Space does not show every quota. With nothing to give back, waiting would not help.
	for err = r.take(size); IsFull(err) && used == 0 && size > leastReserve; err = r.take(size) {
		size /= 2
	}
	return err
}

// withHeadroom is the room needed to take a reserve, so that the next write does not spend it again.
func withHeadroom(size int64) int64 { return size + size/2 }

func (r Reserve) take(size int64) error {
	f, err := r.FS.Create(r.Path)
	if err != nil {
		return err
	}
	if err = f.Allocate(withHeadroom(size)); err == nil {
		err = f.Truncate(size)
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, r.Release())
	}
	return nil
}

// fill allocates by writing.
func (f osFile) fill(size int64) error {
	zeros := make([]byte, 1<<20)
	for at := int64(0); at < size; at += int64(len(zeros)) {
		if _, err := f.WriteAt(zeros[:min(int64(len(zeros)), size-at)], at); err != nil {
			return err
		}
	}
	return nil
}
