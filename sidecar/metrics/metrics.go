// Package metrics shows a process's report to Prometheus. It reads the report
// at each scrape, so deliveries pay nothing for it.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/report"
)

// Handler serves the metrics of snapshot, the Go runtime and the process.
func Handler(snapshot func() report.Process) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(snapshot), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

var (
	maxMemory = prometheus.NewDesc("sidepost_max_memory_bytes", "Memory that the process aims to stay under.", nil, nil)
	diskBytes = prometheus.NewDesc("sidepost_disk_bytes", "Bytes that the embedded broker keeps on disk.", nil, nil)
	diskLimit = prometheus.NewDesc("sidepost_disk_limit_bytes", "Bytes on disk at which publishing is refused; 0 for no limit.", nil, nil)

	streamBytes = prometheus.NewDesc("sidepost_stream_bytes", "Bytes in a topic's JetStream stream.", []string{"topic"}, nil)
	streamLimit = prometheus.NewDesc("sidepost_stream_limit_bytes", "Bytes at which that stream refuses publishes; 0 for no limit.", []string{"topic"}, nil)

	backlog          = perSubscription("backlog_messages", "Messages not yet acked.")
	oldestAge        = perSubscription("oldest_unacked_age_seconds", "Age of the oldest message not yet acked.")
	outstanding      = perSubscription("outstanding_messages", "Messages leased and not yet settled.")
	outstandingBytes = perSubscription("outstanding_bytes", "Size of the messages leased and not yet settled.")
	state            = perSubscription("state", "1 for the subscription's state, 0 for the others.", "state")
	acked            = perSubscription("acked_messages_total", "Messages acked, by a destination or by a client that pulls.")
	deliveries       = perSubscription("deliveries_total", "Delivery attempts, by Pub/Sub's response classes.", "class")
	latency          = perSubscription("delivery_latency_seconds", "Time that a successful request, append or file took.")
	extensions       = perSubscription("lease_extensions_total", "Leases extended.")
	window           = perSubscription("window", "Requests, appends or files allowed at once.")
	limitedBy        = perSubscription("limited_by", "1 for what keeps waiting messages from being sent sooner, if anything.", "limit")
	excused          = perSubscription("excused_failures_total", "Failures that were the destination's fault, and spent no attempt.")
	standby          = perSubscription("standby", "1 while a replica that cannot deliver leaves the messages to the others.")
	deadLetters      = perSubscription("dead_letters_total", "Messages forwarded to the dead-letter topic.")
	blocked          = perSubscription("dead_letter_blocked", "1 while dead letters cannot be forwarded.")
	rows             = perSubscription("rows_total", "Rows written to BigQuery.")
	files            = perSubscription("files_total", "Files written to Cloud Storage.")
	repeats          = perSubscription("possible_repeats_total", "Messages exported again because it could not be learned whether they had been.")
	filtered         = perSubscription("filtered_messages_total", "Messages dropped by the filter or a transform.")
	expired          = perSubscription("expired_messages_total", "Messages dropped by retention before they were acked.")
	dropped          = perSubscription("dropped_fields_total", "Unknown fields left out of rows, and attributes left out of headers.")
)

// Every class is always shown, like every state, so that a first failure is an increase.
var classes = []proxy.Class{
	proxy.ClassAck, proxy.ClassDeadlineExceeded, proxy.Class4xx, proxy.Class5xx, proxy.ClassUnreachable, proxy.ClassInvalid,
}

func perSubscription(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("sidepost_"+name, help, append([]string{"subscription"}, labels...), nil)
}

type collector func() report.Process

// Describe names nothing, since which metrics exist depends on the subscriptions of the moment.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	process := c()
	out <- prometheus.MustNewConstMetric(maxMemory, prometheus.GaugeValue, float64(process.MaxMemory))
	if process.DiskBytes > 0 || process.MaxDiskBytes > 0 {
		out <- prometheus.MustNewConstMetric(diskBytes, prometheus.GaugeValue, float64(process.DiskBytes))
		out <- prometheus.MustNewConstMetric(diskLimit, prometheus.GaugeValue, float64(process.MaxDiskBytes))
	}
	if process.Replicated {
		for topic, bytes := range process.TopicBytes {
			out <- prometheus.MustNewConstMetric(streamBytes, prometheus.GaugeValue, float64(bytes), topic)
			out <- prometheus.MustNewConstMetric(streamLimit, prometheus.GaugeValue, float64(process.TopicMaxBytes[topic]), topic)
		}
	}
	for _, sub := range process.Subscriptions {
		collectSubscription(out, sub)
	}
}

func collectSubscription(out chan<- prometheus.Metric, sub report.Subscription) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{sub.Name}, labels...)...)
	}
	counter := func(desc *prometheus.Desc, value uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), append([]string{sub.Name}, labels...)...)
	}

	if sub.Backlog != nil {
		gauge(backlog, float64(*sub.Backlog))
	}
	if sub.OldestAge != nil {
		gauge(oldestAge, *sub.OldestAge)
	}
	gauge(outstanding, float64(sub.Outstanding))
	gauge(outstandingBytes, float64(sub.OutstandingBytes))
	for _, s := range proxy.AllStates {
		gauge(state, oneIf(s == sub.State), string(s))
	}
	gauge(blocked, oneIf(sub.DeadLetterProblem != ""))
	counter(acked, sub.Acked)
	counter(deadLetters, sub.DeadLettered)
	counter(filtered, sub.Filtered)
	counter(expired, sub.Expired)

	switch sub.Kind {
	case report.Pull:
		return
	case report.BigQuery:
		counter(rows, sub.Outcomes[proxy.ClassAck])
	case report.Storage:
		counter(files, sub.Batches)
	}
	for _, class := range classes {
		counter(deliveries, sub.Outcomes[class], string(class))
	}
	gauge(window, float64(sub.Window))
	for _, limit := range proxy.AllLimits {
		gauge(limitedBy, oneIf(limit == sub.LimitedBy), string(limit))
	}
	gauge(standby, oneIf(sub.Standby))
	counter(repeats, sub.PossibleRepeats)
	counter(excused, sub.Excused)
	counter(extensions, sub.Extensions)
	counter(dropped, sub.Dropped)
	out <- latencyHistogram(sub)
}

func latencyHistogram(sub report.Subscription) prometheus.Metric {
	var counts [len(proxy.LatencyBounds) + 1]uint64
	copy(counts[:], sub.Latency)
	buckets := make(map[float64]uint64, len(counts))
	var total uint64
	for i, count := range counts {
		total += count
		if i < len(proxy.LatencyBounds) {
			buckets[proxy.LatencyBounds[i].Seconds()] = total
		}
	}
	return prometheus.MustNewConstHistogram(latency, total, sub.LatencySum.Seconds(), buckets, sub.Name)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
