package sidecar

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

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
	_ = s.backend.Refresh(ctx) // the backend reports that
	r := report.Process{
		Time: time.Now(), Started: s.started, Source: s.cfg.Source.String(), Draining: s.supervisor.draining.Err() != nil,
		Replicated: s.cfg.Source.Has(capability.Replicas), MaxMemory: s.cfg.MaxMemory, Topics: append([]string{}, s.backend.Topics()...), Subscriptions: []report.Subscription{},
	}
	problems := []error{s.callers.Problem(), s.issuer.Problem(), s.backend.Report(ctx, &r)}
	if failed := s.failedReload.Load(); failed != nil {
		problems = append(problems, fmt.Errorf("the last reload failed: %w", *failed))
	}
	for _, err := range problems {
		if err != nil {
			r.Problems = append(r.Problems, err.Error())
		}
	}
	for _, held := range s.backend.Subscriptions() {
		sub := describe(ctx, held, r.Time)
		sub.CountedSince, sub.Guarantee = s.started, s.cfg.Guarantee(held.Subscription)
		s.supervisor.addDelivery(&sub, r.Time)
		s.supervisor.recoveryOf(sub.Name).addTo(&sub)
		if held.Paused && sub.State != proxy.StateStopped {
			sub.State, sub.Problem = proxy.StatePaused, "messages wait until `sidepost resume`, or the end of their retention"
		}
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
	sub.Settings, _ = protojson.Marshal(withoutStates(config.Redacted(settings))) // it was validated
	if endpoint := settings.GetPushConfig().GetPushEndpoint(); endpoint != "" {
		sub.Kind, sub.Destination = report.Push, redact.URL(endpoint)
	} else if c := settings.GetBigqueryConfig(); c != nil {
		sub.Kind, sub.Destination = report.BigQuery, c.GetTable()
	} else if c := settings.GetCloudStorageConfig(); c != nil {
		sub.Kind, sub.Destination = report.Storage, "gs://"+c.GetBucket()+"/"+c.GetFilenamePrefix()
	}
	if held.Outage != nil {
		sub.State, sub.Problem = proxy.StateUnavailable, status.Convert(held.Outage).Message()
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

// withoutStates drops the stored states, which always read ACTIVE.
func withoutStates(settings *pubsubpb.Subscription) *pubsubpb.Subscription {
	settings = proto.CloneOf(settings)
	settings.State = 0
	if c := settings.BigqueryConfig; c != nil {
		c.State = 0
	}
	if c := settings.CloudStorageConfig; c != nil {
		c.State = 0
	}
	return settings
}

// addDelivery adds what the subscription's delivery loop knows.
func (s *supervisor) addDelivery(sub *report.Subscription, now time.Time) {
	l := s.loop(sub.Name)
	if l == nil {
		if sub.Kind != report.Pull && sub.State == proxy.StateActive {
			sub.State, sub.Problem = proxy.StateStopped, "it is no longer declared here, so it only keeps its backlog; declare it again, or delete it if no other replica delivers it"
		}
		return
	}
	status := l.status()
	sub.State, sub.Problem, sub.Failures = status.State, status.Problem, status.Failures
	sub.DeadLetterProblem, sub.Window, sub.Outcomes = status.DeadLetterProblem, status.Window, status.Outcomes
	sub.Outstanding, sub.OutstandingBytes, sub.Rate = status.Outstanding.Messages, status.Outstanding.Bytes, status.Rate.PerSecond(now)
	sub.Batches, sub.Extensions, sub.Latency, sub.LatencySum = status.Batches, status.Extensions, status.Latency[:], status.LatencySum
	sub.LimitedBy, sub.LimitedBecause, sub.Excused, sub.Standby = status.LimitedBy, status.LimitedBy.Explain(), status.Excused, status.Standby
	sub.FailureKinds, sub.CountedSince = status.Kinds, cmp.Or(status.Since, sub.CountedSince)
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

func (r recovery) addTo(sub *report.Subscription) {
	sub.Acked, sub.PossibleRepeats = sub.Acked+r.acked, r.possibleRepeats
	if sub.Outcomes != nil {
		sub.Outcomes[proxy.ClassAck] += r.acked
	}
	if r.problem != nil && sub.State != proxy.StateStopped {
		sub.State, sub.Problem = proxy.StateOf(r.problem), "messages wait until it is known whether a batch was written: "+r.problem.Error()
	}
}
