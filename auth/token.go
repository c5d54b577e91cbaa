// Package auth signs the OIDC tokens that go with pushes, either itself or
// through Google, and finds the credentials for Google's APIs.
package auth

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A Signer issues OIDC identity tokens.
type Signer interface {
	// Tokens returns a source of tokens that name a service account to an
	// audience. It does no I/O. Keep the source: it holds the cache.
	Tokens(account, audience string) TokenSource
}

// A TokenSource hands out a current token. It is safe for concurrent use.
type TokenSource interface {
	// Token blocks only while there is no valid token.
	Token(ctx context.Context) (string, error)
}

const (
	mintTimeout = 30 * time.Second
	// renewalPause spaces renewals that fail, or that return the same token.
	renewalPause = 10 * time.Second
	// expiryMargin keeps a token from expiring on its way to the receiver.
	expiryMargin = 30 * time.Second
)

// A cache renews its token in the background once three quarters of its life
// have passed. The cache in Google's library is not used because it gives up
// after one failed renewal, and then blocks callers without heeding their contexts.
type cache struct {
	mint func(context.Context) (token string, expiry time.Time, err error)

	mu      sync.Mutex
	token   string
	renewAt time.Time
	staleAt time.Time
	running *renewal
}

// A renewal is one call of mint. Its result may be read once done is closed.
type renewal struct {
	done  chan struct{}
	token string
	err   error
}

func (c *cache) Token(ctx context.Context) (string, error) {
	now := time.Now().Round(0) // Tokens expire by the wall clock, which runs on through a suspend.
	c.mu.Lock()
	token, valid := c.token, now.Before(c.staleAt)
	if c.running == nil && (!valid || now.After(c.renewAt)) {
		c.running = &renewal{done: make(chan struct{})}
		go c.renew(context.WithoutCancel(ctx), c.running)
	}
	running := c.running
	c.mu.Unlock()

	if valid {
		return token, nil
	}
	select {
	case <-running.done:
		return running.token, running.err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (c *cache) renew(ctx context.Context, r *renewal) {
	defer close(r.done)
	ctx, cancel := context.WithTimeout(ctx, mintTimeout)
	defer cancel()
	token, expiry, err := c.mint(ctx)
	now := time.Now()
	life := expiry.Sub(now)
	if err == nil && life <= 0 {
		err = errors.New("a new token has already expired; check this machine's clock")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.running = nil
	if err != nil {
		r.err = err
		c.renewAt = now.Add(renewalPause)
		return
	}
	r.token, c.token = token, token
	c.renewAt = now.Add(max(life/4*3, renewalPause))
	c.staleAt = expiry.Add(-min(expiryMargin, life/2))
}
