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
	// MaxConcurrency caps the requests in flight. Zero means 3,000.
	MaxConcurrency int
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
	timeout     time.Duration
	concurrency int
	dialer      *dialer
	idle        pool
	readyURL    string
	readyClient *http.Client
	skipped     atomic.Uint64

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
	s := &Sink{
		timeout:     cmp.Or(opts.Timeout, defaultTimeout),
		concurrency: cmp.Or(opts.MaxConcurrency, defaultConcurrency),
		readyURL:    opts.ReadyURL,
	}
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
	return s, nil
}

// Shape implements proxy.Sink.
func (s *Sink) Shape() proxy.Shape {
	return proxy.Shape{Batch: proxy.Limits{Messages: 1}, Concurrency: s.concurrency, Adaptive: true}
}

// Open implements proxy.Sink.
func (s *Sink) Open(ctx context.Context) (proxy.Batch, error) {
	b := batches.Get().(*batch)
	b.sink, b.ctx = s, ctx
	return b, nil
}

// Close closes the connections. Call it once no batch is being committed.
func (s *Sink) Close() error {
	s.markClosed()
	s.lingering.Wait()
	s.idle.close()
	return nil
}

// SkippedHeaders counts the attributes and ordering keys that were left out of
// unwrapped requests because they could not be headers.
func (s *Sink) SkippedHeaders() uint64 { return s.skipped.Load() }

// A batch is one push.
type batch struct {
	sink    *Sink
	ctx     context.Context
	message *message.Message
	trace   traceContext
}

var batches = sync.Pool{New: func() any { return new(batch) }}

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
	err := b.sink.push(b.ctx, b.message, b.trace)
	*b = batch{}
	batches.Put(b)
	return err
}

func (s *Sink) push(ctx context.Context, m *message.Message, trace traceContext) error {
	req := request{format: s.format, message: m, trace: trace, skipped: &s.skipped}
	if s.tokens != nil {
		var err error
		if req.token, err = s.tokens.Token(ctx); err != nil {
			return err
		}
	}
	for ctx.Err() == nil {
		c := s.idle.get()
		if c == nil {
			var err error
			if c, err = s.dialer.dial(ctx); err != nil {
				return err
			}
		}
		stop := context.AfterFunc(ctx, c.close)
		r, err := c.roundTrip(req, time.Now().Add(s.timeout))
		switch cancelled := !stop(); {
		case cancelled: // That closed the connection, but a reply still counts.
		case !r.reusable:
			c.close()
		case r.status == http.StatusProcessing:
			s.linger(c)
		default:
			s.idle.put(c)
		}
		switch {
		case err == nil:
			return r.outcome(req)
		case !errors.Is(err, errStale) && ctx.Err() == nil:
			return s.unanswered(err)
		}
	}
	return context.Cause(ctx)
}

// unanswered classifies a request that was written and got no status line.
func (s *Sink) unanswered(err error) error {
	switch {
	case errors.Is(err, errCertificateRejected):
		return &proxy.Outage{State: proxy.StatePermissionDenied, Err: err}
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &proxy.Refused{
			Class:  proxy.ClassDeadlineExceeded,
			Reason: fmt.Sprintf("the endpoint did not reply within %v; raise SIDEPOST_PUSH_TIMEOUT if it needs longer", s.timeout),
		}
	case errors.Is(err, errNotHTTP):
		return &proxy.Refused{Class: proxy.ClassInvalid, Reason: err.Error()}
	default:
		return &proxy.Refused{Class: proxy.ClassUnreachable, Reason: "the connection broke before the endpoint replied: " + err.Error()}
	}
}

// linger keeps c open until its final reply or its deadline. The handler that
// sent 102 is still at work, and many servers cancel it if the client leaves.
func (s *Sink) linger(c *conn) {
	if s.lingeringCount.Add(1) > int64(s.concurrency) {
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
