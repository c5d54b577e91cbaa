package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sidepost/sidepost/internal/standin/bigquerytest"
	"github.com/sidepost/sidepost/internal/standin/storagetest"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/report"
)

const exactlyOnce = "SIDEPOST_EXPORT_GUARANTEE=exactly-once"

func TestKillsRepeatNothingInLocalExportsByDefault(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	must(t, os.WriteFile(filepath.Join(out, tableName+".schema.json"), []byte(`[{"name":"n","type":"INTEGER"}]`), 0o600))
	p := start(t, "SIDEPOST_BIGQUERY_DIR="+out, "SIDEPOST_CLOUD_STORAGE_DIR="+out, "SIDEPOST_CONFIG="+writeFile(t, "exports.yaml", `subscriptions:
- {name: table, topic: events, bigqueryConfig: {table: `+tableName+`, useTableSchema: true}}
- {name: files, topic: events, cloudStorageConfig: {bucket: archive, maxMessages: 1000}}`))
	var want []string
	for kill := range 5 {
		for range 4000 {
			want = append(want, fmt.Sprintf(`{"n":%d}`, len(want)))
		}
		p.client().publish(want[kill*4000:]...)
		time.Sleep(time.Duration(kill*kill) * time.Millisecond)
		p.kill()
		p.restart()
	}
	slices.Sort(want)
	for name, pattern := range map[string]string{"table": "*.jsonl", "files": "archive/*"} {
		if s := p.awaitStatus(name, backlogOf(0)); s.Guarantee != "exactly-once" {
			t.Errorf("%s is %s", name, s.Guarantee)
		}
		if got := slices.Sorted(strings.FieldsSeq(shell(t, out, "cat "+pattern))); !slices.Equal(got, want) {
			t.Errorf("%s has %d records for %d messages", name, len(got), len(want))
		}
	}
}

// startInDoubt returns a process that was killed with "one" in a file whose reply it never got.
func startInDoubt(t *testing.T, b bucket, env ...string) *process {
	p := start(t, b.variables(append(env, "SIDEPOST_MAX_OUTSTANDING_MESSAGES=1")...)...)
	p.awaitStatus(subscription, inState(proxy.StateActive))
	stall, reached, _ := storagetest.Stall()
	b.FailWrites(storagetest.LoseReply, stall)
	p.client().publish("one")
	<-reached
	p.kill()
	return p
}

func TestBatchInDoubtIsSettledAtItsFormerDestination(t *testing.T) {
	t.Parallel()
	b, app := newBucket(t), serve(t, accept)
	p := startInDoubt(t, b)
	b.FailAll(storagetest.Denied)
	p.env = []string{app.variable(), "STORAGE_EMULATOR_HOST=" + b.Address()}
	p.restart()
	p.client().publish("two")
	wantText(t, p.awaitStatus(subscription, inState(proxy.StatePermissionDenied)).Problem, "whether a batch was written")
	b.FailAll(nil)
	app.wantExactly("two")
	b.wantLines([]string{"one"})
}

func TestTransformWithAnotherResultMakesNoSecondFile(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	p := startInDoubt(t, b, "SIDEPOST_MESSAGE_TRANSFORMS_FILE="+writeFile(t, "random.yaml",
		`[{javascriptUdf: {functionName: f, code: "function f(m) { m.data = String(Math.random()); return m }"}}]`))
	p.restart()
	p.awaitStatus(subscription, backlogOf(0))
	if files := b.files(); len(files) != 1 {
		t.Errorf("got the files %q", b.Objects(bucketName))
	}
}

func TestExpiredStreamIsCountedAndNothingIsLost(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "data STRING")
	reached := make(chan struct{})
	tb.Inject(bigquerytest.Fault{Stall: reached})
	p := start(t, tb.variables(exactlyOnce)...)
	p.client().publish("one")
	<-reached
	p.kill()
	tb.ExpireStreams()
	p.restart()
	tb.wantRows(`{"data":"one"}`)
	p.awaitStatus(subscription, func(s report.Subscription) bool { return s.PossibleRepeats == 1 })
	wantText(t, p.metrics(), `sidepost_possible_repeats_total{subscription="`+subscription+`"} 1`)
}

func TestRedriveWritesEachLetterOnceThoughRepliesAreLost(t *testing.T) {
	t.Parallel()
	tb := newTable(t, "data STRING")
	tb.RefuseRows(func(bigquerytest.Row) string { return "not yet" })
	p := start(t, tb.variables(exactlyOnce, withDeadLetters)...)
	p.client().publish("one", "two")
	p.awaitStatus(deadSubscription, backlogOf(2))
	tb.RefuseRows(nil)
	tb.Inject(bigquerytest.Fault{LosesReply: true}, bigquerytest.Fault{LosesReply: true})
	wantText(t, p.operate("redrive", "events-sub").success(t), "2 delivered, 0 failed")
	p.awaitStatus(deadSubscription, backlogOf(0))
	tb.wantRows(`{"data":"one"}`, `{"data":"two"}`)
}

func TestPurgeDiscardsTheOpenFile(t *testing.T) {
	t.Parallel()
	b := newBucket(t)
	p := start(t, b.variables(logIDs, "SIDEPOST_EXPORT_GUARANTEE=at-least-once")...)
	for round := range 5 {
		p.client().publish("purged")
		p.awaitWritten(round + 1)
		p.operate("purge", "events-sub", "--yes").success(t)
	}
	p.stop()
	b.wantLines(nil)
}

func TestExactlyOnceIsRefusedOnOtherSources(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"pubsub", "nats://" + closedAddress(t)} {
		env := []string{"SIDEPOST_SOURCE=" + source, "SIDEPOST_API_ADDRESS=", "SIDEPOST_SUBSCRIPTION=" + subscription, "SIDEPOST_CLOUD_STORAGE_BUCKET=archive", exactlyOnce}
		execute(t, env, "").wantFault(t, "SIDEPOST_EXPORT_GUARANTEE", "embedded broker")
	}
}
