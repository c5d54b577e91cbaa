package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
)

func TestOfficialClientReceives(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		c := start(t).client()
		c.create(nil)
		want := numbered("m", 2500)
		c.publish(want...)

		ctx, stop := context.WithCancel(c.ctx)
		defer stop()
		var mu sync.Mutex
		var got []string
		must(t, c.Subscriber(subscription).Receive(ctx, func(_ context.Context, m *pubsub.Message) {
			m.Ack()
			mu.Lock()
			defer mu.Unlock()
			if got = append(got, string(m.Data)); len(got) == len(want) {
				stop()
			}
		}))
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("received %d messages, %d of them distinct; want each of %d once", len(got), len(slices.Compact(got)), len(want))
		}
		c.wantEmpty(subscription)
	})
}

func TestPushSubscriptionFollowsTheAPI(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, func(t *testing.T, start launcher) {
		first, second, third := serve(t, accept), serve(t, accept), serve(t, accept)
		c := start(t).client()
		admin := c.SubscriptionAdminClient
		modify := func(push *pubsubpb.PushConfig) {
			t.Helper()
			must(t, admin.ModifyPushConfig(c.ctx, &pubsubpb.ModifyPushConfigRequest{Subscription: subscription, PushConfig: push}))
		}

		wantText(t, c.create(&pubsubpb.PushConfig{PushEndpoint: first.URL}).GetPushConfig().GetAttributes()["x-goog-version"], "v1")
		c.publish("created")
		first.awaitTexts("created")

		_, err := admin.UpdateSubscription(c.ctx, &pubsubpb.UpdateSubscriptionRequest{
			Subscription: &pubsubpb.Subscription{Name: subscription, PushConfig: &pubsubpb.PushConfig{PushEndpoint: second.URL}},
			UpdateMask:   &fieldmaskpb.FieldMask{Paths: []string{"push_config"}},
		})
		must(t, err)
		c.publish("updated")
		second.awaitTexts("updated")

		modify(&pubsubpb.PushConfig{})
		c.publish("paused")
		time.Sleep(200 * time.Millisecond) // long enough for a wrong delivery
		modify(&pubsubpb.PushConfig{PushEndpoint: third.URL})
		third.awaitTexts("paused")

		must(t, admin.DeleteSubscription(c.ctx, &pubsubpb.DeleteSubscriptionRequest{Subscription: subscription}))
		c.publish("deleted")
		time.Sleep(200 * time.Millisecond)
		first.wantExactly("created")
		second.wantExactly("updated")
		third.wantExactly("paused")
	})
}

func TestOnlyUnackedMessagesReturnAfterAKill(t *testing.T) {
	t.Parallel()
	p := start(t)
	c := p.client()
	created := c.create(nil)
	c.publish("a", "b")
	pullSorted := func() []*pubsubpb.ReceivedMessage {
		leased := c.pull(subscription, 1)
		slices.SortFunc(leased, func(x, y *pubsubpb.ReceivedMessage) int { return slices.Compare(x.Message.Data, y.Message.Data) })
		return leased
	}
	leased := pullSorted()
	unacked := leased[1].Message
	// Nothing tells when an ack is durable, so each round gives it longer.
	for wait := 250 * time.Millisecond; len(leased) > 1; wait *= 2 {
		if wait > patience {
			t.Fatal("the ack never outlived a kill")
		}
		c.ack(subscription, leased[0].AckId)
		time.Sleep(wait)
		p.kill()
		p.restart()
		c = p.client()
		leased = pullSorted()
	}
	if !proto.Equal(leased[0].Message, unacked) {
		t.Errorf("got %v, want only %v", leased, unacked)
	}
	c.wantEmpty(subscription)
	_, err := c.TopicAdminClient.GetTopic(c.ctx, &pubsubpb.GetTopicRequest{Topic: topic})
	must(t, err)
	if found := c.describe(); !proto.Equal(found, created) {
		t.Errorf("the subscription is %v, want %v", found, created)
	}
}

func TestKillsUnderLoadLoseNoConfirmedMessage(t *testing.T) {
	t.Parallel()
	app := serve(t, accept)
	p := start(t, app.variable())
	var mu sync.Mutex
	confirmed := map[string]string{} // text by ID
	count := func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(confirmed)
	}
	for round := range 6 {
		c := p.client()
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		enough := count() + 500 + 300*round
		var publishers sync.WaitGroup
		for publisher := range 4 {
			publishers.Go(func() {
				for batch := 0; ; batch++ {
					request := &pubsubpb.PublishRequest{Topic: topic}
					for _, text := range numbered(fmt.Sprint(round, publisher, batch, strings.Repeat(".", 200)), 10) {
						request.Messages = append(request.Messages, &pubsubpb.PubsubMessage{Data: []byte(text)})
					}
					response, err := c.TopicAdminClient.Publish(ctx, request)
					if err != nil {
						return
					}
					mu.Lock()
					for i, id := range response.MessageIds {
						if _, taken := confirmed[id]; taken {
							t.Errorf("ID %s was confirmed twice", id)
						}
						confirmed[id] = string(request.Messages[i].Data)
					}
					mu.Unlock()
				}
			})
		}
		eventually(t, "publishes", func() bool { return count() >= enough })
		p.kill()
		cancel()
		publishers.Wait()
		p.restart()
	}

	seen := 0
	eventually(t, fmt.Sprint(len(confirmed), " confirmed messages"), func() bool {
		for _, got := range app.received()[seen:] {
			if seen++; confirmed[got.Message.ID] == got.text() {
				delete(confirmed, got.Message.ID)
			}
		}
		return len(confirmed) == 0
	})
}
