package main

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/sidecar/report"
)

// screenful is how many messages a terminal is shown without --limit.
const screenful = 20

type outputFlag struct {
	JSON bool `help:"Print one whole message a line, as \"publish --json\" reads them."`
}

type peekCommand struct {
	selectorFlags
	outputFlag
}

func (peekCommand) Help() string {
	return `It shows the unacked messages, oldest first, those being delivered too. On a terminal it stops at 20, unless given --limit or --json.

Example:

	sidepost peek orders-app --filter 'attributes.region = "eu"'
	sidepost peek orders-app --json > saved.jsonl`
}

func (c peekCommand) Run(ctx context.Context, admin *listener) error {
	return c.list(ctx, admin, c.request())
}

type deadCommand struct {
	List   deadListCommand   `cmd:"" help:"Show a subscription's dead letters, and why each failed."`
	Delete deadDeleteCommand `cmd:"" help:"Delete a subscription's dead letters."`
}

type deadListCommand struct {
	letterFlags
	outputFlag
}

func (deadListCommand) Help() string {
	return `With --dry-run it counts them by reason. On a terminal it stops at 20, unless given --limit or --json.

Example:

	sidepost dead list orders-app --dry-run
	sidepost dead list orders-app --reason 'replied 422' --since 1h --json > letters.jsonl`
}

func (c deadListCommand) Run(ctx context.Context, admin *listener) error {
	return c.list(ctx, admin, c.request())
}

type deadDeleteCommand struct {
	letterFlags
	consentFlag
}

func (deadDeleteCommand) Help() string {
	return `A letter may be the only copy of its message; "dead list --json" saves it. It asks first on a terminal, and needs --yes elsewhere.

Example:

	sidepost dead delete orders-app --id 928530773437317120`
}

func (c deadDeleteCommand) Run(ctx context.Context, admin *listener) error {
	request := c.request()
	if c.DryRun {
		return count(ctx, admin, request)
	}
	if !c.Yes {
		request.DryRun = true
		found, err := search(ctx, admin, "messages", request, nil)
		if err == nil && found.Matched > 0 {
			err = c.confirm(fmt.Sprintf("delete %s from %s", counted(found.Matched, "dead letter"), found.From))
		}
		if err != nil {
			return err
		}
		request.DryRun, request.Until = false, found.Until
	}
	end, err := search(ctx, admin, "dead/delete", request, nil)
	if end.From == "" {
		return err
	}
	return errors.Join(say("Deleted %s from %s", counted(end.Deleted, "dead letter"), end.From), err, unmatched(request, end))
}

// unmatched is an error if IDs were given and some were not found.
func unmatched(request report.Request, end report.Search) error {
	if given := uint64(len(slices.Compact(slices.Sorted(slices.Values(request.IDs))))); end.Matched < given && !end.More && end.Error == "" {
		return fmt.Errorf("found only %d of the %s given in %s", end.Matched, counted(given, "ID"), end.From)
	}
	return nil
}

func count(ctx context.Context, admin *listener, request report.Request) error {
	found, err := search(ctx, admin, "messages", request, nil)
	if err != nil {
		return err
	}
	if !request.Dead {
		return say("%s in %s", counted(found.Matched, "message"), found.From)
	}
	text, rest := fmt.Sprintf("%s in %s", counted(found.Matched, "dead letter"), found.From), found.Matched
	for _, g := range found.Groups[:min(len(found.Groups), screenful)] {
		text, rest = text+fmt.Sprintf("\n%9d  %s", g.Count, terminal.Line(cmp.Or(g.Kind, "no reason given"))), rest-g.Count
	}
	if rest > 0 {
		text += fmt.Sprintf("\n%9d  for other reasons", rest)
	}
	return say("%s", text)
}

func (f outputFlag) list(ctx context.Context, admin *listener, request report.Request) error {
	if request.DryRun {
		return count(ctx, admin, request)
	}
	format := appendJSONLine
	if !f.JSON {
		format, request.Decode = appendText, true
		if terminal.Is(os.Stdout) && request.Limit == 0 {
			request.Limit = screenful
		}
	}
	end, err := search(ctx, admin, "messages", request, format)
	if err == nil && end.Matched == 0 && !f.JSON && len(request.IDs) == 0 {
		return say("None in %s", end.From)
	}
	return cmp.Or(err, unmatched(request, end))
}

func appendJSONLine(b []byte, m *report.Message) []byte {
	line, _ := json.Marshal(m, json.Deterministic(true)) // it has just been decoded
	return append(append(b, line...), '\n')
}

func appendText(b []byte, m *report.Message) []byte {
	b = fmt.Appendf(b, "%s  published %s", m.ID, m.PublishTime.Format(time.RFC3339))
	if m.Failures > 0 {
		b = fmt.Appendf(b, "  %s", counted(uint64(m.Failures), "failed attempt"))
	}
	field := func(name, value string) {
		if value != "" {
			b = fmt.Appendf(b, "\n  %s: %s", name, strings.ReplaceAll(strings.TrimSuffix(value, "\n"), "\n", "\n    "))
		}
	}
	field("reason", m.Reason)
	field("ordering key", m.OrderingKey)
	for _, key := range slices.Sorted(maps.Keys(m.Attributes)) {
		field("attribute", key+"="+m.Attributes[key])
	}
	switch {
	case m.Decoded != "":
		field("decoded", m.Decoded)
	case utf8.Valid(m.Data):
		field("data", string(m.Data))
	default:
		field("bytes", "\n"+hex.Dump(m.Data))
	}
	return append(b, "\n\n"...)
}
