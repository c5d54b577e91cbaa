package push

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

var wsaPoll = windows.NewLazySystemDLL("ws2_32.dll").NewProc("WSAPoll")

// readable reports whether a socket has data, an end of file or an error
// waiting. It does not block.
func readable(fd uintptr) bool {
	const pollReadNormal = 0x0100
	poll := struct {
		fd              uintptr
		events, results int16
	}{fd: fd, events: pollReadNormal}
	ready, _, _ := wsaPoll.Call(uintptr(unsafe.Pointer(&poll)), 1, 0)
	return int32(ready) != 0
}
