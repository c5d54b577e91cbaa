package auth

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTokenFileIsReadOrRefusedWithoutQuotingIt(t *testing.T) {
	got := must(ParseTokens([]byte("# comment\n\nsekret1\r\n  sekret2\tPublish  the shop \n")))
	if want := []Caller{{"sekret1", Admin, "line 3"}, {"sekret2", Publish, "the shop"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for text, want := range map[string]string{
		"# none":                   "no token",
		"admin sekret":             "line 1: the word after",
		"sekret\nsekret subscribe": "line 2 repeats",
		"sekreté":                  "ASCII",
	} {
		if _, err := ParseTokens([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sekret") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestBadTokenFileLeavesTheEarlierTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "tokens")
		save := func(text string) {
			if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Second)
		}
		save("first")
		callers := must(NewCallers("", file, slog.New(slog.DiscardHandler)))
		for _, step := range []struct {
			text, valid, invalid string
			problem              bool
		}{{"", "first", "", true}, {"second wrong", "first", "second", true}, {"second", "second", "first", false}} {
			save(step.text)
			_, valid := callers.find(step.valid)
			_, invalid := callers.find(step.invalid)
			if problem := callers.Problem(); !valid || invalid || (problem != nil) != step.problem {
				t.Errorf("%+v: got %v, %v and %v", step, valid, invalid, problem)
			}
		}
	})
}
