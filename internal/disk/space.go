//go:build !windows

package disk

import (
	"io/fs"
	"syscall"
)

var fullErrors = []error{syscall.ENOSPC, syscall.EDQUOT}

func (osFS) Space(dir string) (Space, error) {
	var s syscall.Statfs_t
	if err := syscall.Statfs(dir, &s); err != nil {
		return Space{}, &fs.PathError{Op: "measure", Path: dir, Err: err}
	}
	block := uint64(s.Bsize)
	return Space{Total: int64(s.Blocks * block), Free: int64(s.Bavail * block)}, nil
}
