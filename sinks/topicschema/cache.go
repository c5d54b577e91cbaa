package topicschema

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/resource"
	"github.com/sidepost/sidepost/rules/schema"
)

const (
	fetchTimeout = 30 * time.Second
	answerLife   = 5 * time.Second
	maxAnswers   = 1024
)

// A key names a revision, or with an empty ID the newest.
type key struct{ name, id string }

func (k key) String() string { return strings.TrimSuffix(k.name+"@"+k.id, "@") }

// An answer is what may change later: which revision is the newest, or that one is not found.
type answer struct {
	revision *schema.Revision
	err      error
	expires  time.Time
}

type fetchFunc = func(ctx context.Context, name, revisionID string) (*pubsubpb.Schema, error)

// A cache keeps revisions for good, since they never change, and answers briefly.
type cache struct {
	fetch fetchFunc
	turn  chan struct{} // a lock on fetching, for which a caller can stop waiting

	mu        sync.RWMutex
	revisions map[key]*schema.Revision
	answers   map[key]answer
}

func newCache(fetch fetchFunc) *cache {
	return &cache{fetch: fetch, turn: make(chan struct{}, 1), revisions: map[key]*schema.Revision{}, answers: map[key]answer{}}
}

func (c *cache) get(ctx context.Context, k key) (*schema.Revision, error) {
	if a, ok := c.recall(k); ok {
		return a.revision, a.err
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if a, ok := c.recall(k); ok {
		return a.revision, a.err
	}
	k = key{strings.Clone(k.name), strings.Clone(k.id)} // they point into a message's batch
	r, err := c.load(ctx, k)
	if err == nil || refused(err) {
		c.remember(k, r, err)
	}
	return r, err
}

func (c *cache) recall(k key) (answer, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if r := c.revisions[k]; r != nil {
		return answer{revision: r}, true
	}
	a := c.answers[k]
	return a, time.Now().Before(a.expires)
}

func (c *cache) remember(k key, r *schema.Revision, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r != nil {
		c.revisions[key{k.name, r.ID}] = r
	}
	if r == nil || k.id != r.ID {
		if len(c.answers) >= maxAnswers {
			clear(c.answers)
		}
		c.answers[k] = answer{r, err, time.Now().Add(answerLife)}
	}
}

func (c *cache) load(ctx context.Context, k key) (*schema.Revision, error) {
	if resource.Check(resource.Schema, k.name) != nil {
		return nil, refusef("%.300q is not the name of a schema", k.name)
	}
	if c.fetch == nil {
		return nil, refusef("schema %.300q is not known", k)
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	s, err := c.fetch(ctx, k.name, k.id)
	switch status.Code(err) {
	case codes.OK:
	case codes.NotFound, codes.InvalidArgument:
		return nil, refusef("schema %.300q does not exist; it may have been deleted", k)
	case codes.PermissionDenied:
		return nil, &proxy.Outage{State: proxy.StatePermissionDenied, Err: fmt.Errorf(
			"read schema %q: grant roles/pubsub.viewer on it, or set SIDEPOST_SCHEMA_FILE and SIDEPOST_SCHEMA_REVISION: %w", k, err)}
	default:
		return nil, fmt.Errorf("read schema %q: %w", k, err)
	}
	if a, ok := c.recall(key{k.name, s.GetRevisionId()}); ok && a.revision != nil {
		return a.revision, nil
	}
	return compileFetched(s)
}

// compileFetched treats a bad definition as an outage, since no message is to blame.
func compileFetched(s *pubsubpb.Schema) (*schema.Revision, error) {
	r, err := schema.Compile(s)
	if err != nil {
		return nil, &proxy.Outage{State: proxy.StateSchemaMismatch, Err: fmt.Errorf("compile schema %q: %w", s.GetName(), err)}
	}
	return r, nil
}
