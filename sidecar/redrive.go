package sidecar

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/redrive"
	"github.com/sidepost/sidepost/sidecar/report"
)

func (s *Sidecar) redrive(w http.ResponseWriter, r *http.Request) {
	name, dead, err := s.named(r)
	if err != nil {
		refuse(w, err)
		return
	}
	var out *json.Encoder
	progress := func(counts report.Redrive) {
		if out == nil {
			out = startJSON(w)
		}
		counts.From = dead
		_ = out.Encode(counts) // a caller that has gone cancels the request
		_ = http.NewResponseController(w).Flush()
	}
	counts, err := s.supervisor.redrive(r.Context(), name, dead, progress)
	if err != nil && out == nil {
		refuse(w, err)
		return
	}
	counts.Done = true
	if err != nil {
		counts.Error = err.Error()
	}
	s.log.Info("redrive ended", "subscription", name, "from", dead, "delivered", counts.Delivered, "failed", counts.Failed)
	progress(counts)
}

// redrive runs beside the subscription's own loop and at one pace with it, on a sink of its own.
func (s *supervisor) redrive(ctx context.Context, name, dead string, progress func(report.Redrive)) (counts report.Redrive, err error) {
	l := s.loop(name)
	switch {
	case l == nil:
		return counts, fmt.Errorf("%s has no destination to deliver to; pull its dead letters instead", name)
	case dead == "" || dead == name:
		return counts, fmt.Errorf("name the subscription that holds the dead letters of %s with --from", name)
	case !s.join():
		return counts, errors.New("the process is draining")
	}
	defer s.tasks.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.draining, func() { cancel(errors.New("the process is draining")) })()

	job := redrive.Job{Ordered: l.target.GetEnableMessageOrdering(), DrainTimeout: s.cfg.DrainTimeout}
	topic := l.target.GetDeadLetterPolicy().GetDeadLetterTopic()
	job.SharesTopic = topic == "" || slices.ContainsFunc(s.backend.Subscriptions(), func(sub backend.Subscription) bool {
		return sub.GetName() != name && sub.GetDeadLetterPolicy().GetDeadLetterTopic() == topic
	})
	if job.Options, err = s.proxyOptions(l.target); err != nil {
		return counts, err
	}
	dest, err := s.destinations.Open(l.target.Subscription, l.target.Schemas)
	if err != nil {
		return counts, err
	}
	defer func() { err = errors.Join(err, dest.Close()) }()
	job.Options.Beside, job.Options.Ready = l.proxy.Load(), dest.Ready
	holder, err := s.backend.Subscription(dead)
	if err != nil {
		return counts, fmt.Errorf("%s; name the subscription that holds the dead letters with --from", status.Convert(err).Message())
	}
	job.Open = func(ctx context.Context) redrive.Reader { return readLetters(ctx, holder) }
	job.Sink = s.tracer.Wrap(dest.Sink, name)
	return job.Run(ctx, progress)
}

func readLetters(ctx context.Context, holder backend.Queue) redrive.Reader {
	if browser := holder.Browse(0); browser != nil {
		return redrive.Browsing(browser)
	}
	return redrive.Leasing(ctx, holder.Open(proxy.Shape{}), func(ctx context.Context) (uint64, bool) {
		stats := holder.Stats(ctx)
		if stats == nil {
			return 0, false
		}
		return stats.Backlog, true
	})
}

// join makes the drain wait for a call of tasks.Done, unless it has begun.
func (s *supervisor) join() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		return false
	}
	s.tasks.Add(1)
	return true
}
