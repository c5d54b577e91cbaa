// Package connlimit bounds a listener's connections without ever turning a new
// one away: at the limit it closes the one that has been silent for longest.
// Idle connections so cannot lock out a probe or a publisher.
package connlimit

import (
	"net"
	"sync"
	"sync/atomic"
)

type listener struct {
	*net.TCPListener
	limit   int
	onEvict func()
	// accepted is the clock by which silence is measured.
	accepted atomic.Uint64

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// Listener returns l with at most limit connections. It calls onEvict for each that it closes.
func Listener(l *net.TCPListener, limit int, onEvict func()) net.Listener {
	return &listener{TCPListener: l, limit: limit, onEvict: onEvict, conns: map[*conn]struct{}{}}
}

func (l *listener) Accept() (net.Conn, error) {
	socket, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	c := &conn{TCPConn: socket, listener: l}
	c.lastActive.Store(l.accepted.Add(1))
	if evicted := l.add(c); evicted != nil {
		_ = evicted.Close()
		l.onEvict()
	}
	return c, nil
}

// add returns the connection that must make way, if any.
func (l *listener) add(c *conn) (quietest *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.conns) >= l.limit {
		for other := range l.conns {
			if quietest == nil || other.lastActive.Load() < quietest.lastActive.Load() {
				quietest = other
			}
		}
	}
	l.conns[c] = struct{}{}
	return quietest
}

type conn struct {
	*net.TCPConn
	listener   *listener
	lastActive atomic.Uint64
}

func (c *conn) Read(p []byte) (int, error) {
	defer c.touch()
	return c.TCPConn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	c.touch()
	return c.TCPConn.Write(p)
}

func (c *conn) touch() { c.lastActive.Store(c.listener.accepted.Load()) }

func (c *conn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	return c.TCPConn.Close()
}
