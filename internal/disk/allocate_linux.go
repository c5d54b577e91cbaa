package disk

import (
	"errors"
	"io/fs"
	"syscall"
)

func (f osFile) Allocate(size int64) error {
	for {
		switch err := syscall.Fallocate(int(f.Fd()), 0, 0, size); {
		case err == nil:
			return nil
		case errors.Is(err, errors.ErrUnsupported): // NFS before 4.2
			return f.fill(size)
		case !errors.Is(err, syscall.EINTR):
			return &fs.PathError{Op: "allocate", Path: f.Name(), Err: err}
		}
	}
}
