package push

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"
)

const (
	// maxInline is the largest request that is written before looking for a reply.
	// Socket buffers take that much whether or not the endpoint reads it.
	maxInline = 32 << 10

	// A server may close an idle connection just as a request is on its way. That is
	// assumed if the connection sat for minIdle and ends in silence within maxCrossing.
	minIdle     = 200 * time.Millisecond
	maxCrossing = time.Second
)

var (
	errStale               = errors.New("the endpoint closed an idle connection")
	errCrossed             = errors.New("the endpoint closed an idle connection as the request was sent")
	errCertificateRejected = errors.New("the endpoint rejected the client certificate; check SIDEPOST_PUSH_CERT_FILE and SIDEPOST_PUSH_KEY_FILE")
)

// A conn carries one request at a time. It owns no buffers.
type conn struct {
	stream net.Conn        // TLS, or the socket itself
	raw    syscall.RawConn // the socket
	// close may be called at any time, from any goroutine. It closes the socket
	// rather than the stream, because a TLS goodbye can block.
	close func()
	// onSocket is c.step, bound once so that a push does not allocate it.
	onSocket func(fd uintptr) bool

	idleSince time.Time // zero before the first request
	// certificateAsked says that the endpoint asked for a client certificate.
	certificateAsked bool

	// The request in progress.
	request  request
	sent     bool
	writeErr error
	writing  chan error // gives the result of writing a large request
}

// roundTrip sends req and reads the reply. An error means that no status line
// came; errStale, that nothing was written either.
func (c *conn) roundTrip(req request, timeout time.Duration) (reply, error) {
	first, began := c.idleSince.IsZero(), time.Now()
	wasIdle := !first && began.Sub(c.idleSince) >= minIdle
	c.request, c.sent, c.writeErr, c.writing = req, false, nil, nil
	defer func() { c.request = request{} }()

	// If these fail, the socket is closed or out of time, and the read says so.
	_ = c.stream.SetDeadline(began.Add(timeout))
	if first {
		c.send() // TLS session tickets may be waiting, and would look like a closure.
	} else {
		_ = c.raw.Read(c.onSocket)
	}
	if !c.sent {
		return reply{}, errStale
	}

	// Even after a failed write there may be a reply that explains it.
	r, err := c.readReply()
	if c.writing != nil {
		// An endpoint that acks early may still be reading; one that refuses is not.
		if !r.acks() {
			c.close()
			r.reusable = false
		}
		c.writeErr = <-c.writing
	}
	r.reusable, c.idleSince = r.reusable && c.writeErr == nil, time.Now()
	if r.silent && wasIdle && c.idleSince.Sub(began) < min(maxCrossing, timeout) {
		return r, errCrossed
	}

	// In TLS 1.3 the client's handshake ends before the server has judged its
	// certificate, so the verdict comes in place of the first reply.
	if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "remote error" && first && c.certificateAsked {
		err = fmt.Errorf("%w (%w)", errCertificateRejected, failed.Err)
	}
	return r, err
}

// step is called by the poller, which waits for the socket to be readable and
// calls again if it returns false. Sending from here lets the check for closure
// take the place of the read that would otherwise find no reply yet, and no
// buffer is held while the endpoint works.
func (c *conn) step(fd uintptr) (done bool) {
	// Anything to read on an idle connection is a goodbye: an end of file, a
	// TLS alert or a 408.
	if c.sent || readable(fd) {
		return true
	}
	c.send()
	return c.writeErr != nil
}

func (c *conn) send() {
	c.sent = true
	e, length := startRequest(c.request)
	if length <= maxInline {
		c.writeErr = e.finish(c.stream)
		return
	}
	// The endpoint may refuse a large request and stop reading it.
	result := make(chan error, 1)
	c.writing = result
	go func() { result <- e.finish(c.stream) }()
}
