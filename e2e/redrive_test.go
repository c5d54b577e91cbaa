package e2e

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/pubsub/v2"
)

// refusingUntil refuses every push until mended is set, and one of "poison" even then.
func refusingUntil(mended *atomic.Bool) handler {
	return func(p push) int {
		if mended.Load() && p.text() != "poison" {
			return http.StatusOK
		}
		return http.StatusTeapot
	}
}

func TestRedriveReachesOnlyItsOwnSubscription(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	own, other := serve(t, refusingUntil(&mended)), serve(t, refusingUntil(&mended))
	const declaration = "- {name: %s, topic: events, pushConfig: {pushEndpoint: %q}, deadLetterPolicy: {deadLetterTopic: dead}}\n"
	p := start(t, "SIDEPOST_CONFIG="+writeFile(t, "two.yaml", "subscriptions:\n"+fmt.Sprintf(declaration, "own", own.URL)+fmt.Sprintf(declaration, "other", other.URL)))
	p.client().publish("fine", "poison")
	p.awaitStatus(deadSubscription, backlogOf(4))
	mended.Store(true)
	before := len(other.received())

	got := p.operate("redrive", "own")
	got.wantFault(t, "1 failed again", "418")
	wantText(t, got.stdout, "1 delivered, 1 failed, 2 left for other subscriptions")
	if fine, strays := own.counts()["fine"], len(other.received())-before; fine != 6 || strays != 0 {
		t.Errorf("its own endpoint got the message %d times, want 6; the other got %d pushes, want none", fine, strays)
	}
	p.awaitStatus(deadSubscription, backlogOf(3))

	wantText(t, p.operate("redrive", "other", "--from", "dead").stdout, "1 delivered, 1 failed, 1 left")
	p.awaitStatus(deadSubscription, backlogOf(2))
	p.operate("redrive", "missing").wantFault(t, "missing")
	p.operate("redrive", "own", "--from", "missing").wantFault(t, "missing")
}

func TestRedriveOnExternalSources(t *testing.T) {
	t.Parallel()
	// holder is the process whose status gives the backlog of the dead letters.
	test := func(t *testing.T, holder *process, env ...string) {
		var mended atomic.Bool
		app := serve(t, refusingUntil(&mended))
		p := start(t, append(env, app.variable(), withDeadLetters, "SIDEPOST_MIN_RETRY_DELAY=0s", "SIDEPOST_MAX_RETRY_DELAY=1s")...)
		holder = cmp.Or(holder, p)
		holder.client().publishMessages(slices.Concat(keyed("a", "fine"), keyed("b", "poison"))...)
		holder.awaitStatus(deadSubscription, backlogOf(2))
		mended.Store(true)
		before := app.counts()

		got := p.operate("redrive", "events-sub")
		got.wantFault(t, "1 failed again", "418")
		wantText(t, got.stdout, "1 delivered, 1 failed")
		holder.awaitStatus(deadSubscription, backlogOf(1))
		wantText(t, p.operate("redrive", "events-sub").stdout, "0 delivered, 1 failed") // it was handed back
		if after := app.counts(); after["fine"] != before["fine"]+1 || after["poison"] != before["poison"]+2 {
			t.Errorf("the pushes went from %v to %v; want one for each letter in each redrive", before, after)
		}
	}
	t.Run("pubsub", func(t *testing.T) {
		t.Parallel()
		upstream := startUpstream(t)
		test(t, upstream, pullingFrom(upstream)...)
	})
	t.Run("jetstream", func(t *testing.T) {
		t.Parallel()
		onBothOrderings(t, func(t *testing.T, env ...string) { test(t, nil, env...) })
	})
}

func TestRedrivenMessagesKeepTheirIDsAndOrder(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	app := serve(t, refusingUntil(&mended))
	p := start(t, app.variable(), withDeadLetters, inKeyOrder)
	c := p.client()
	crowded := &pubsub.Message{Data: []byte("crowded"), OrderingKey: "b", Attributes: map[string]string{}}
	for _, key := range numbered("a", 100) {
		crowded.Attributes[key] = "x"
	}
	ids := c.publishMessages(append(keyed("a", "first", "second", "poison", "held"), crowded)...)
	p.awaitStatus(deadSubscription, backlogOf(5))
	c.pull(deadSubscription, 5) // another reader's leases hide nothing
	mended.Store(true)
	before := len(app.received())

	got := p.operate("redrive", "events-sub")
	got.wantFault(t, "418")
	wantText(t, got.stdout, "3 delivered, 2 failed")
	redriven := map[string][]string{}
	for _, push := range app.received()[before:] {
		redriven[push.Message.OrderingKey] = append(redriven[push.Message.OrderingKey], push.Message.ID)
	}
	if !slices.Equal(redriven["a"], ids[:3]) || !slices.Equal(redriven["b"], ids[4:]) {
		t.Errorf("published as %v, but redriven as %v", ids, redriven)
	}
}
