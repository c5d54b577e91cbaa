package demo

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
)

const account = "pusher@demo.iam.gserviceaccount.com"

// An endpoint is an application that takes pushes over HTTPS.
type endpoint struct {
	server *httptest.Server
	url    string
	caFile string
	pushes chan push
}

// A push is a request that waits for its verdict.
type push struct {
	token   string
	body    []byte
	verdict chan<- error
}

func startEndpoint(dir string) (*endpoint, error) {
	e := &endpoint{caFile: filepath.Join(dir, "ca.pem"), pushes: make(chan push)}
	e.server = httptest.NewTLSServer(e)
	e.url = e.server.URL + "/orders"
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: e.server.Certificate().Raw})
	if err := os.WriteFile(e.caFile, ca, 0o600); err != nil {
		e.server.Close()
		return nil, err
	}
	return e, nil
}

func (e *endpoint) subscription() string {
	return fmt.Sprintf("{name: orders-app, topic: %s, pushConfig: {pushEndpoint: %q, oidcToken: {serviceAccountEmail: %q}}}", topic, e.url, account)
}

func (e *endpoint) variables() []string {
	return []string{"SIDEPOST_PUSH_CA_FILE=" + e.caFile}
}

// ServeHTTP leaves the verdict to show, which knows the issuer and the orders.
func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		verdict := make(chan error, 1)
		select {
		case e.pushes <- push{strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), body, verdict}:
			err = <-verdict
		case <-r.Context().Done():
			return
		}
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (e *endpoint) show(ctx context.Context, out io.Writer, r *run) error {
	issuer := r.sidecar.IssuerURL()
	provider, err := oidc.NewProvider(ctx, issuer)
	if err != nil {
		return fmt.Errorf("discover the token issuer: %w", err)
	}
	verifier := provider.Verifier(&oidc.Config{ClientID: e.url})

	bodies := map[string][]byte{}
	for len(bodies) < len(orders) {
		select {
		case p := <-e.pushes:
			id, err := p.check(ctx, verifier, r.ids)
			p.verdict <- err
			if err != nil {
				return fmt.Errorf("the endpoint refused a push: %w", err)
			}
			bodies[id] = p.body
		case <-ctx.Done():
			return fmt.Errorf("only %d of %d orders reached the endpoint: %w", len(bodies), len(orders), context.Cause(ctx))
		}
	}
	fmt.Fprintf(out, "\nPushed to %s, which verified each OIDC token\n(issuer %s, account %s):\n", e.url, issuer, account)
	for i, id := range r.ids {
		fmt.Fprintf(out, "  message %s  %s\n", id, orders[i])
	}
	fmt.Fprintf(out, "\nThe first request's body, in Google's format:\n  %s\n", bodies[r.ids[0]])
	return nil
}

// check returns the message's ID if the token is good and the data is the order published.
func (p push) check(ctx context.Context, verifier *oidc.IDTokenVerifier, ids []string) (string, error) {
	token, err := verifier.Verify(ctx, p.token)
	if err != nil {
		return "", err
	}
	var claims struct{ Email string }
	if err := token.Claims(&claims); err != nil || claims.Email != account {
		return "", fmt.Errorf("the token is for %q, not %s", claims.Email, account)
	}
	var envelope struct {
		Message struct {
			MessageID string
			Data      []byte
		}
	}
	if err := json.Unmarshal(p.body, &envelope); err != nil {
		return "", err
	}
	m := envelope.Message
	if i := slices.Index(ids, m.MessageID); i < 0 || string(m.Data) != orders[i] {
		return "", fmt.Errorf("message %q holds %q, which was not published", m.MessageID, m.Data)
	}
	return m.MessageID, nil
}
