package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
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
