package push

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http/httpproxy"

	"github.com/sidepost/sidepost/internal/netguard"
)

// dialTimeout bounds all that comes before a request: DNS, TCP, proxy and TLS.
const dialTimeout = 10 * time.Second

// A dialer opens connections to one endpoint.
type dialer struct {
	tcp      net.Dialer
	count    *Connections
	address  string
	secure   bool
	tls      *tlsFiles
	proxyFor func(*url.URL) (*url.URL, error)
	proxy    *url.URL // nil for a direct connection
}

func parseURL(what, text string) (*url.URL, error) {
	u, err := url.Parse(text) // Its errors quote the URL, which may hold secrets.
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, fmt.Errorf("%s must be a URL such as https://host/path", what)
	}
	// Behind a proxy, the check at dial time sees only the proxy's address.
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil {
		if err := checkAddress(ip); err != nil {
			return nil, fmt.Errorf("%s: %w", what, err)
		}
	}
	return u, nil
}

func checkAddress(ip netip.Addr) error {
	if netguard.Forbidden(ip) {
		return fmt.Errorf("%s is refused because cloud metadata servers use such addresses", ip)
	}
	return nil
}

// guard sees each address after DNS and before the connection is made.
func guard(_, address string, _ syscall.RawConn) error {
	resolved, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	return checkAddress(resolved.Addr())
}

func newDialer(endpoint *url.URL, opts Options) (*dialer, error) {
	environment := httpproxy.FromEnvironment()
	environment.HTTPProxy = "" // Plain HTTP is for neighbours, and would show the proxy the token.
	d := &dialer{
		tcp: net.Dialer{Control: guard}, count: cmp.Or(opts.Connections, unlimitedConnections()),
		secure: endpoint.Scheme == "https", proxyFor: environment.ProxyFunc(),
	}
	var err error
	if d.address, err = httpguts.PunycodeHostPort(hostPort(endpoint)); err != nil {
		return nil, err
	}
	if d.tls, err = loadTLSFiles(opts); err != nil {
		return nil, err
	}
	d.proxy, err = d.proxyFor(endpoint)
	if err != nil || d.proxy != nil && d.proxy.Scheme != "http" && d.proxy.Scheme != "https" {
		return nil, errors.New("HTTPS_PROXY must be an http or https URL; change it, or list the push endpoint's host in NO_PROXY")
	}
	return d, nil
}

func hostPort(u *url.URL) string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
}

func (d *dialer) dial(ctx context.Context) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	next, route := d.address, d.address
	if d.proxy != nil {
		next = hostPort(d.proxy)
		route += " through the proxy " + next
	}
	release := d.count.add()
	socket, err := d.tcp.DialContext(ctx, "tcp", next)
	if err != nil {
		release()
		return nil, fmt.Errorf("connect to %s: %w", route, err)
	}
	c := &conn{stream: socket, close: func() {
		socket.Close()
		release()
	}}
	c.onSocket = c.step
	stop := context.AfterFunc(ctx, c.close)
	c.raw, err = socket.(*net.TCPConn).SyscallConn()
	if err == nil && d.secure {
		err = d.handshake(ctx, c)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		c.close()
		return nil, fmt.Errorf("connect to %s: %w", route, err)
	}
	return c, nil
}

func (d *dialer) handshake(ctx context.Context, c *conn) error {
	if d.proxy != nil {
		if d.proxy.Scheme == "https" {
			c.stream = tls.Client(c.stream, &tls.Config{ServerName: d.proxy.Hostname()})
		}
		if err := d.tunnel(c.stream); err != nil {
			return err
		}
	}
	config := d.tls.config(func() { c.certificateAsked = true })
	config.ServerName, _, _ = net.SplitHostPort(d.address)
	secured := tls.Client(c.stream, config)
	c.stream = secured
	err := secured.HandshakeContext(ctx)
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return fmt.Errorf("%w; name its CA in SIDEPOST_PUSH_CA_FILE", err)
	}
	return err
}

// tunnel asks a proxy to join the stream to the endpoint.
func (d *dialer) tunnel(stream net.Conn) error {
	connect := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: d.address}, Host: d.address, Header: http.Header{}}
	if d.proxy.User != nil {
		connect.Header.Set("Proxy-Authorization", "Basic "+basicAuth(d.proxy.User))
	}
	if err := connect.Write(stream); err != nil {
		return err
	}
	// The buffer can be dropped, because in TLS the client speaks first.
	answer := parser{in: bufio.NewReader(io.LimitReader(stream, maxReply))}
	status, _, err := answer.statusLine()
	if err != nil {
		return fmt.Errorf("the proxy did not answer CONNECT: %w", err)
	}
	if status/100 != 2 {
		return errors.New("the proxy replied " + statusName(status))
	}
	_, err = answer.headers()
	return err
}

// httpClient returns a client for occasional requests, under the same rules as pushes.
func (d *dialer) httpClient() *http.Client {
	return &http.Client{
		Timeout:       dialTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy:                  func(r *http.Request) (*url.URL, error) { return d.proxyFor(r.URL) },
			DialContext:            d.tcp.DialContext,
			TLSClientConfig:        d.tls.config(func() {}),
			DisableKeepAlives:      true,
			MaxResponseHeaderBytes: maxReply,
		},
	}
}
