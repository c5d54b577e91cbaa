package push

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sidepost/sidepost/proxy"
)

const (
	// maxReply caps what is read of a reply; a longer one costs its connection.
	maxReply = 64 << 10
	// maxExcerpt is what is kept of a refusal's body. It is well above maxQuote,
	// so that a secret that starts in the quote is seen whole.
	maxExcerpt = 4 << 10
	// replyGrace is how long the rest of a reply may lag behind its status line.
	replyGrace    = time.Second
	maxRetryAfter = 10 * time.Minute
)

var errNotHTTP = errors.New("the endpoint's reply is not HTTP/1.1; check the URL's scheme and port")

type reply struct {
	status     int
	retryAfter string
	excerpt    []byte
	// reusable says that the reply was read to its end and the connection stays open.
	reusable bool
	silent   bool // not one byte came
}

func (r reply) acks() bool {
	switch r.status {
	case http.StatusProcessing, http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent:
		return true
	}
	return false
}

// outcome returns nil for an ack, and otherwise a *proxy.Refused.
func (r reply) outcome(req request) error {
	if r.acks() {
		return nil
	}
	refused := &proxy.Refused{Class: proxy.ClassInvalid, Reason: "the endpoint replied " + statusName(r.status)}
	switch r.status / 100 {
	case 2:
		refused.Reason += " (only 102, 200, 201, 202 and 204 acknowledge)"
	case 3:
		refused.Reason += " (redirects are not followed)"
	case 4:
		refused.Class = proxy.Class4xx
	case 5:
		refused.Class, refused.Sign = proxy.Class5xx, proxy.Strained
	}
	if quote := req.quote(r.excerpt); quote != "" {
		refused.Reason += ": " + quote
	}
	switch r.status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		refused.Sign, refused.RetryAfter = proxy.Busy, parseRetryAfter(r.retryAfter)
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		refused.Sign = proxy.Down
	}
	return refused
}

func statusName(status int) string {
	return strings.TrimSpace(strconv.Itoa(status) + " " + http.StatusText(status))
}

func parseRetryAfter(value string) time.Duration {
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), maxRetryAfter)
	}
	seconds, _ := strconv.ParseUint(value, 10, 32) // Zero if malformed, the maximum if too large.
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}

// A replySource reads from a connection within the limits on one reply.
type replySource struct {
	stream net.Conn
	left   int
	// hurry makes the next read, which most replies never need, start replyGrace.
	hurry bool
	ended bool
}

func (s *replySource) Read(p []byte) (int, error) {
	if s.left == 0 {
		return 0, errNotHTTP
	}
	if s.hurry {
		s.hurry = false
		_ = s.stream.SetReadDeadline(time.Now().Add(replyGrace)) // If it fails, so does the read.
	}
	n, err := s.stream.Read(p[:min(len(p), s.left)])
	s.left -= n
	s.ended = err != nil
	return n, err
}

// A parser reads one reply, and is borrowed only for that long. A library's
// would fail the whole reply for a bad header, when the status has already acked.
type parser struct {
	source replySource
	in     *bufio.Reader
}

var parsers = sync.Pool{New: func() any { return &parser{in: bufio.NewReader(nil)} }}

// readReply reads up to the end of a final reply or a 102. Once there is a
// status line, a fault in the rest only makes the connection unfit for reuse.
func (c *conn) readReply() (reply, error) {
	p := parsers.Get().(*parser)
	p.source = replySource{stream: c.stream, left: maxReply}
	p.in.Reset(&p.source)
	r, err := p.reply()
	r.reusable = r.reusable && p.in.Buffered() == 0 && !p.source.ended
	r.silent = p.source.left == maxReply
	p.source.stream = nil
	parsers.Put(p)
	return r, err
}

func (p *parser) reply() (reply, error) {
	for {
		status, http10, err := p.statusLine()
		if err != nil {
			return reply{}, err
		}
		p.source.hurry = status >= http.StatusOK || status == http.StatusSwitchingProtocols
		final := p.source.hurry
		h, err := p.headers()
		r := reply{status: status, retryAfter: h.retryAfter}
		switch {
		case status == http.StatusProcessing:
			r.reusable = err == nil
			return r, nil
		case final:
			h.closes = h.closes || http10 && h.chunked // HTTP/1.0 has no chunks, so the framing is in doubt.
			r.reusable = err == nil && p.body(&r, h) && !h.closes && (!http10 || h.keepsAlive)
			return r, nil
		case err != nil:
			return reply{}, err
		}
	}
}

func (p *parser) statusLine() (status int, http10 bool, err error) {
	line, err := p.line()
	if err != nil {
		return 0, false, err
	}
	version, rest, _ := bytes.Cut(line, []byte(" "))
	code, _, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
	status, err = strconv.Atoi(string(code))
	if err != nil || len(code) != 3 || status < http.StatusContinue || !bytes.HasPrefix(version, []byte("HTTP/1.")) {
		return 0, false, errNotHTTP
	}
	return status, string(version) == "HTTP/1.0", nil
}

// headers are the few that matter here.
type headers struct {
	length                      int // negative if unknown
	chunked, closes, keepsAlive bool
	retryAfter                  string
}

func (p *parser) headers() (headers, error) {
	h := headers{length: -1}
	for {
		line, err := p.line()
		if err != nil || len(line) == 0 {
			return h, err
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		switch {
		case line[0] == ' ' || line[0] == '\t': // It continues the header before, whose value is then in doubt.
			h.closes = true
		case equalFold(name, "Content-Length"):
			if h.length, err = strconv.Atoi(string(value)); err != nil {
				return h, errNotHTTP
			}
		case equalFold(name, "Transfer-Encoding"):
			h.chunked = equalFold(value, "chunked")
		case equalFold(name, "Connection"):
			for option := range bytes.SplitSeq(value, []byte(",")) {
				option = bytes.TrimSpace(option)
				h.closes = h.closes || equalFold(option, "close")
				h.keepsAlive = h.keepsAlive || equalFold(option, "keep-alive")
			}
		case equalFold(name, "Retry-After"):
			h.retryAfter = string(value)
		}
	}
}

// body consumes the body, keeps the start of a refusal's, and reports whether
// it ended in a way that lets another reply follow.
func (p *parser) body(r *reply, h headers) bool {
	var body io.Reader
	switch {
	case r.status == http.StatusSwitchingProtocols:
		return false
	case r.status == http.StatusNoContent || r.status == http.StatusNotModified:
		return h.length <= 0 && !h.chunked
	case h.chunked:
		body = httputil.NewChunkedReader(p.in)
	case r.acks():
		_, err := p.in.Discard(h.length) // It refuses an unknown length.
		return err == nil
	case h.length >= 0:
		body = io.LimitReader(p.in, int64(h.length))
	default:
		body = p.in
	}
	var err error
	if !r.acks() {
		r.excerpt, err = io.ReadAll(io.LimitReader(body, maxExcerpt))
	}
	if err == nil {
		_, err = io.Copy(io.Discard, body)
	}
	if err == nil && h.chunked {
		_, err = p.headers() // The trailer.
	}
	return err == nil
}

// line returns the next line without its ending, valid until the next read.
func (p *parser) line() ([]byte, error) {
	line, err := p.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		start := bytes.Clone(line)
		line, err = p.in.ReadBytes('\n')
		line = slices.Concat(start, line)
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), err
}

func equalFold(b []byte, s string) bool {
	return len(b) == len(s) && strings.EqualFold(string(b), s)
}
