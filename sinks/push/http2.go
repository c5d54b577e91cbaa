package push

import (
	"context"
	"errors"
	"io"
	"time"
)

var errOnlyHTTP2 = errors.New("the endpoint speaks only HTTP/2 without TLS (h2c), and pushes use HTTP/1.1; " +
	"enable HTTP/1.1 in its server, or put a proxy before it")

const (
	greetingTimeout = time.Second
	// The client's preface and an empty SETTINGS frame. A server's first frame is its own SETTINGS (RFC 9113, 3.4).
	http2Greeting = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	http2Settings = "\x04\x00\x00\x00\x00\x00" // type, flags and stream, after three bytes of length
)

// speaksOnlyHTTP2 explains an endpoint that has never answered. Such a server
// only closes the connection, which would look like a crash.
func (d *dialer) speaksOnlyHTTP2(ctx context.Context) bool {
	if d.secure {
		return false
	}
	if frame := d.greet(ctx, http2Greeting); string(frame[3:]) != http2Settings {
		return false
	}
	line := d.greet(ctx, "OPTIONS * HTTP/1.1\r\nHost: "+d.address+"\r\nConnection: close\r\n\r\n")
	return string(line[:5]) != "HTTP/"
}

// greet returns the start of the answer to text, which is zeros where there was none.
func (d *dialer) greet(ctx context.Context, text string) (answer [9]byte) {
	c, err := d.dial(ctx)
	if err != nil {
		return answer
	}
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	_ = c.stream.SetDeadline(time.Now().Add(greetingTimeout))
	_, _ = io.WriteString(c.stream, text)
	_, _ = io.ReadFull(c.stream, answer[:])
	return answer
}
