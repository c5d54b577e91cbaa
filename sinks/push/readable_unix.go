//go:build unix

package push

import (
	"errors"
	"syscall"
)

// readable reports whether a socket has data, an end of file or an error
// waiting. It does not block, and may consume a byte.
func readable(fd uintptr) bool {
	var b [1]byte
	_, err := syscall.Read(int(fd), b[:])
	return !errors.Is(err, syscall.EAGAIN)
}
