package broker

import "sync"

// A broadcast wakes everyone who is waiting on it. It has its own lock, so
// that a publisher never waits for a subscription that is reading the disk.
type broadcast struct {
	mu sync.Mutex
	c  chan struct{}
}

// next returns a channel that the next call of all closes.
func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.c == nil {
		b.c = make(chan struct{})
	}
	return b.c
}

func (b *broadcast) all() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.c != nil {
		close(b.c)
		b.c = nil
	}
}
