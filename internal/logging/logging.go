// Package logging sets up the process's log: text for people, or JSON with
// the field names that Cloud Logging reads.
package logging

import (
	"io"
	"log/slog"
	"os"

	"github.com/sidepost/sidepost/internal/terminal"
)

// The formats, as SIDEPOST_LOG_FORMAT spells them.
const (
	Text = "text"
	JSON = "json"
)

// New returns a log that writes to w. The format is Text, JSON, or empty for
// text on a terminal and JSON elsewhere.
func New(w io.Writer, level slog.Level, format string) *slog.Logger {
	safe := terminal.Writer{To: w} // slog lets some control characters through
	if format == Text || format == "" && isTerminal(w) {
		return slog.New(slog.NewTextHandler(safe, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewJSONHandler(safe, &slog.HandlerOptions{Level: level, ReplaceAttr: forCloudLogging}))
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && terminal.Is(f)
}

func forCloudLogging(groups []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration { // slog would write bare nanoseconds
		return slog.String(a.Key, a.Value.Duration().String())
	}
	if len(groups) > 0 {
		return a
	}
	switch a.Key {
	case slog.TimeKey:
		a.Key = "timestamp"
	case slog.MessageKey:
		a.Key = "message"
	case slog.LevelKey:
		a.Key = "severity"
		if a.Value.Any() == slog.LevelWarn {
			a.Value = slog.StringValue("WARNING")
		}
	}
	return a
}
