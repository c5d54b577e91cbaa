package jetstream

import (
	"sync"

	"github.com/sidepost/sidepost/internal/wake"
)

// maxInflow is half of what a server buffers for one connection by default.
// Beyond that it drops the connection, as that of a slow consumer.
const maxInflow = 32 << 20

// An inflow bounds the bytes that all the pullers of a connection have asked for.
type inflow struct {
	mu      sync.Mutex
	claimed int
	waiting map[wake.Signal]struct{}
}

// claim takes room for a request. If there is none, it signals retry once there may be.
func (f *inflow) claim(bytes int, retry wake.Signal) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.claimed > 0 && f.claimed+bytes > maxInflow {
		f.waiting[retry] = struct{}{}
		return false
	}
	f.claimed += bytes
	return true
}

func (f *inflow) release(bytes int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.claimed -= bytes
	for retry := range f.waiting {
		retry.Send()
	}
	clear(f.waiting)
}
