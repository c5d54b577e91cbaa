package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

func TestTokenAndTLSGuardTheAPIAndAdmin(t *testing.T) {
	t.Parallel()
	certified := serveTLS(t, accept)
	secure := certified.serverTLS()
	p := start(t, append(secure, "SIDEPOST_API_TOKEN=right", "SIDEPOST_TOPIC=events")...)
	for _, url := range []string{p.API + "/v1/" + topic, p.Admin + "/", p.Admin + "/api/status", p.Admin + "/debug/pprof/"} {
		for header, want := range map[string]int{"Accept: */*": 401, "Authorization: Bearer wrong": 401, "Authorization: Bearer right": 200} {
			if got, _ := ask(t, certified.Client(), http.MethodGet, "https://"+url, header); got != want {
				t.Errorf("%s with %s gave %d, want %d", url, header, got, want)
			}
		}
		if statusOf(t, http.MethodGet, "http://"+url) == http.StatusOK {
			t.Errorf("%s answered without TLS", url)
		}
	}
	tokenless := append(append(p.addresses(), "SIDEPOST_API_ADDRESS="+p.API), secure...)
	execute(t, tokenless, "refused\n", "publish", "events").wantFault(t, "Unauthenticated")
	execute(t, tokenless, "", "shutdown").wantFault(t, "401", "SIDEPOST_API_TOKEN")
	execute(t, p.addresses(), "", "status").wantFault(t, "SIDEPOST_TLS_CERT_FILE")
	execute(t, p.addresses(), "", "wait").success(t) // the health address needs neither
	wantText(t, p.operate("status").success(t), "ACTIVE")
	p.operate("shutdown").success(t)
	p.wantCleanExit()
}

func TestAddressBeyondLoopbackNeedsAToken(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"SIDEPOST_API_ADDRESS", "SIDEPOST_ADMIN_ADDRESS"} {
		execute(t, []string{variable + "=:0"}, "", "check").wantFault(t, variable, "SIDEPOST_API_TOKEN")
	}
}

func TestOtherOriginsAndHostNamesAreRefused(t *testing.T) {
	t.Parallel()
	p := start(t, "SIDEPOST_TOPIC=events")
	refused := func(method, url string, headers ...string) {
		for _, header := range append(headers, "Host: shop.example", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site") {
			if got, _ := ask(t, http.DefaultClient, method, "http://"+url, header); got != http.StatusForbidden {
				t.Errorf("%s %s with %s gave %d, want 403", method, url, header, got)
			}
		}
	}
	refused(http.MethodGet, p.API+"/v1/"+topic)
	refused(http.MethodGet, p.Admin+"/api/status")
	refused(http.MethodDelete, p.API+"/v1/"+topic, "Origin: https://shop.example")
	for _, path := range []string{"/api/publish", "/api/redrive", "/api/drain", "/quitquitquit"} {
		refused(http.MethodPost, p.Admin+path, "Origin: https://shop.example")
	}
	p.rest("GET topics/events", "", 200)
	wantText(t, p.operate("status").success(t), "ACTIVE")
}

func TestSecretsInAnEndpointsURLAreNeverShown(t *testing.T) {
	t.Parallel()
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		http.Error(w, fmt.Sprintf("no route for %s with %s", r.URL, password), http.StatusTeapot)
	}))
	t.Cleanup(echo.Close)
	const declaration = "- {name: %s, topic: events, deadLetterPolicy: {deadLetterTopic: dead}, pushConfig: {pushEndpoint: 'http://app:hunter2pass@%s/push?key=hunter2key'}}\n"
	file := "subscriptions:\n" + fmt.Sprintf(declaration, "refused", echo.Listener.Addr()) + fmt.Sprintf(declaration, "down", closedAddress(t))
	p := start(t, "SIDEPOST_CONFIG="+writeFile(t, "secret.yaml", file), "SIDEPOST_LOG_LEVEL=debug", logIDs)
	c := p.client()
	c.publish("bad")
	p.awaitLog("destination unavailable")
	p.awaitStatus(deadSubscription, backlogOf(1))
	shown := map[string]string{
		"redrive":       p.operate("redrive", "refused").stderr,
		"status":        p.operate("status").success(t),
		"status --json": p.operate("status", "--json").success(t),
		"dead letter":   c.pull(deadSubscription, 1)[0].Message.String(),
		"log":           p.log.String(),
	}
	for _, text := range shown {
		wantText(t, text, "418")
	}
	shown["metrics"] = p.metrics()
	for place, text := range shown {
		if strings.Contains(text, "hunter2") {
			t.Errorf("a secret in the %s:\n%s", place, text)
		}
	}
}

func TestSigningKeyIsPrivateToItsOwner(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	app := serve(t, accept)
	p := start(t, app.variable(), "SIDEPOST_PUSH_AUTH_SERVICE_ACCOUNT=pusher@example.com")
	p.client().publish("signed")
	app.await(1)
	info, err := os.Stat(filepath.Join(p.dir, "sidepost-data", "oidc-key.pem"))
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the key's mode is %v", info.Mode())
	}
}

func TestRolesHoldOnEveryAddressAndChangesAreLoggedByName(t *testing.T) {
	t.Parallel()
	const others = "sekret-a admin on call\r\nsekret-p publish checkout\r\n"
	file := writeFile(t, "tokens", others+"sekret-s subscribe worker\r\n")
	p := start(t, "SIDEPOST_API_TOKEN_FILE="+file, "SIDEPOST_TOPIC=events")
	c := p.client()
	as := func(token string) context.Context {
		return metadata.AppendToOutgoingContext(c.ctx, "authorization", "Bearer "+token)
	}
	publisher, subscriber := pubsubpb.NewPublisherClient(c.conn), pubsubpb.NewSubscriberClient(c.conn)
	publish := func(token string) error {
		_, err := publisher.Publish(as(token), &pubsubpb.PublishRequest{Topic: topic, Messages: []*pubsubpb.PubsubMessage{{Data: []byte("hi")}}})
		return err
	}
	stream := func(token string) pubsubpb.Subscriber_StreamingPullClient {
		s, err := subscriber.StreamingPull(as(token))
		must(t, err)
		_ = s.Send(&pubsubpb.StreamingPullRequest{Subscription: subscription, StreamAckDeadlineSeconds: 10}) // Recv gives the error
		return s
	}
	wantStatus(t, publish("unknown"), codes.Unauthenticated)
	wantStatus(t, publish("sekret-s"), codes.PermissionDenied, "worker", "subscribe")
	must(t, publish("sekret-p"))
	_, err := stream("sekret-p").Recv()
	wantStatus(t, err, codes.PermissionDenied)
	_, err = subscriber.DeleteSubscription(as("sekret-p"), &pubsubpb.DeleteSubscriptionRequest{Subscription: subscription})
	wantStatus(t, err, codes.PermissionDenied)

	open := stream("sekret-s")
	_, err = open.Recv()
	must(t, err)
	must(t, os.Rename(writeFile(t, "fewer", others), file))
	eventually(t, "the token to be withdrawn", func() bool { return status.Code(publish("sekret-s")) == codes.Unauthenticated })
	must(t, publish("sekret-p"))
	_, err = open.Recv()
	wantStatus(t, err, codes.Unauthenticated)

	must(t, os.Rename(writeFile(t, "mistyped", "sekret-x amdin\n"+others), file))
	eventually(t, "the fault to show", func() bool { return strings.Contains(p.operate("status").success(t), "line 1") })
	p.operate("purge", "events-sub", "--yes").success(t)
	for _, call := range [][2]string{{http.MethodGet, p.Admin + "/api/status"}, {http.MethodDelete, p.API + "/v1/" + subscription}} {
		denied, _ := ask(t, http.DefaultClient, call[0], "http://"+call[1], "Authorization: Bearer sekret-p")
		allowed, _ := ask(t, http.DefaultClient, call[0], "http://"+call[1], "Authorization: Bearer sekret-a")
		if denied != http.StatusForbidden || allowed != http.StatusOK {
			t.Errorf("%v gave a publisher %d and an admin %d", call, denied, allowed)
		}
	}
	for _, action := range []string{"purge", "DeleteSubscription"} {
		wantText(t, p.awaitLog(`"action":"`+action), `"by":"on call"`, subscription)
	}
	if strings.Contains(p.log.String(), "sekret") {
		t.Error("a token is in the log")
	}
}
