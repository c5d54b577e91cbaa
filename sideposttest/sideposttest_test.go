package sideposttest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/sidepost/sidepost/sideposttest"
)

func TestPushHandlerVerifiesTokens(t *testing.T) {
	t.Parallel()
	sidepost := sideposttest.New(t)
	provider, err := oidc.NewProvider(t.Context(), sidepost.IssuerURL())
	if err != nil {
		t.Fatal(err)
	}
	verifier := provider.Verifier(&oidc.Config{ClientID: "orders"})
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := verifier.Verify(r.Context(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")); err != nil {
			http.Error(w, "bad token", http.StatusUnauthorized)
		}
	}))
	t.Cleanup(app.Close)
	for _, audience := range []string{"orders", "other"} {
		sidepost.Subscribe(&pubsubpb.Subscription{
			Name: audience + "-app", Topic: "orders", DeadLetterPolicy: &pubsubpb.DeadLetterPolicy{DeadLetterTopic: "dead"},
			PushConfig: &pubsubpb.PushConfig{PushEndpoint: app.URL, AuthenticationMethod: &pubsubpb.PushConfig_OidcToken_{
				OidcToken: &pubsubpb.PushConfig_OidcToken{ServiceAccountEmail: "pusher@example.com", Audience: audience},
			}},
		})
	}
	id := sidepost.Publish("orders", &pubsub.Message{Data: []byte("hello")})[0]
	sidepost.Wait()
	if letters := sidepost.DeadLetters("orders-app"); len(letters) > 0 {
		t.Errorf("the right audience was refused: %+v", letters)
	}
	letters := sidepost.DeadLetters("other-app")
	if len(letters) != 1 || letters[0].ID != id || string(letters[0].Data) != "hello" || letters[0].Attempts != 5 || !strings.Contains(letters[0].Reason, "401") {
		t.Errorf("the wrong audience has the letters %+v", letters)
	}
}

func TestExportsCanBeRead(t *testing.T) {
	t.Parallel()
	sidepost := sideposttest.New(t)
	sidepost.CreateTable("shop.sales.orders", `[{"name":"id","type":"STRING"},{"name":"quantity","type":"INTEGER"}]`)
	sidepost.Subscribe(&pubsubpb.Subscription{Name: "typed", Topic: "orders", BigqueryConfig: &pubsubpb.BigQueryConfig{Table: "shop.sales.orders", UseTableSchema: true}})
	sidepost.Subscribe(&pubsubpb.Subscription{Name: "raw", Topic: "orders", BigqueryConfig: &pubsubpb.BigQueryConfig{Table: "shop.sales.raw", WriteMetadata: true}})
	sidepost.Subscribe(&pubsubpb.Subscription{Name: "files", Topic: "orders", CloudStorageConfig: &pubsubpb.CloudStorageConfig{Bucket: "archive"}})
	const data = `{"id":"a","quantity":2}`
	publisher := sidepost.Client().Publisher("orders")
	defer publisher.Stop()
	id, err := publisher.Publish(t.Context(), &pubsub.Message{Data: []byte(data)}).Get(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	sidepost.Wait()

	type order struct {
		ID       string
		Quantity int
	}
	if got := sidepost.Rows[order]("shop.sales.orders"); !slices.Equal(got, []order{{"a", 2}}) {
		t.Errorf("the typed rows are %v", got)
	}
	raw := sidepost.Rows[struct {
		Data []byte
		ID   string `json:"message_id"`
	}]("shop.sales.raw")
	if len(raw) != 1 || string(raw[0].Data) != data || raw[0].ID != id {
		t.Errorf("the raw rows are %s", raw)
	}
	if files := slices.Collect(maps.Values(sidepost.Files("archive"))); len(files) != 1 || string(files[0]) != data+"\n" {
		t.Errorf("the files are %q", files)
	}
}

func TestWaitCoversWhatHandlersPublishAndParallelTestsDoNotMeet(t *testing.T) {
	t.Parallel()
	for n := range 4 {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			const hops = 20
			sidepost := sideposttest.New(t)
			client, mu, seen := sidepost.Client(), new(sync.Mutex), 0
			app := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				var push struct{ Message struct{ Data []byte } }
				if err := json.NewDecoder(r.Body).Decode(&push); err != nil || string(push.Message.Data) != t.Name() {
					t.Errorf("received %q, %v", push.Message.Data, err)
				}
				mu.Lock()
				defer mu.Unlock()
				if seen++; seen < hops {
					request := &pubsubpb.PublishRequest{Topic: "projects/" + sideposttest.Project + "/topics" + r.URL.Path, Messages: []*pubsubpb.PubsubMessage{{Data: push.Message.Data}}}
					if _, err := client.TopicAdminClient.Publish(context.WithoutCancel(r.Context()), request); err != nil {
						t.Error(err)
					}
				}
			}))
			t.Cleanup(app.Close)
			for from, to := range map[string]string{"ping": "pong", "pong": "ping"} {
				sidepost.Subscribe(&pubsubpb.Subscription{Name: from, Topic: from, PushConfig: &pubsubpb.PushConfig{PushEndpoint: app.URL + "/" + to}})
			}
			sidepost.Publish("ping", &pubsub.Message{Data: []byte(t.Name())})
			sidepost.Wait()
			mu.Lock()
			defer mu.Unlock()
			if seen != hops {
				t.Errorf("Wait returned after %d of %d pushes", seen, hops)
			}
		})
	}
}

// BenchmarkNew leaves the clean-up out of its time.
func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		sideposttest.New(b)
	}
}
