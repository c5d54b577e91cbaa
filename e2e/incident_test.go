package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"cloud.google.com/go/pubsub/v2"

	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/sidecar/report"
)

func inState(state proxy.State) func(report.Subscription) bool {
	return func(s report.Subscription) bool { return s.State == state }
}

// listed runs a command that lists messages.
func (p *process) listed(args ...string) (messages []report.Message) {
	p.t.Helper()
	for line := range strings.Lines(p.operate(append(args, "--json")...).stdout) {
		var m report.Message
		must(p.t, json.Unmarshal([]byte(line), &m))
		messages = append(messages, m)
	}
	return messages
}

// wantListed expects a command to list these texts, in any order.
func (p *process) wantListed(words string, args ...string) {
	p.t.Helper()
	var got []string
	for _, m := range p.listed(args...) {
		got = append(got, string(m.Data))
	}
	if slices.Sort(got); strings.Join(got, " ") != words {
		p.t.Errorf("%q lists %q, want %q", args, got, words)
	}
}

func TestPauseOutlastsARestartAndPurgeAndReplayCount(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		app := serve(t, accept)
		p := start(t, retaining(t, app.pushConfig()))
		p.client().publish("early")
		p.awaitStatus(subscription, backlogOf(0))
		wantText(t, p.operate("pause", "events-sub").success(t), "is paused")
		p.kill()
		p.restart()
		p.client().publishMessages(tagged("one", "x"), tagged("two", "y"))
		p.awaitStatus(subscription, inState(proxy.StatePaused))
		p.wantListed("one two", "peek", "events-sub")
		p.wantListed("two", "peek", "events-sub", "--filter", `attributes.t = "y"`)
		wantText(t, p.operate("peek", "events-sub", "--limit", "1").stderr, "more match")

		p.operate("purge", "events-sub").wantFault(t, "2 messages", "--yes")
		wantText(t, p.operate("purge", "events-sub", "--yes").success(t), "Purged 2 messages")
		p.awaitLog(`"action":"purge"`)
		p.operate("resume", "events-sub").success(t)
		p.client().publish("late")
		app.wantExactly("early", "late")

		p.awaitStatus(subscription, backlogOf(0))
		wantText(t, p.operate("replay", "events-sub", "--since", "1h").success(t), "Replayed 4 messages")
		app.await(6)
		app.awaitTexts("one", "two")
	})
}

func TestCommandsRefuseWhatCannotBeDone(t *testing.T) {
	t.Parallel()
	app := serve(t, accept)
	p := start(t, app.variable())
	p.operate("replay", "events-sub", "--since", "1h").wantFault(t, "SIDEPOST_RETAIN_ACKED_MESSAGES")
	p.operate("dead", "list", "events-sub").wantFault(t, "no dead-letter topic")
	p.operate("peek", "events-sub", "--filter", "attributes.").wantFault(t, "filter")
	if got := p.operate("dead", "delete", "events-sub", "--yes", "--reason", ""); got.code != 2 {
		t.Errorf("an empty selector gave %+v", got)
	}
	p = start(t, append(pullingFrom(startUpstream(t)), app.variable())...)
	for line, feature := range map[string]capability.Feature{
		"pause events-sub": capability.Pause, "peek events-sub": capability.Peek, "purge events-sub --yes": capability.Seek, "backup -": capability.Backup,
	} {
		p.operate(strings.Fields(line)...).wantFault(t, capability.PubSub.WhyNot(feature))
	}
}

// statusInText answers with the status that a message's text ends in, until mended is set.
func statusInText(mended *atomic.Bool) handler {
	return func(p push) (status int) {
		if _, err := fmt.Sscan(p.text()[len(p.text())-3:], &status); err != nil || mended.Load() {
			return http.StatusOK
		}
		return status
	}
}

func TestDeadLettersAreFoundSelectedSavedAndDeleted(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, mended *atomic.Bool, app *endpoint, p, holder *process) {
		ids := holder.client().publishMessages(tagged("a409", "x"), tagged("b422", "x"), &pubsub.Message{Data: []byte("c422"), OrderingKey: "k"})
		holder.awaitStatus("/morgue", backlogOf(3))
		wantText(t, p.operate("dead", "list", "events-sub", "--dry-run").success(t), "3 dead letters", "morgue", "2  ", "422")
		p.wantListed("b422 c422", "dead", "list", "events-sub", "--reason", "422")
		p.wantListed("a409 b422", "dead", "list", "events-sub", "--filter", "attributes:t", "--since", "1h")
		p.wantListed("", "dead", "list", "events-sub", "--since", "2999-01-01T00:00:00Z")
		saved := p.operate("dead", "list", "events-sub", "--id", ids[2], "--json").success(t)
		wantText(t, saved, `"messageId":"`+ids[2], `"orderingKey":"k"`, `"reason":`)

		p.operate("dead", "delete", "events-sub", "--id", ids[2]).wantFault(t, "1 dead letter", "--yes")
		wantText(t, p.operate("dead", "delete", "events-sub", "--id", ids[2], "--yes").success(t), "Deleted 1 dead letter")
		p.operate("dead", "delete", "events-sub", "--id", ids[2], "--yes").wantFault(t, "found only 0")
		mended.Store(true)
		wantText(t, p.operate("redrive", "events-sub", "--reason", "409").success(t), "1 delivered, 0 failed")
		p.wantListed("b422", "dead", "list", "events-sub")

		before := len(app.received())
		execute(t, []string{"SIDEPOST_API_ADDRESS=" + holder.API}, saved, "publish", "events", "--json").success(t)
		if again := app.await(before + 1)[before]; again.text() != "c422" || again.Message.OrderingKey != "k" || len(again.Message.Attributes) > 0 {
			t.Errorf("the saved letter came back as %s", again.body)
		}
	}
	onBothBrokers(t, func(t *testing.T, start launcher) {
		var mended atomic.Bool
		app := serve(t, statusInText(&mended))
		p := start(t, app.variable(), withDeadLetters)
		p.rest("PUT subscriptions/morgue", `{"topic":"`+deadTopic+`"}`, 200)
		p.rest("DELETE subscriptions/dead", "", 200)
		test(t, &mended, app, p, p)
	})
	t.Run("pubsub", func(t *testing.T) {
		t.Parallel()
		var mended atomic.Bool
		app := serve(t, statusInText(&mended))
		upstream := start(t, "SIDEPOST_CONFIG="+writeFile(t, "upstream.yaml", "subscriptions: [{name: events-sub, topic: events}, {name: morgue, topic: dead}]"))
		test(t, &mended, app, start(t, append(pullingFrom(upstream), app.variable(), withDeadLetters)...), upstream)
	})
}

func TestRedriveOutlivesItsCallerAndRunsOnce(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		var mended atomic.Bool
		release := make(chan struct{})
		app := serve(t, func(p push) int {
			if mended.Load() {
				return heldUntil(release, accept)(p)
			}
			return http.StatusTeapot
		})
		p := start(t, app.variable(), withDeadLetters, "SIDEPOST_DRAIN_TIMEOUT=100ms")
		p.client().publish("one", "two")
		p.awaitStatus(deadSubscription, backlogOf(2))
		mended.Store(true)
		abandon := func() {
			before := len(app.received())
			caller := command(t.Context(), t, t.TempDir(), p.addresses(), "redrive", "events-sub")
			must(t, caller.Start())
			app.await(before + 1)
			must(t, caller.Process.Kill())
			_ = caller.Wait() // it was killed
		}
		abandon()
		p.operate("redrive", "events-sub").wantFault(t, "running")
		p.operate("dead", "delete", "events-sub", "--yes").wantFault(t, "running")
		wantText(t, p.operate("redrive", "events-sub", "--cancel").success(t), "0 delivered")
		p.wantListed("one two", "dead", "list", "events-sub")

		abandon()
		close(release)
		wantText(t, p.operate("redrive", "events-sub", "--watch").success(t), "2 delivered, 0 failed")
		p.wantListed("", "dead", "list", "events-sub")
	})
}

func TestReloadStartsASubscriptionThatCouldNot(t *testing.T) {
	t.Parallel()
	app, file := serve(t, accept), writeFile(t, "sidepost.yaml", "topics: [{name: events}]")
	pushConfig := fmt.Sprintf(`{"pushEndpoint": %q, "oidcToken": {"serviceAccountEmail": "push@shop.iam.gserviceaccount.com"}}`, app.URL)
	p := start(t, "SIDEPOST_CONFIG="+file)
	p.rest("PUT subscriptions/signed", `{"topic": "`+topic+`", "pushConfig": `+pushConfig+`}`, 200)
	p.stop()
	p.restart("SIDEPOST_OIDC_SIGNER=google")
	p.awaitStatus("signed", inState(proxy.StatePermissionDenied))

	must(t, os.WriteFile(file, []byte("subscriptions: [{name: signed, topic: events, pushConfig: "+pushConfig+"}]"), 0o600))
	p.operate("reload").success(t)
	p.awaitStatus("signed", inState(proxy.StateActive))
}

func TestReloadChangesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		release := make(chan struct{})
		steady, before, after := serve(t, heldUntil(release, accept)), serve(t, accept), serve(t, accept)
		file := writeFile(t, "sidepost.yaml", "")
		declare := func(moving *endpoint, more string) {
			const declaration = "- {name: %s, topic: events, pushConfig: {pushEndpoint: %q}}\n"
			must(t, os.WriteFile(file, fmt.Appendf(nil, "subscriptions:\n"+declaration+declaration+more, "steady", steady.URL, "moving", moving.URL), 0o600))
		}
		declare(before, "")
		p := start(t, "SIDEPOST_CONFIG="+file, "SIDEPOST_DRAIN_TIMEOUT=1ms")
		c := p.client()
		c.publish("first")
		steady.await(1)
		p.awaitStatus("moving", ackedAtLeast(1))

		declare(after, "- {name: added, topic: events, ackDeadlineSeconds: 1}\n")
		if got := p.operate("reload"); got.code != 1 || !strings.Contains(got.stderr, "nothing was changed") {
			t.Errorf("a bad file gave %+v", got)
		}
		wantText(t, p.operate("status").success(t), "the last reload failed")
		p.rest("GET subscriptions/moving", "", 200, before.URL)

		declare(after, "- {name: added, topic: events}\n")
		wantText(t, p.operate("reload").success(t), "moving: changed pushConfig", "added: added")
		c.publish("second")
		close(release)
		steady.wantExactly("first", "second") // its running request was not cancelled
		after.wantExactly("second")
		p.awaitStatus("moving", ackedAtLeast(2))
		p.awaitStatus("added", backlogOf(1))

		declare(after, "")
		p.signal(syscall.SIGHUP)
		p.awaitLog("added: no longer declared")
		wantText(t, p.operate("reload").success(t), "Nothing has changed")
		p.stop()
	})
}

func TestBackupRestoresInAnotherFolder(t *testing.T) {
	t.Parallel()
	p := start(t, "SIDEPOST_TOPIC=events")
	p.client().publish("saved")
	file := filepath.Join(t.TempDir(), "backup.tar")
	p.operate("backup", file).success(t)
	p.operate("backup", filepath.Join(p.dir, "sidepost-data", "FORMAT")).wantFault(t, "not an earlier backup")
	piped := p.operate("backup", "-").success(t)
	lost := p.client().publish("lost")

	inUse := []string{"SIDEPOST_DATA_DIR=" + filepath.Join(p.dir, "sidepost-data")}
	execute(t, inUse, "", "restore", file).wantFault(t, "in use")
	p.stop()
	execute(t, inUse, "", "restore", file).wantFault(t, "not empty")

	dir := t.TempDir()
	elsewhere := []string{"SIDEPOST_DATA_DIR=" + dir}
	execute(t, elsewhere, piped[:len(piped)/2], "restore", "-").wantFault(t, "cut short")
	wantEmptyFolder(t, dir)
	execute(t, elsewhere, "", "restore", file).success(t)
	p.restart(elsewhere...)
	if id := p.client().publish("new"); slices.Equal(id, lost) {
		t.Errorf("ID %s was given twice", id)
	}
	p.wantListed("new saved", "peek", "events-sub")
}
