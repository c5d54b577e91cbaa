package sidecar

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/backend"
	"github.com/sidepost/sidepost/sidecar/report"
)

// statsTimeout keeps a broker that is down from holding up the status.
const statsTimeout = 2 * time.Second

func (s *Sidecar) report() report.Process {
	ctx, cancel := context.WithTimeout(context.Background(), statsTimeout)
	defer cancel()
	r := report.Process{
		Time: time.Now(), Source: s.cfg.Source.String(), Draining: s.supervisor.draining.Err() != nil,
		MaxMemory: s.cfg.MaxMemory, DiskBytes: s.backend.DiskBytes(), Topics: append([]string{}, s.backend.Topics()...), Subscriptions: []report.Subscription{},
	}
	if !s.cfg.Source.Has(capability.Replicas) { // elsewhere the limit is each stream's
		r.MaxDiskBytes = s.cfg.MaxDiskBytes
	}
	for _, held := range s.backend.Subscriptions() {
		sub := describe(ctx, held, r.Time)
		s.supervisor.addDelivery(&sub, r.Time)
		r.Subscriptions = append(r.Subscriptions, sub)
	}
	return r
}

func describe(ctx context.Context, held backend.Subscription, now time.Time) report.Subscription {
	settings := held.Subscription.Subscription
	sub := report.Subscription{
		Name: settings.GetName(), Topic: held.CurrentTopic, Kind: report.Pull, State: proxy.StateActive,
		DeadLetterTopic: settings.GetDeadLetterPolicy().GetDeadLetterTopic(),
	}
	sub.Settings, _ = protojson.Marshal(config.Redacted(settings)) // it was validated
	if endpoint := settings.GetPushConfig().GetPushEndpoint(); endpoint != "" {
		sub.Kind, sub.Destination = report.Push, redact.URL(endpoint)
	} else if c := settings.GetBigqueryConfig(); c != nil {
		sub.Kind, sub.Destination = report.BigQuery, c.GetTable()
	} else if c := settings.GetCloudStorageConfig(); c != nil {
		sub.Kind, sub.Destination = report.Storage, "gs://"+c.GetBucket()+"/"+c.GetFilenamePrefix()
	}
	if settings.GetDetached() {
		sub.State, sub.Problem = proxy.StateStopped, "it was detached from its topic; delete it and create it again"
	}
	if stats := held.Stats(ctx); stats != nil {
		age := now.Sub(cmp.Or(stats.Oldest, now)).Seconds()
		sub.Backlog, sub.OldestAge = &stats.Backlog, new(max(age, 0))
		sub.Outstanding, sub.Rate, sub.DeadLetterProblem = stats.Leased, stats.Rate.PerSecond(now), stats.DeadLetterProblem
		sub.Acked, sub.Failed, sub.DeadLettered = stats.Acked, stats.Nacked, stats.DeadLettered
		sub.Filtered, sub.Expired = stats.Filtered, stats.Expired
	}
	return sub
}

// addDelivery adds what the subscription's delivery loop knows.
func (s *supervisor) addDelivery(sub *report.Subscription, now time.Time) {
	l := s.loop(sub.Name)
	if l == nil {
		if sub.Kind != report.Pull && sub.State == proxy.StateActive {
			sub.State, sub.Problem = proxy.StateStopped, "it is no longer declared, so it only keeps its backlog; declare it again, or delete it"
		}
		return
	}
	status := l.status()
	sub.State, sub.Problem, sub.Failures = status.State, status.Problem, status.Failures
	sub.DeadLetterProblem, sub.Window, sub.Outcomes = status.DeadLetterProblem, status.Window, status.Outcomes
	sub.Outstanding, sub.OutstandingBytes, sub.Rate = status.Outstanding.Messages, status.Outstanding.Bytes, status.Rate.PerSecond(now)
	sub.Batches, sub.Extensions, sub.Latency, sub.LatencySum = status.Batches, status.Extensions, status.Latency[:], status.LatencySum
	sub.LimitedBy, sub.LimitedBecause, sub.Excused, sub.Standby = status.LimitedBy, status.LimitedBy.Explain(), status.Excused, status.Standby
	sub.DeadLettered += status.DeadLettered
	sub.Filtered += status.Filtered
	for class, n := range status.Outcomes {
		if class == proxy.ClassAck {
			sub.Acked += n
		} else if class != proxy.ClassUnreachable {
			sub.Failed += n
		}
	}
	if l.dest != nil && l.dest.Dropped != nil {
		sub.Dropped = l.dest.Dropped()
	}
}
