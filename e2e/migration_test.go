package e2e

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// This follows docs/migration.md, with another Sidepost standing for Google.
func TestManagedSubscriptionMovesWithItsBacklogAndBack(t *testing.T) {
	t.Parallel()
	const name = "projects/shop/subscriptions/orders-app"
	var healthy atomic.Bool
	accepted := make(chan string, 100)
	app := serve(t, func(p push) int {
		if !healthy.Load() {
			return http.StatusServiceUnavailable
		}
		accepted <- p.text()
		return http.StatusOK
	})
	wantAccepted := func(text string) {
		t.Helper()
		eventually(t, text, func() bool { return len(accepted) > 0 })
		if got := <-accepted; got != text {
			t.Fatalf("accepted %q, want %q", got, text)
		}
	}

	// One file both defines the managed subscription and is its saved description.
	described, err := os.ReadFile("../config/testdata/describe.yaml")
	must(t, err)
	saved := "SIDEPOST_CONFIG=" + writeFile(t, "saved.yaml", strings.Replace(string(described), "https://app.test", app.URL, 1))
	upstream := start(t, saved)
	google := upstream.client()
	managed, err := google.SubscriptionAdminClient.GetSubscription(google.ctx, &pubsubpb.GetSubscriptionRequest{Subscription: name})
	must(t, err)
	publish := func(text string) {
		_, err := google.TopicAdminClient.Publish(google.ctx, &pubsubpb.PublishRequest{
			Topic:    managed.GetTopic(),
			Messages: []*pubsubpb.PubsubMessage{{Data: []byte(text), Attributes: map[string]string{"region": "eu"}}},
		})
		must(t, err)
	}
	setPush := func(config *pubsubpb.PushConfig) {
		must(t, google.SubscriptionAdminClient.ModifyPushConfig(google.ctx, &pubsubpb.ModifyPushConfigRequest{Subscription: name, PushConfig: config}))
	}

	publish("backlog")
	app.await(1)
	setPush(&pubsubpb.PushConfig{})
	sidecar := start(t, saved, "SIDEPOST_SOURCE=pubsub", "SIDEPOST_API_ADDRESS=", "PUBSUB_EMULATOR_HOST="+upstream.API)
	healthy.Store(true)
	wantAccepted("backlog")
	if last := app.received()[len(app.received())-1]; last.Subscription != name || !strings.HasPrefix(last.Header.Get("Authorization"), "Bearer ") {
		t.Errorf("the push lost its subscription or its token: %s", last.body)
	}

	sidecar.stop()
	publish("meanwhile")
	setPush(managed.GetPushConfig())
	wantAccepted("meanwhile")
}
