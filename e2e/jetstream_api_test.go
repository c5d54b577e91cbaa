package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/sidepost/sidepost/internal/standin/natstest"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
)

func (c *client) modifyDeadline(seconds int32, ackIDs ...string) {
	c.t.Helper()
	must(c.t, c.SubscriptionAdminClient.ModifyAckDeadline(c.ctx, &pubsubpb.ModifyAckDeadlineRequest{Subscription: subscription, AckIds: ackIDs, AckDeadlineSeconds: seconds}))
}

func TestWhatOneReplicaConfirmsWorksThroughAnotherAtOnce(t *testing.T) {
	t.Parallel()
	source := sourceOf(natstest.Start(t, 1))
	a, b := start(t, source), start(t, source)
	const definition = `{"type":"PROTOCOL_BUFFER","definition":"syntax = 'proto3'; message M {%s}"}`
	a.rest("POST schemas?schemaId=order", fmt.Sprintf(definition, "string a = 1;"), 200)
	b.rest("PUT topics/events", `{"schemaSettings":{"schema":"projects/local/schemas/order","encoding":"JSON"}}`, 200)
	a.rest("PUT subscriptions/events-sub", `{"topic":"`+topic+`"}`, 200)
	b.rest("PUT subscriptions/events-sub", `{"topic":"`+topic+`"}`, 409)
	throughA, throughB := a.client(), b.client()
	a.rest("POST schemas/order:commit", `{"schema":`+fmt.Sprintf(definition, "string a = 1; string b = 2;")+`}`, 200)
	must(t, throughB.tryPublish(`{"b":"old"}`))

	a.rest("DELETE topics/events", "", 200)
	wantStatus(t, throughB.tryPublish(`{"a":"x"}`), codes.NotFound)
	b.rest("PUT topics/events", "", 200)
	a.rest("DELETE topics/events", "", 200)
	a.rest("PUT topics/events", "", 200)
	a.rest("PUT subscriptions/later", `{"topic":"`+topic+`"}`, 200)
	must(t, throughB.tryPublish("new"))
	wantText(t, string(throughA.pull("projects/local/subscriptions/later", 1)[0].GetMessage().GetData()), "new")

	b.rest("GET subscriptions/events-sub", "", 200, "_deleted-topic_")
	throughA.ack(subscription, throughB.pullTexts(`{"b":"old"}`)...)
	a.awaitStatus(subscription, backlogOf(0))
	a.rest("DELETE subscriptions/events-sub", "", 200)
	b.rest("POST subscriptions/events-sub:pull", `{"maxMessages":1}`, 404)
}

func TestPullIsSettledThroughAnyReplica(t *testing.T) {
	t.Parallel()
	onBothOrderings(t, func(t *testing.T, env ...string) {
		env = append(env, withDeadLetters)
		p := start(t, env...)
		a, b := p.client(), start(t, env...).client()
		a.publishMessages(keyed("k", "bad")...)
		for attempt := 1; attempt <= 5; attempt++ {
			got := a.pull(subscription, 1)[0]
			if int(got.GetDeliveryAttempt()) != attempt {
				t.Errorf("attempt %d is numbered %d", attempt, got.GetDeliveryAttempt())
			}
			b.modifyDeadline(0, got.GetAckId())
		}
		wantText(t, b.pull(deadSubscription, 1)[0].GetMessage().GetAttributes()[deadletter.Subscription], "events-sub")

		a.publishMessages(keyed("k", "short")...)
		b.modifyDeadline(1, b.pullTexts("short")...)
		a.ack(subscription, a.pullTexts("short")...)
		p.awaitStatus(subscription, backlogOf(0))
		wantStatus(t, a.SubscriptionAdminClient.Acknowledge(a.ctx, &pubsubpb.AcknowledgeRequest{Subscription: subscription, AckIds: []string{"made-up"}}), codes.InvalidArgument)
	})
}

func TestKeyReturnsFromItsFirstNackAndStreamsKeepToTheirLimit(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		c := start(t, inKeyOrder).client()
		c.publishMessages(keyed("k", "a", "b", "c")...)
		var first []*pubsubpb.ReceivedMessage
		for len(first) < 3 { // they may come in several responses
			for _, m := range first {
				c.modifyDeadline(0, m.GetAckId())
			}
			first = c.pull(subscription, 1)
		}
		c.ack(subscription, first[0].GetAckId(), first[2].GetAckId())
		c.modifyDeadline(0, first[1].GetAckId())

		stream, err := pubsubpb.NewSubscriberClient(c.conn).StreamingPull(c.ctx)
		must(t, err)
		must(t, stream.Send(&pubsubpb.StreamingPullRequest{Subscription: subscription, StreamAckDeadlineSeconds: 60, MaxOutstandingMessages: 1}))
		for _, want := range []string{"b", "c"} {
			response, err := stream.Recv()
			must(t, err)
			if got := response.GetReceivedMessages(); len(got) != 1 || string(got[0].GetMessage().GetData()) != want {
				t.Fatalf("received %v, want only %s", got, want)
			}
			must(t, stream.Send(&pubsubpb.StreamingPullRequest{AckIds: []string{response.GetReceivedMessages()[0].GetAckId()}}))
		}
	})
}

func TestIncidentToolsReachEveryReplica(t *testing.T) {
	t.Parallel()
	for name, ordered := range map[string]bool{"unordered": false, "ordered": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := serve(t, accept)
			env := []string{sourceOf(natstest.Start(t, 1)), retaining(t, fmt.Sprint(app.pushConfig(), ", enableMessageOrdering: ", ordered))}
			a, b := start(t, env...), start(t, env...)
			c := a.client()
			c.publish("early")
			b.awaitStatus(subscription, backlogOf(0))
			a.operate("pause", "events-sub").success(t)
			b.awaitStatus(subscription, inState(proxy.StatePaused))
			c.publish("old")
			time.Sleep(10 * time.Millisecond)
			between := time.Now()
			c.publish("new")
			b.wantListed("new old", "peek", "events-sub")
			b.operate("purge", "events-sub").wantFault(t, "2 messages")
			b.client().seekTo(between)
			a.wantListed("new", "peek", "events-sub")
			b.operate("resume", "events-sub").success(t)
			a.awaitStatus(subscription, backlogOf(0))
			app.wantExactly("early", "new")
			wantText(t, a.operate("replay", "events-sub", "--since", between.Format(time.RFC3339Nano)).success(t), "Replayed 1 message")
			if again := app.await(3)[2].text(); again != "new" {
				t.Errorf("it replayed %s", again)
			}
		})
	}
}

func TestPeekShowsNoAckedMessage(t *testing.T) {
	t.Parallel()
	p := startOnJetStream(t, retaining(t, "ackDeadlineSeconds: 600"))
	c := p.client()
	c.publish("a", "b", "c", "d")
	ids := c.pullTexts("a", "b", "c", "d")
	p.wantListed("a b c d", "peek", "events-sub")
	c.ack(subscription, ids[1], ids[3])
	p.awaitStatus(subscription, backlogOf(2))
	got := p.operate("peek", "events-sub", "--json")
	got.wantFault(t, "1 more", "does not tell which")
	c.ack(subscription, ids[0])
	p.awaitStatus(subscription, backlogOf(1))
	p.wantListed("c", "peek", "events-sub")
}

func TestUndeclaredSubscriptionIsListedAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	cluster, app := natstest.Start(t, 1), serve(t, accept)
	start(t, sourceOf(cluster), app.variable(), "SIDEPOST_SUBSCRIPTION=former").stop()
	p := start(t, sourceOf(cluster), app.variable())
	p.client().publish("kept")
	if s := p.awaitStatus("former", backlogOf(1)); s.State != proxy.StateStopped {
		t.Errorf("it is %s", s.State)
	}
	app.wantExactly("kept")
	p.rest("DELETE subscriptions/former", "", 200)
	eventually(t, "an empty stream", func() bool {
		var sizes []uint64
		for info := range cluster.Connect().ListStreams(t.Context()).Info() {
			if info.Config.Description == topic {
				sizes = append(sizes, info.State.Msgs)
			}
		}
		return slices.Equal(sizes, []uint64{0})
	})
}

func TestStoppingReplicaStillTakesAcksThroughAnother(t *testing.T) {
	t.Parallel()
	onBothOrderings(t, func(t *testing.T, env ...string) {
		env = append(env, "SIDEPOST_SUBSCRIPTION=events-sub")
		leaving, staying := start(t, env...), start(t, env...)
		c := staying.client()
		c.publish("held")
		held := leaving.client().pullTexts("held")
		leaving.signal(syscall.SIGTERM)
		eventually(t, "its API to close", func() bool { return statusOf(t, http.MethodGet, "http://"+leaving.API+"/") == 0 })
		c.ack(subscription, held...)
		leaving.wantCleanExit()
		staying.awaitStatus(subscription, backlogOf(0))
	})
}
