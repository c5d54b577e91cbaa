package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"github.com/coreos/go-oidc/v3/oidc"
)

func TestPushHasGooglesEnvelope(t *testing.T) {
	t.Parallel()
	for _, deadLetterTopic := range []string{"", deadTopic} {
		app := serve(t, accept)
		c := start(t, app.variable(), "SIDEPOST_DEAD_LETTER_TOPIC="+deadLetterTopic).client()
		before := time.Now().Truncate(time.Millisecond)
		id := c.publish("hi")[0]

		got := app.await(1)[0]
		wantText(t, string(got.body), `"data":"aGk="`)
		m := got.Message
		if m.ID != id || m.SnakeID != id || got.Subscription != subscription {
			t.Errorf("want message %s of %s, got %s", id, subscription, got.body)
		}
		if !m.PublishTime.Equal(m.SnakePublishTime) || m.PublishTime.Before(before) || m.PublishTime.After(got.at) {
			t.Errorf("want a publish time from %v to %v, got %s", before, got.at, got.body)
		}
		if attempt := got.DeliveryAttempt; (attempt != nil) != (deadLetterTopic != "") || attempt != nil && *attempt != 1 {
			t.Errorf("with dead-letter topic %q, got %s", deadLetterTopic, got.body)
		}
	}
}

func TestOnlyGooglesAckCodesAck(t *testing.T) {
	t.Parallel()
	replies := []int{http.StatusNonAuthoritativeInfo, http.StatusNotFound, http.StatusFound, http.StatusNoContent}
	var calls atomic.Int32
	app := serve(t, func(push) int {
		if n := int(calls.Add(1)); n <= len(replies) {
			return replies[n-1]
		}
		return http.StatusOK
	})
	p := start(t, app.variable())
	p.client().publish("hi")
	app.await(len(replies))
	p.stop()

	p.restart("SIDEPOST_PUSH_ENDPOINT=", "SIDEPOST_TOPIC=events")
	p.client().wantEmpty(subscription)
	pushes := app.received()
	if len(pushes) != len(replies) {
		t.Errorf("%d requests, want %d", len(pushes), len(replies))
	}
	for _, got := range pushes {
		if got.Method != http.MethodPost || got.URL.Path != "/push" {
			t.Errorf("got %s %s, so the redirect was followed", got.Method, got.URL)
		}
	}
}

func TestTokenVerifiesAtAnHTTPSEndpointAcrossRestarts(t *testing.T) {
	t.Parallel()
	const account = "pusher@example.com"
	app := serveTLS(t, accept)
	p := start(t, app.variable(), "SIDEPOST_PUSH_CA_FILE="+app.certificateFile(), "SIDEPOST_PUSH_AUTH_SERVICE_ACCOUNT="+account)
	issuer := "http://" + p.Health
	provider, err := oidc.NewProvider(t.Context(), issuer)
	must(t, err)
	verify := func(verifier *oidc.IDTokenVerifier, got push) {
		t.Helper()
		raw := strings.TrimPrefix(got.Header.Get("Authorization"), "Bearer ")
		token, err := verifier.Verify(t.Context(), raw)
		must(t, err)
		var claims struct {
			Email    string `json:"email"`
			Verified bool   `json:"email_verified"`
		}
		if must(t, token.Claims(&claims)); claims.Email != account || !claims.Verified {
			t.Errorf("claims are %+v", claims)
		}
		if strings.Contains(p.log.String(), raw) {
			t.Error("the token was logged")
		}
	}
	audience := &oidc.Config{ClientID: app.URL + "/push"}
	verifier := provider.Verifier(audience)
	p.client().publish("before")
	first := app.await(1)[0]
	verify(verifier, first)
	p.stop()

	// The old port is gone, so the verifier has only the key that it cached.
	p.restart("SIDEPOST_OIDC_ISSUER=" + issuer)
	p.client().publish("after")
	verify(verifier, app.await(2)[1])
	verify(oidc.NewVerifier(issuer, oidc.NewRemoteKeySet(t.Context(), "http://"+p.Health+"/oauth2/v3/certs"), audience), first)
}

func TestUnwrappedPushSkipsIllegalHeaders(t *testing.T) {
	t.Parallel()
	app := serve(t, accept)
	p := start(t, app.variable(), "SIDEPOST_PUSH_NO_WRAPPER=true", "SIDEPOST_PUSH_NO_WRAPPER_WRITE_METADATA=true")
	ids := p.client().publishMessages(&pubsub.Message{Data: []byte{0x00, 0xff}, Attributes: map[string]string{"ok": "1", "a/b": "x"}})
	got := app.await(1)[0]
	p.stop()

	if string(got.body) != "\x00\xff" || got.Header.Get("ok") != "1" || got.Header.Get("a/b") != "" || got.Header.Get("x-goog-pubsub-message-id") != ids[0] {
		t.Errorf("got body %q with %v", got.body, got.Header)
	}
	if n := len(app.received()); n != 1 {
		t.Errorf("delivered %d times", n)
	}
}
