package e2e

import (
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sidepost/sidepost/rules/deadletter"
)

func (c *client) seekTo(t time.Time) {
	c.t.Helper()
	_, err := c.SubscriptionAdminClient.Seek(c.ctx, &pubsubpb.SeekRequest{Subscription: subscription, Target: &pubsubpb.SeekRequest_Time{Time: timestamppb.New(t)}})
	must(c.t, err)
}

func TestFilterAndAnUpdatedRetryPolicy(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		c := start(t, onlyTagA).client()
		c.publishMessages(tagged("a", "a"), tagged("b", "b"))
		ackIDs := c.pullTexts("a")
		const delay = 3 * time.Second
		_, err := c.SubscriptionAdminClient.UpdateSubscription(c.ctx, &pubsubpb.UpdateSubscriptionRequest{
			Subscription: &pubsubpb.Subscription{Name: subscription, RetryPolicy: &pubsubpb.RetryPolicy{MinimumBackoff: durationpb.New(delay)}},
			UpdateMask:   &fieldmaskpb.FieldMask{Paths: []string{"retry_policy"}},
		})
		must(t, err)
		nacked := time.Now()
		must(t, c.SubscriptionAdminClient.ModifyAckDeadline(c.ctx, &pubsubpb.ModifyAckDeadlineRequest{Subscription: subscription, AckIds: ackIDs}))
		if c.pullTexts("a"); time.Since(nacked) < delay {
			t.Errorf("it came back after %v", time.Since(nacked))
		}
	})
}

func TestSeekReplaysRetainedAcks(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		c := start(t, retaining(t, "")).client()
		c.publish("a", "b", "c")
		c.ack(subscription, c.pullTexts("a", "b", "c")...)
		c.wantEmpty(subscription)
		c.seekTo(time.Now().Add(-time.Hour))
		c.pullTexts("a", "b", "c")
	})
}

func TestSeekAndDetachOnPush(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		app := serve(t, accept)
		p := start(t, retaining(t, app.pushConfig()))
		c := p.client()
		c.publish("a")
		app.await(1)
		p.awaitStatus(subscription, backlogOf(0)) // or the ack could follow the seek
		c.seekTo(time.Now().Add(-time.Hour))
		app.await(2)
		_, err := c.TopicAdminClient.DetachSubscription(c.ctx, &pubsubpb.DetachSubscriptionRequest{Subscription: subscription})
		must(t, err)
		c.publish("b")
		p.stop()
		app.wantExactly("a", "a")
	})
}

func (c *client) wantTransformDeadLetter() {
	c.t.Helper()
	letter := c.pull(deadSubscription, 1)[0].GetMessage()
	wantText(c.t, string(letter.GetData())+" "+letter.GetAttributes()[deadletter.TransformError], "throw ", "no good")
}

func TestFilterAndTransformsOnPush(t *testing.T) {
	t.Parallel()
	onBothSources(t, func(t *testing.T, start starter) {
		app := serve(t, accept)
		_, c := start(app.variable(), onlyTagA, transformsFile(t), withDeadLetters)
		c.publishMessages(tagged("drop", "a"), tagged("throw", "a"), tagged("other", "b"), tagged("hi", "a"))
		c.wantTransformDeadLetter()
		app.wantExactly("HI")
	})
}

func TestFailingTransformBlocksItsKeyOnPull(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		p := start(t, transformsFile(t), withDeadLetters, inKeyOrder)
		c := p.client()
		c.publishMessages(keyed("k", "drop", "throw", "hi")...)
		c.pullTexts("HI")
		p.wantListed("throw", "dead", "list", "events-sub") // so it was given up first
		c.wantTransformDeadLetter()
	})
}

func TestTopicTransformThatRunsAwayFailsItsPublishAlone(t *testing.T) {
	t.Parallel()
	c := start(t, "SIDEPOST_CONFIG="+writeFile(t, "sidepost.yaml", `
subscriptions: [{name: events-sub, topic: events}]
topics:
- name: events
  messageTransforms:
  - javascriptUdf:
      functionName: f
      code: |
        function f(m) {
          if (m.data === "loop") for (;;);
          if (m.data === "recurse") return f(m) + 1;
          if (m.data === "allocate") for (const a = [];;) a.push(new Array(1e5).fill(0));
          return m.data === "drop" ? null : {data: m.data + "!"};
        }
`)).client()
	for _, text := range []string{"loop", "recurse", "allocate"} {
		wantStatus(t, c.tryPublish(text), codes.InvalidArgument)
	}
	c.publish("drop", "hi")
	c.pullTexts("hi!")
}
