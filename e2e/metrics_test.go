package e2e

import (
	"maps"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"

	"github.com/sidepost/sidepost/sidecar/report"
)

func TestMetricsParseAndBackEveryAlert(t *testing.T) {
	t.Parallel()
	app := serve(t, func(p push) int {
		if p.text() == "bad" {
			return http.StatusTeapot
		}
		return http.StatusOK
	})
	p := start(t, app.variable(), withDeadLetters)
	p.client().publish("good", "bad")
	p.awaitStatus(subscription, func(s report.Subscription) bool { return s.DeadLettered == 1 })
	p.awaitStatus(deadSubscription, backlogOf(1))
	text := p.metrics()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	must(t, err)
	const label = `subscription="` + subscription + `"`
	wantText(t, text, "go_goroutines",
		`sidepost_deliveries_total{class="ack",`+label+"} 1\n",
		`sidepost_deliveries_total{class="remote_server_4xx",`+label+"} 5\n",
		`sidepost_state{state="ACTIVE",`+label+"} 1\n",
		`sidepost_state{state="UNAVAILABLE",`+label+"} 0\n",
		"sidepost_dead_letters_total{"+label+"} 1\n",
		"sidepost_delivery_latency_seconds_count{"+label+"} 1\n",
		`sidepost_backlog_messages{subscription="`+deadSubscription+"\"} 1\n")

	onJetStream, err := parser.TextToMetricFamilies(strings.NewReader(startOnJetStream(t, "SIDEPOST_TOPIC=events").metrics()))
	must(t, err)
	maps.Copy(families, onJetStream)

	file, err := os.ReadFile("../deploy/alerts.yaml")
	must(t, err)
	var alerts struct {
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	must(t, yaml.Unmarshal(file, &alerts))
	if len(alerts.Groups) == 0 {
		t.Fatal("no alert rules")
	}
	metricName := regexp.MustCompile(`\bsidepost_\w+|\bup\b`)
	for _, group := range alerts.Groups {
		for _, rule := range group.Rules {
			names := metricName.FindAllString(rule.Expr, -1)
			if len(names) == 0 {
				t.Errorf("%s names no metric", rule.Alert)
			}
			for _, name := range names {
				if families[name] == nil && name != "up" { // which Prometheus adds
					t.Errorf("%s names %s, which does not exist", rule.Alert, name)
				}
			}
		}
	}
}
