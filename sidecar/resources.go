package sidecar

import (
	"os"
	"runtime/debug"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/push"
)

const (
	// codeBytes is the resident part of the program itself, which the Go runtime does not count.
	codeBytes = 40 << 20
	// idleHeapBytes is what an idle process has allocated.
	idleHeapBytes = 8 << 20
	minUsable     = 16 << 20
	// overshootBytes is for two large messages that are allocated while the collector still runs.
	overshootBytes = 18 << 20
	// gcPercent is below Go's 100. The heap is mostly payloads, which cost the
	// collector little, and a sidecar's memory is paid for in every pod.
	gcPercent = 50

	// What a connection takes, with its goroutines.
	pushConnectionBytes = 32 << 10
	apiConnectionBytes  = 128 << 10
)

// resources divides the process's memory and file descriptors. The parts are not
// all full at once, and what they leave is for the collector and the broker's files.
type resources struct {
	deliveries      *proxy.Budget
	pushConnections *push.Connections
	apiRequestBytes int
	apiConnections  int
	httpConnections int // each for the health and the admin address
}

func divide(maxMemory int64, descriptors int) resources {
	usable := int(max(maxMemory-codeBytes-idleHeapBytes, minUsable))
	pushes := min(usable/4/pushConnectionBytes, descriptors/2)
	return resources{
		deliveries:      proxy.NewBudget(usable/5*2, pushes),
		pushConnections: push.NewConnections(pushes),
		apiRequestBytes: usable / 4,
		apiConnections:  min(usable/apiConnectionBytes, descriptors/4),
		httpConnections: min(max(descriptors/32, 8), 256),
	}
}

func tuneCollector(maxMemory int64) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(maxMemory-codeBytes-overshootBytes, maxMemory/2))
	}
}
