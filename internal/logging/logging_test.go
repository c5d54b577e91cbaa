package logging

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"
)

func TestJSONUsesCloudLoggingNames(t *testing.T) {
	for level, severity := range map[slog.Level]string{
		slog.LevelDebug: "DEBUG", slog.LevelInfo: "INFO", slog.LevelWarn: "WARNING", slog.LevelError: "ERROR",
	} {
		var out bytes.Buffer
		New(&out, slog.LevelDebug, "").Log(t.Context(), level, "two\nlines", "delay", 1500*time.Millisecond)
		var got map[string]string
		if err := json.Unmarshal(out.Bytes(), &got); err != nil {
			t.Fatalf("%v in %s", err, &out)
		}
		if _, err := time.Parse(time.RFC3339, got["timestamp"]); err != nil {
			t.Error(err)
		}
		delete(got, "timestamp")
		if want := map[string]string{"severity": severity, "message": "two\nlines", "delay": "1.5s"}; !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestTextKeepsToItsLevel(t *testing.T) {
	var out bytes.Buffer
	log := New(&out, slog.LevelWarn, Text)
	log.Info("quiet")
	log.Warn("loud", "id", 7)
	if got := out.String(); strings.Contains(got, "quiet") || !strings.HasSuffix(got, " level=WARN msg=loud id=7\n") {
		t.Errorf("got %q", got)
	}
}
