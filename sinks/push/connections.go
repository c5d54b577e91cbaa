package push

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
)

// Connections counts those of several sinks against one limit. At the limit, a
// new connection takes the place of an idle one. The caller bounds the pushes in flight.
type Connections struct {
	limit int64
	open  atomic.Int64

	mu    sync.Mutex
	pools []*pool
}

// NewConnections returns a count for sinks to share.
func NewConnections(limit int) *Connections { return &Connections{limit: int64(limit)} }

func unlimitedConnections() *Connections { return NewConnections(math.MaxInt) }

func (c *Connections) overLimit() bool { return c.open.Load() > c.limit }

// add counts a connection until release is called, which may be more than once.
func (c *Connections) add() (release func()) {
	if c.open.Add(1) > c.limit {
		c.closeIdle()
	}
	return sync.OnceFunc(func() { c.open.Add(-1) })
}

func (c *Connections) closeIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pools) > 0 {
		slices.MaxFunc(c.pools, func(a, b *pool) int { return a.size() - b.size() }).closeOldest()
	}
}

func (c *Connections) join(p *pool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pools = append(c.pools, p)
}

func (c *Connections) leave(p *pool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pools = slices.DeleteFunc(c.pools, func(other *pool) bool { return other == p })
}
