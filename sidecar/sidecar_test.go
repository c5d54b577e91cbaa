package sidecar

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// start runs a sidecar in a new folder that holds the files, of which s.yaml is its settings.
func start(t *testing.T, files map[string]string) *Sidecar {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	for name, text := range files {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Start(t.Context(), Options{Log: slog.New(slog.DiscardHandler), Environ: []string{
		"SIDEPOST_CONFIG=s.yaml", "SIDEPOST_DATA_DIR=" + filepath.Join(dir, "data"), "SIDEPOST_BIGQUERY_DIR=.", "SIDEPOST_CLOUD_STORAGE_DIR=.",
		"SIDEPOST_API_ADDRESS=127.0.0.1:0", "SIDEPOST_HEALTH_ADDRESS=127.0.0.1:0", "SIDEPOST_ADMIN_ADDRESS=127.0.0.1:0",
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Stop(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// ask returns the status and the body of the answer.
func ask(t *testing.T, method, url, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%d %s", response.StatusCode, text)
}

func TestMetricsCountRowsAndFiles(t *testing.T) {
	s := start(t, map[string]string{
		"p.d.t.schema.json": `[{"name":"id","type":"INTEGER"}]`,
		"s.yaml": `
- {name: table, topic: orders, bigqueryConfig: {table: p.d.t, useTableSchema: true}, deadLetterPolicy: {deadLetterTopic: dead}}
- {name: files, topic: orders, cloudStorageConfig: {bucket: archive, filenameDatetimeFormat: YYMMDDhhmmss}, delivery: {maxOutstandingMessages: 4}}`,
	})
	for _, order := range []string{`{"id":1}`, `{"id":"bad"}`, `{"id":3}`, `{"id":4}`} {
		ask(t, http.MethodPost, s.AdminAddress()+"/api/publish", fmt.Sprintf(`{"topic":"orders","text":%q}`, order))
	}
	// The bad row's last attempt comes first, so the counts after it are final.
	deadline := time.Now().Add(30 * time.Second)
	for _, want := range []string{
		`sidepost_dead_letters_total{subscription="projects/local/subscriptions/table"} 1`,
		`sidepost_rows_total{subscription="projects/local/subscriptions/table"} 3`,
		`sidepost_acked_messages_total{subscription="projects/local/subscriptions/files"} 4`,
		`sidepost_files_total{subscription="projects/local/subscriptions/files"} 1`,
	} {
		for got := ""; !strings.Contains(got, want+"\n"); time.Sleep(10 * time.Millisecond) {
			if got = ask(t, http.MethodGet, s.HealthAddress()+"/metrics", ""); time.Now().After(deadline) {
				t.Fatalf("no %s in:\n%s", want, got)
			}
		}
	}
}

func TestAnIDFindsItsSubscriptionInAnyProject(t *testing.T) {
	var file string
	for _, name := range []string{"shop/subscriptions/one", "shop/subscriptions/own", "local/subscriptions/own", "shop/subscriptions/two", "ops/subscriptions/two"} {
		file += "- {name: projects/" + name + ", topic: orders}\n"
	}
	s := start(t, map[string]string{"s.yaml": file})
	for idOrName, want := range map[string]string{
		"one":                            "400 projects/shop/subscriptions/one has no dead-letter topic",
		"own":                            "400 projects/local/subscriptions/own has no dead-letter topic",
		"two":                            "400 several projects",
		"projects/ops/subscriptions/two": "400 projects/ops/subscriptions/two has no dead-letter topic",
		"projects/ops/subscriptions/one": "404 there is no subscription",
	} {
		if got := ask(t, http.MethodPost, s.AdminAddress()+"/api/redrive", `{"subscription":"`+idOrName+`"}`); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", idOrName, got, want)
		}
	}
}

func TestTwoSidecarsInOneProcessDoNotMeet(t *testing.T) {
	const file = "- {name: waiting, topic: orders}"
	first, second := start(t, map[string]string{"s.yaml": file}), start(t, map[string]string{"s.yaml": file})
	if _, err := first.Publish(t.Context(), "orders", &pubsubpb.PubsubMessage{Data: []byte("one")}); err != nil {
		t.Fatal(err)
	}
	for s, want := range map[*Sidecar]string{first: "1", second: "0"} {
		got := ask(t, http.MethodGet, s.HealthAddress()+"/metrics", "")
		if !strings.Contains(got, `sidepost_backlog_messages{subscription="projects/local/subscriptions/waiting"} `+want+"\n") {
			t.Errorf("want a backlog of %s in:\n%s", want, got)
		}
	}
}
