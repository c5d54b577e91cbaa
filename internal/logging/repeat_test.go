package logging

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type line struct {
	Subscription, Error string
	Repeats             int
}

// counted returns what remains of the lines that write logs.
func counted(t *testing.T, everyMessage bool, write func(*slog.Logger)) (lines []line) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log, stop := CountRepeats(New(&out, slog.LevelInfo, JSON), everyMessage)
		write(log)
		stop()
		for text := range bytes.Lines(out.Bytes()) {
			var l line
			if err := json.Unmarshal(text, &l); err != nil {
				t.Fatal(err)
			}
			lines = append(lines, l)
		}
	})
	return lines
}

func fail(log *slog.Logger, subscription, reason string, times int) {
	for i := range times {
		log.With("subscription", subscription).Warn("delivery failed", "message_id", fmt.Sprint(i), "attempt", i, "error", errors.New(reason))
	}
}

func TestRepeatsBecomeACount(t *testing.T) {
	got := counted(t, false, func(log *slog.Logger) {
		fail(log, "a", "500", 100)
		fail(log, "a", "404", 1)
		fail(log, "b", "500", 1)
		time.Sleep(countInterval + time.Second)
		fail(log, "a", "500", 5)
		time.Sleep(2 * countInterval)
		fail(log, "a", "500", 3)
	})
	want := []line{{"a", "500", 0}, {"a", "404", 0}, {"b", "500", 0}, {"a", "500", 99}, {"a", "500", 5}, {"a", "500", 0}, {"a", "500", 2}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestErrorsThatAllDifferShareACount(t *testing.T) {
	const failures = 10_000
	got := counted(t, false, func(log *slog.Logger) {
		for i := range failures {
			fail(log, "a", fmt.Sprint("request ", i), 1)
		}
	})
	if written := variantsKept + 1; len(got) != written+1 || got[written].Repeats != failures-written {
		t.Errorf("got %v", got)
	}
}

func TestEveryMessageIsLoggedOnRequest(t *testing.T) {
	if got := counted(t, true, func(log *slog.Logger) { fail(log, "a", "500", 50) }); len(got) != 50 {
		t.Errorf("got %d lines, want 50", len(got))
	}
}

func TestControlCharactersAreEscaped(t *testing.T) {
	const controls = "\x1b\r\x7f\u009b\u202e"
	for _, format := range []string{Text, JSON} {
		var out bytes.Buffer
		New(&out, slog.LevelInfo, format).Warn(controls, "error", errors.New(controls), "id", "\x7f")
		if strings.ContainsAny(out.String(), controls) || format == JSON && !json.Valid(out.Bytes()) {
			t.Errorf("%s: got %q", format, &out)
		}
	}
}
