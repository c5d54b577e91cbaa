package sidecar

import (
	"cmp"
	"context"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/report"
)

// inventoryTimeout keeps a broker that is down from holding up the status.
const inventoryTimeout = 2 * time.Second

// An inventory is what a backend knows of its resources.
type inventory struct {
	topics        []string
	subscriptions []holding
	diskBytes     int64
}

// A holding is one subscription at its broker.
type holding struct {
	settings *pubsubpb.Subscription
	topic    string
	stats    *broker.Stats // nil if the broker tells nothing
}

// declaredInventory lists what the settings name.
func declaredInventory(cfg *config.Config) (inv inventory) {
	for _, t := range cfg.Topics {
		inv.topics = append(inv.topics, t.GetName())
	}
	for _, sub := range cfg.Subscriptions {
		inv.subscriptions = append(inv.subscriptions, holding{settings: sub.Subscription, topic: sub.GetTopic()})
		if sub.GetTopic() != "" && declaredTopic(cfg, sub.GetTopic()) == nil && !slices.Contains(inv.topics, sub.GetTopic()) {
			inv.topics = append(inv.topics, sub.GetTopic())
		}
	}
	return inv
}

func (s *Sidecar) report() report.Process {
	ctx, cancel := context.WithTimeout(context.Background(), inventoryTimeout)
	defer cancel()
	inv := s.backend.inventory(ctx)
	r := report.Process{
		Time: time.Now(), Source: s.cfg.Source.String(), Draining: s.supervisor.draining.Err() != nil,
		DiskBytes: inv.diskBytes, Topics: append([]string{}, inv.topics...), Subscriptions: []report.Subscription{},
	}
	if s.cfg.Source.Kind == capability.Embedded {
		r.MaxDiskBytes = s.cfg.MaxDiskBytes
	}
	for _, h := range inv.subscriptions {
		sub := describe(h, r.Time)
		s.supervisor.addDelivery(&sub, r.Time)
		r.Subscriptions = append(r.Subscriptions, sub)
	}
	return r
}

func describe(h holding, now time.Time) report.Subscription {
	sub := report.Subscription{
		Name: h.settings.GetName(), Topic: h.topic, Kind: report.Pull, State: proxy.StateActive,
		DeadLetterTopic: h.settings.GetDeadLetterPolicy().GetDeadLetterTopic(),
	}
	sub.Settings, _ = protojson.Marshal(config.Redacted(h.settings)) // it was validated
	if endpoint := h.settings.GetPushConfig().GetPushEndpoint(); endpoint != "" {
		sub.Kind, sub.Destination = report.Push, redact.URL(endpoint)
	} else if c := h.settings.GetBigqueryConfig(); c != nil {
		sub.Kind, sub.Destination = report.BigQuery, c.GetTable()
	} else if c := h.settings.GetCloudStorageConfig(); c != nil {
		sub.Kind, sub.Destination = report.Storage, "gs://"+c.GetBucket()+"/"+c.GetFilenamePrefix()
	}
	if h.settings.GetDetached() {
		sub.State, sub.Problem = proxy.StateStopped, "it was detached from its topic; delete it and create it again"
	}
	if stats := h.stats; stats != nil {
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
	sub.DeadLettered += status.DeadLettered
	sub.Filtered += status.Filtered
	for class, n := range status.Outcomes {
		if class == proxy.ClassAck {
			sub.Acked += n
		} else if class != proxy.ClassUnreachable {
			sub.Failed += n
		}
	}
	if l.dest != nil && l.dest.dropped != nil {
		sub.Dropped = l.dest.dropped()
	}
}
