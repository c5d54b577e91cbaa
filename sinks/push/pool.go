package push

import (
	"slices"
	"sync"
	"time"
)

// sweepInterval is how long a connection must go unused before it may be closed.
const sweepInterval = 30 * time.Second

// A pool is a stack of idle connections. Taking the most recent leaves those
// that the load no longer needs at the bottom, where a sweep finds them.
type pool struct {
	mu    sync.Mutex
	conns []*conn
	// unused is how many at the bottom have not been taken since the last sweep.
	unused  int
	sweeper *time.Timer // nil unless a sweep is due
	closed  bool
}

// get returns nil if no connection is idle.
func (p *pool) get() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	top := len(p.conns) - 1
	if top < 0 {
		return nil
	}
	c := p.conns[top]
	p.conns[top] = nil
	p.conns = p.conns[:top]
	p.unused = min(p.unused, top)
	return c
}

func (p *pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		c.close()
		return
	}
	p.conns = append(p.conns, c)
	if p.sweeper == nil {
		p.scheduleSweep()
	}
}

func (p *pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns)
}

func (p *pool) closeOldest() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropOldest(min(len(p.conns), 1))
}

// scheduleSweep needs p.mu.
func (p *pool) scheduleSweep() {
	p.unused = len(p.conns)
	p.sweeper = time.AfterFunc(sweepInterval, p.sweep)
}

func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropOldest(p.unused)
	p.sweeper = nil
	if len(p.conns) > 0 {
		p.scheduleSweep()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.dropOldest(len(p.conns))
	if p.sweeper != nil {
		p.sweeper.Stop()
	}
}

// dropOldest needs p.mu.
func (p *pool) dropOldest(n int) {
	for _, c := range p.conns[:n] {
		c.close()
	}
	p.conns, p.unused = slices.Delete(p.conns, 0, n), max(p.unused-n, 0)
}
