package api

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/sidepost/sidepost/internal/backoff"
)

// http2Start begins the HTTP/2 preface, and no request of HTTP/1.
const http2Start = "PRI "

// A branch is a listener for one protocol's share of another's connections.
type branch struct {
	net.Listener
	conns chan net.Conn
	ctx   context.Context // ends with the error of the shared listener
}

func (b *branch) Accept() (net.Conn, error) {
	select {
	case conn := <-b.conns:
		return conn, nil
	case <-b.ctx.Done():
		return nil, context.Cause(b.ctx)
	}
}

// split sorts connections by their first bytes, so that gRPC keeps its own,
// faster HTTP/2 server. Closing either result closes both, and l.
func split(l net.Listener) (http2, http1 net.Listener) {
	ctx, fail := context.WithCancelCause(context.Background())
	h2, h1 := &branch{l, make(chan net.Conn), ctx}, &branch{l, make(chan net.Conn), ctx}
	go func() {
		for {
			var conn net.Conn
			err := acceptBackoff.Retry(ctx, isTemporary, func() (err error) {
				conn, err = l.Accept()
				return err
			})
			if err != nil {
				fail(err)
				return
			}
			go handOver(ctx, conn, h2, h1) // a silent client must not hold up the next
		}
	}()
	return h2, h1
}

var acceptBackoff = backoff.Policy{Min: 5 * time.Millisecond, Max: 100 * time.Millisecond}

// isTemporary recognizes an Accept that failed for want of file descriptors, say.
func isTemporary(err error) bool {
	var temporary interface{ Temporary() bool }
	return errors.As(err, &temporary) && temporary.Temporary()
}

func handOver(ctx context.Context, conn net.Conn, http2, http1 *branch) {
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	start := make([]byte, len(http2Start))
	_ = conn.SetDeadline(time.Now().Add(firstBytesTimeout)) // if it is closed, the read says so
	_, err := io.ReadFull(conn, start)
	if !keep() || err != nil || conn.SetDeadline(time.Time{}) != nil {
		_ = conn.Close()
		return
	}
	to := http1
	if string(start) == http2Start {
		to = http2
	}
	select {
	case to.conns <- &rewound{conn, start}:
	case <-ctx.Done():
		_ = conn.Close()
	}
}

// rewound is a connection that gives again the bytes already read from it.
type rewound struct {
	net.Conn
	unread []byte
}

func (c *rewound) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *rewound) CloseWrite() error { return closeWrite(c.Conn) }

// closeWrite lets net/http get a refusal to a client that is still sending.
func closeWrite(conn net.Conn) error {
	if conn, ok := conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}
