package e2e

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A relay carries connections to a target, and fails as a network does.
type relay struct {
	t               *testing.T
	address, target string
	listener        net.Listener
	slow            atomic.Bool
	open            sync.Map // of *net.TCPConn
}

func newRelay(t *testing.T, target string) *relay {
	r := &relay{t: t, address: closedAddress(t), target: target}
	r.listen()
	t.Cleanup(func() { r.outage() })
	return r
}

func (r *relay) listen() {
	listener, err := net.Listen("tcp", r.address)
	if err != nil {
		r.t.Error(err)
		return
	}
	r.listener = listener
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go r.connect(near)
		}
	}()
}

func (r *relay) connect(near net.Conn) {
	far, err := net.Dial("tcp", r.target)
	if err != nil {
		_ = near.Close()
		return
	}
	r.open.Store(near, nil)
	defer r.open.Delete(near)
	go r.carry(near, far)
	r.carry(far, near)
}

func (r *relay) carry(to, from net.Conn) {
	defer to.Close()
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if r.slow.Load() {
			time.Sleep(200 * time.Millisecond)
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// outage refuses connections.
func (r *relay) outage() (end func()) {
	_ = r.listener.Close()
	r.resetAll()
	return r.listen
}

func (r *relay) slowness() (end func()) {
	r.slow.Store(true)
	return func() { r.slow.Store(false) }
}

// reset first slows the connections, so that it catches requests under way.
func (r *relay) reset() (end func()) {
	hurry := r.slowness()
	return func() {
		r.resetAll()
		hurry()
	}
}

func (r *relay) resetAll() {
	for conn := range r.open.Range {
		if conn, ok := conn.(*net.TCPConn); ok {
			_ = conn.SetLinger(0)
			_ = conn.Close()
		}
	}
}
