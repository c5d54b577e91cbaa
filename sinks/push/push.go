// Package push delivers each message as an HTTP POST, in the forms that Google
// Pub/Sub uses.
//
// It speaks HTTP/1.1 on connections of its own. A general client costs more than
// the rest of a delivery, and cannot say whether a failed request was ever
// written, which is what tells an outage from a spent attempt.
package push

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

const (
	defaultTimeout     = 10 * time.Second
	defaultConcurrency = 3000
)

// Options configure a Sink.
type Options struct {
	// Subscription and Topic are full resource names. Only CloudEvents needs the topic.
	Subscription, Topic string
	// Config gives the endpoint, the wrapper and the token's account and audience.
	Config *pubsubpb.PushConfig
	// Signer is needed if Config asks for a token.
	Signer auth.Signer
	// Timeout runs from writing a request to its reply. Zero means 10 s.
	Timeout time.Duration
	// MinConcurrency and MaxConcurrency bound the requests in flight. Zero means 1 and 3,000.
	MinConcurrency, MaxConcurrency int
	// Connections, if set, is shared with other sinks.
	Connections *Connections
	// CloudEvents adds the ce-* headers that Eventarc would.
	CloudEvents bool
	// ReadyURL is what Ready asks.
	ReadyURL string
	// CAFile replaces the system's roots. CertFile and KeyFile are a client certificate.
	CAFile, CertFile, KeyFile string
}

// A Sink pushes to one endpoint. It is safe for concurrent use.
type Sink struct {
	format      *format
	tokens      auth.TokenSource // nil if no token is sent
	shape       proxy.Shape
	dialer      *dialer
	idle        pool
	readyURL    string
	readyClient *http.Client
	skipped     atomic.Uint64
	answered    atomic.Bool // the endpoint has replied in HTTP/1.1

	// Connections that acked with 102 wait in the background for their final reply.
	lingering      sync.WaitGroup
	lingeringCount atomic.Int64
	open           context.Context
	markClosed     context.CancelFunc
}

// New checks opts and reads the TLS files. It does not touch the network.
func New(opts Options) (*Sink, error) {
	endpoint, err := parseURL("the push endpoint", opts.Config.GetPushEndpoint())
	if err != nil {
		return nil, err
	}
	s := &Sink{readyURL: opts.ReadyURL, shape: proxy.Shape{
		Batch: proxy.Limits{Messages: 1}, Adaptive: true, Timeout: cmp.Or(opts.Timeout, defaultTimeout),
		MinConcurrency: opts.MinConcurrency, Concurrency: cmp.Or(opts.MaxConcurrency, max(defaultConcurrency, opts.MinConcurrency)),
	}}
	if s.format, err = newFormat(endpoint, opts); err != nil {
		return nil, err
	}
	if s.dialer, err = newDialer(endpoint, opts); err != nil {
		return nil, err
	}
	if oidc := opts.Config.GetOidcToken(); oidc != nil {
		if opts.Signer == nil {
			return nil, errors.New("the push configuration asks for an OIDC token, but there is no signer")
		}
		s.tokens = opts.Signer.Tokens(oidc.GetServiceAccountEmail(), cmp.Or(oidc.GetAudience(), opts.Config.GetPushEndpoint()))
	}
	if opts.ReadyURL != "" {
		if _, err := parseURL("SIDEPOST_PUSH_READY_URL", opts.ReadyURL); err != nil {
			return nil, err
		}
		s.readyClient = s.dialer.httpClient()
	}
	s.open, s.markClosed = context.WithCancel(context.Background())
	s.dialer.count.join(&s.idle)
	return s, nil
}

// Shape implements proxy.Sink.
func (s *Sink) Shape() proxy.Shape { return s.shape }

// Open implements proxy.Sink.
func (s *Sink) Open(ctx context.Context) (proxy.Batch, error) {
	b, _ := batches.Get().(*batch)
	if b == nil || b.ctx != ctx {
		if b == nil || !b.unwatch() { // the end of its old context may be closing its connection
			b = new(batch)
		}
		b.ctx, b.unwatch = ctx, context.AfterFunc(ctx, b.abort)
	}
	b.sink = s
	return b, nil
}

// Close closes the connections. Call it once no batch is being committed.
func (s *Sink) Close() error {
	s.markClosed()
	s.lingering.Wait()
	s.idle.close()
	s.dialer.count.leave(&s.idle)
	return nil
}

// Reach returns nil if there is a token and the endpoint accepts a connection.
func (s *Sink) Reach(ctx context.Context) error {
	if _, err := s.token(ctx); err != nil {
		return err
	}
	c, err := s.dialer.dial(ctx)
	if err == nil {
		c.close() // left idle, it could occupy a server's only worker
	}
	return err
}

func (s *Sink) token(ctx context.Context) (string, error) {
	if s.tokens == nil {
		return "", nil
	}
	return s.tokens.Token(ctx)
}

// SkippedHeaders counts the attributes and ordering keys that were left out of
// unwrapped requests because they could not be headers.
func (s *Sink) SkippedHeaders() uint64 { return s.skipped.Load() }

// A batch is one push. A worker of the proxy sends many under one context, so
// the batch goes on watching that between its uses.
type batch struct {
	ctx     context.Context
	unwatch func() bool
	busy    atomic.Pointer[conn] // the connection to close if ctx ends

	sink    *Sink
	message *message.Message
	trace   traceContext
}

var batches sync.Pool

func (b *batch) abort() {
	if c := b.busy.Swap(nil); c != nil {
		c.close()
	}
}

func (b *batch) Add(m *message.Message) error {
	if b.message != nil {
		return proxy.ErrFull
	}
	b.message = m
	return nil
}

// Propagate adds the W3C trace context headers to the request.
func (b *batch) Propagate(traceparent, tracestate string) {
	b.trace = traceContext{traceparent, tracestate}
}

func (b *batch) Commit() error {
	err := b.push()
	b.sink, b.message, b.trace = nil, nil, traceContext{}
	batches.Put(b)
	return err
}

func (b *batch) push() error {
	s, ctx := b.sink, b.ctx
	token, err := s.token(ctx)
	if err != nil {
		return err
	}
	req := request{format: s.format, message: b.message, token: token, trace: b.trace, skipped: &s.skipped}
	for reuse := true; ctx.Err() == nil; {
		var c *conn
		if reuse {
			c = s.idle.get()
		}
		if c == nil {
			if c, err = s.dialer.dial(ctx); err != nil {
				return err
			}
		}
		switch r, err := b.exchange(c, req); {
		case err == nil:
			if !s.answered.Load() {
				s.answered.Store(true)
			}
			return r.outcome(req)
		case errors.Is(err, errCrossed): // the other idle connections are older still
			reuse = false
		case !errors.Is(err, errStale) && ctx.Err() == nil:
			return s.unanswered(ctx, err)
		}
	}
	return context.Cause(ctx)
}

// exchange sends req on c, and then keeps or closes c.
func (b *batch) exchange(c *conn, req request) (reply, error) {
	s := b.sink
	b.busy.Store(c)
	if b.ctx.Err() != nil { // it may have ended just before
		b.abort()
	}
	r, err := c.roundTrip(req, s.shape.Timeout)
	switch cancelled := b.busy.Swap(nil) == nil; {
	case cancelled: // That closed the connection, but a reply still counts.
	case !r.reusable:
		c.close()
	case r.status == http.StatusProcessing:
		s.linger(c)
	default:
		s.idle.put(c)
	}
	return r, err
}

// unanswered classifies a request that was written and got no status line.
func (s *Sink) unanswered(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, errCertificateRejected):
		return &proxy.Outage{State: proxy.StatePermissionDenied, Err: err}
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &proxy.Refused{Class: proxy.ClassDeadlineExceeded, Reason: fmt.Sprintf("the endpoint did not reply within %v", s.shape.Timeout)}
	case !s.answered.Load() && s.dialer.speaksOnlyHTTP2(ctx):
		return errOnlyHTTP2
	case errors.Is(err, errNotHTTP):
		return &proxy.Refused{Class: proxy.ClassInvalid, Sign: proxy.Down, Reason: err.Error()}
	default:
		return &proxy.Refused{Class: proxy.ClassUnreachable, Sign: proxy.Down, Reason: "the connection broke before the endpoint replied: " + err.Error()}
	}
}

// linger keeps c open until its final reply or its deadline. The handler that
// sent 102 is still at work, and many servers cancel it if the client leaves.
func (s *Sink) linger(c *conn) {
	if s.lingeringCount.Add(1) > int64(s.shape.Concurrency) || s.dialer.count.overLimit() {
		s.lingeringCount.Add(-1)
		c.close()
		return
	}
	s.lingering.Go(func() {
		defer s.lingeringCount.Add(-1)
		defer c.close()
		defer context.AfterFunc(s.open, c.close)()
		for {
			if r, _ := c.readReply(); r.status != http.StatusProcessing || !r.reusable {
				return
			}
		}
	})
}
