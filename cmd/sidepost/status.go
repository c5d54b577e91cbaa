package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/report"
)

const statusTimeout = 30 * time.Second

type statusCommand struct {
	JSON bool `help:"Print everything, as JSON."`
}

func (statusCommand) Help() string {
	return `It asks the sidecar at SIDEPOST_ADMIN_ADDRESS. A dash is a figure that the source does not tell. DEAD-LETTERS are those that wait now; "<=" says that other subscriptions share them.

Example:

	sidepost status
	sidepost status --json | jq '.subscriptions[] | select(.state != "ACTIVE")'`
}

func (c statusCommand) Run(ctx context.Context, admin *listener) error {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	answer, err := admin.call(ctx, http.MethodGet, "/api/status")
	if err != nil {
		return err
	}
	var process report.Process
	if err := json.Unmarshal(answer, &process); err != nil {
		return fmt.Errorf("%s did not answer as sidepost does: %w; check SIDEPOST_ADMIN_ADDRESS", admin.base, err)
	}
	var out bytes.Buffer
	if c.JSON {
		_ = json.Indent(&out, bytes.TrimSpace(answer), "", "  ") // it has just parsed
		out.WriteByte('\n')
	} else {
		writeStatus(&out, process)
	}
	_, err = out.WriteTo(terminal.Writer{To: os.Stdout})
	return err
}

func writeStatus(out *bytes.Buffer, p report.Process) {
	fmt.Fprintf(out, "Source: %s", p.Source)
	if p.MaxDiskBytes > 0 {
		fmt.Fprintf(out, ", disk %.0f%% full", 100*float64(p.DiskBytes)/float64(p.MaxDiskBytes))
	}
	if p.Draining {
		out.WriteString(", draining")
	}
	out.WriteString(largestTopics(p))
	for _, problem := range p.Problems {
		out.WriteString("\nProblem: " + terminal.Line(problem))
	}
	out.WriteString("\n\n")
	if len(p.Subscriptions) == 0 {
		out.WriteString("There are no subscriptions. Declare one with SIDEPOST_PUSH_ENDPOINT or SIDEPOST_CONFIG.\n")
		return
	}

	name := shortNames(p.Subscriptions)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SUBSCRIPTION\tKIND\tSTATE\tBACKLOG\tOLDEST\tOUTSTANDING\tRATE\tDEAD-LETTERS\tGUARANTEE")
	for _, s := range p.Subscriptions {
		backlog, oldest, letters := figure(s.Backlog), "-", figure(s.DeadLetters)
		if s.SharesDeadLetters && letters != "0" && letters != "-" {
			letters = "<=" + letters
		}
		if s.OldestAge != nil {
			oldest = (time.Duration(*s.OldestAge) * time.Second).String()
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%.1f/s\t%s\t%s\n", name(s.Name), s.Kind, s.State, backlog, oldest, s.Outstanding, s.Rate, letters, s.Guarantee)
	}
	_ = table.Flush() // into memory
	if p.Replicated {
		out.WriteString("\nSTATE, OUTSTANDING and RATE are this replica's; the other figures are the whole subscription's.\n")
	}
	for _, s := range p.Subscriptions {
		if notes := troubles(s, p.Time); len(notes) > 0 {
			fmt.Fprintf(out, "\n%s\n  %s\n", name(s.Name), strings.Join(notes, "\n  "))
		}
	}
}

// largestTopics returns a line on what holds the disk, if anything much does. Those nearest a limit of their own come first.
func largestTopics(p report.Process) string {
	percent := func(topic string) float64 {
		return 100 * float64(p.TopicBytes[topic]) / cmp.Or(float64(p.TopicMaxBytes[topic]), math.Inf(1))
	}
	var parts []string
	for _, topic := range slices.SortedFunc(maps.Keys(p.TopicBytes), func(a, b string) int {
		return cmp.Or(cmp.Compare(percent(b), percent(a)), cmp.Compare(p.TopicBytes[b], p.TopicBytes[a]))
	}) {
		part := fmt.Sprintf("%s %.1f MB", path.Base(topic), float64(p.TopicBytes[topic])/1e6)
		if percent(topic) >= 1 {
			parts = append(parts, fmt.Sprintf("%s (%.0f%% full)", part, percent(topic)))
		} else if len(parts) < 3 && p.TopicBytes[topic] >= 100_000 {
			parts = append(parts, part)
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return "\nLargest topics on disk: " + strings.Join(parts, ", ")
}

func figure(n *uint64) string {
	if n == nil {
		return "-"
	}
	return strconv.FormatUint(*n, 10)
}

// shortNames leaves out the project if all subscriptions share it.
func shortNames(subs []report.Subscription) func(string) string {
	for _, s := range subs {
		if path.Dir(s.Name) != path.Dir(subs[0].Name) {
			return func(name string) string { return name }
		}
	}
	return path.Base
}

func troubles(s report.Subscription, now time.Time) (notes []string) {
	if s.Problem != "" {
		notes = append(notes, fmt.Sprintf("%s: %s", s.State, terminal.Line(s.Problem)))
	}
	if s.Standby {
		notes = append(notes, "On standby: it has handed its messages back for other replicas, and only probes.")
	} else if s.LimitedBy != proxy.NoLimit {
		notes = append(notes, fmt.Sprintf("Limited by %s (window %d).", s.LimitedBecause, s.Window))
	}
	if s.Redrive != nil && !s.Redrive.Done {
		notes = append(notes, "Redriving: "+redriveCounts(*s.Redrive))
	}
	if s.PossibleRepeats > 0 {
		notes = append(notes, counted(s.PossibleRepeats, "message")+" may have been exported twice; the log says why.")
	}
	if s.DeadLetterProblem != "" {
		notes = append(notes, "Cannot forward dead letters: "+terminal.Line(s.DeadLetterProblem))
	}
	if len(s.Failures) > 0 {
		last := s.Failures[len(s.Failures)-1]
		attempt := "attempt " + strconv.Itoa(last.Attempt)
		if last.Excused {
			attempt = "no attempt spent"
		}
		notes = append(notes, fmt.Sprintf("Last error, %v ago (message %s, %s): %s",
			now.Sub(last.Time).Round(time.Second), terminal.Line(last.MessageID), attempt, terminal.Line(last.Reason)))
	}
	return notes
}
