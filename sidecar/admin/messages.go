package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sidecar/report"
)

const (
	progressInterval = 100 * time.Millisecond
	// maxKinds bounds the groups that are counted. Letters of further kinds are in none.
	maxKinds = 1000
)

// selection returns the subscription to read for a call, and what to pick from it.
func (s *server) selection(c *call) (from backend.Subscription, selector browse.Selector, err error) {
	selector = browse.Selector{IDs: map[string]bool{}, Reason: strings.ToLower(c.Reason), Kind: c.Kind, Since: c.Since, Limit: c.Limit, Until: c.Until}
	for _, id := range c.IDs {
		selector.IDs[id] = true
	}
	if selector.Filter, err = filter.Parse(c.Filter); err != nil {
		return from, selector, fmt.Errorf("the filter: %w", err)
	}
	if !c.Dead {
		return c.sub, selector, s.require(capability.Peek)
	}
	selector.Owner = c.sub.GetName()
	from, selector.SharesTopic, err = s.holderOf(c)
	return from, selector, err
}

// list shows the messages that are picked or, in a dry run, counts them by kind.
func (s *server) list(c *call, out *stream) error {
	from, selector, err := s.selection(c)
	if err != nil {
		return err
	}
	ctx, kinds := c.http.Context(), map[string]uint64{}
	reader, err := from.Look(ctx, c.After, c.Dead)
	if err != nil {
		return err
	}
	out.start(c, from)
	err = browse.Search(ctx, reader, &selector, &out.Search, func(picked []proxy.Delivery) error {
		for i := range picked {
			m := &picked[i].Message
			out.Next = picked[i].Lease.Index
			if c.DryRun {
				countKind(kinds, m)
			} else if err := out.lines.Encode(report.Line{Message: show(ctx, c, m)}); err != nil {
				return err
			}
		}
		return out.progress()
	})
	if !out.More || !browse.HasPositions(reader) {
		out.Next = 0
	}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		out.Groups = append(out.Groups, report.Group{Kind: kind, Count: kinds[kind]})
	}
	slices.SortStableFunc(out.Groups, func(a, b report.Group) int { return cmp.Compare(b.Count, a.Count) })
	return err
}

func countKind(kinds map[string]uint64, letter *message.Message) {
	if kind := deadletter.Kind(deadletter.Reason(letter)); kinds[kind] > 0 || len(kinds) < maxKinds {
		kinds[kind]++
	}
}

func show(ctx context.Context, c *call, m *message.Message) *report.Message {
	shown := &report.Message{Failures: max(m.Attempt-1, 0)}
	if c.Dead {
		shown.Failures, shown.Reason, shown.DeadLetterTime = deadletter.Attempts(m), deadletter.Reason(m), m.PublishTime
		m = new(deadletter.Revive(m))
	}
	shown.ID, shown.PublishTime, shown.OrderingKey = m.ID, m.PublishTime, m.OrderingKey
	shown.Data, shown.Attributes = append([]byte{}, m.Data...), m.Attributes.Map()
	if c.Decode && c.sub.Schemas != nil {
		if revision, encoding, _ := c.sub.Schemas.Of(ctx, m); revision != nil && encoding == pubsubpb.Encoding_BINARY {
			decoded, _ := revision.JSON(m.Data) // what does not decode is shown as bytes
			shown.Decoded = string(decoded)
		}
	}
	return shown
}

// A stream answers with [report.Line]s.
type stream struct {
	report.Search
	w     http.ResponseWriter
	lines *json.Encoder // nil until start
	shown time.Time
}

// streaming gives an error from before the start its status, and puts a later one in the last line.
func (s *server) streaming(search func(*call, *stream) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out := &stream{w: w}
		c, err := s.readCall(r)
		if err == nil {
			err = search(c, out)
		}
		if out.lines == nil {
			refuse(w, err)
			return
		}
		out.Finish(err)
		_ = out.lines.Encode(report.Line{Search: &out.Search}) // the caller has gone
	})
}

func (s *stream) start(c *call, from backend.Subscription) {
	s.From, s.Until, s.lines = from.GetName(), c.until, startJSON(s.w)
}

// progress shows the counts, unless it has just done so.
func (s *stream) progress() error {
	if time.Since(s.shown) < progressInterval {
		return nil
	}
	s.shown = time.Now()
	return cmp.Or(s.lines.Encode(report.Line{Search: &s.Search}), http.NewResponseController(s.w).Flush())
}
