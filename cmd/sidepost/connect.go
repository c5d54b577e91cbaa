package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/internal/netguard"
	"github.com/sidepost/sidepost/internal/terminal"
	"github.com/sidepost/sidepost/sidecar/report"
)

// dialAddress turns the address that a sidecar listens on into one that reaches it.
func dialAddress(variable, listening string) (string, error) {
	host, port, _ := net.SplitHostPort(listening) // config has checked it
	if port == "0" {
		return "", fmt.Errorf("%s has port 0; set it to the address that the running sidepost logged", variable)
	}
	return net.JoinHostPort(netguard.DialHost(host), port), nil
}

// pinnedTLS trusts exactly the certificate that the settings give the server,
// whose names seldom include the address it is reached at from beside it. It is
// nil without TLS.
func pinnedTLS(cfg *config.Config) (*tls.Config, error) {
	if cfg.TLSCertFile == "" {
		return nil, nil
	}
	own, err := tls.LoadX509KeyPair(cfg.TLSCertFile, cfg.TLSKeyFile)
	if err != nil {
		return nil, fmt.Errorf("read SIDEPOST_TLS_CERT_FILE and SIDEPOST_TLS_KEY_FILE: %w", err)
	}
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection is stricter
		VerifyConnection: func(state tls.ConnectionState) error {
			if !bytes.Equal(state.PeerCertificates[0].Raw, own.Certificate[0]) {
				return errors.New("the server's certificate is not the one in SIDEPOST_TLS_CERT_FILE")
			}
			return nil
		},
	}, nil
}

const tokenRemedy = "set SIDEPOST_API_TOKEN to a token of the running sidepost's that has the role for this"

// A listener is an HTTP address of the running sidecar.
type listener struct {
	base   string
	token  string
	remedy string // for getting no answer
	client *http.Client
}

func newListener(variable, listening string, secure *tls.Config) (*listener, error) {
	address, err := dialAddress(variable, listening)
	if err != nil {
		return nil, err
	}
	scheme := "http://"
	if secure != nil {
		scheme = "https://"
	}
	return &listener{
		base:   scheme + address,
		remedy: "start sidepost, or give this command its " + variable,
		client: &http.Client{Transport: &http.Transport{TLSClientConfig: secure}}, // never through a proxy
	}, nil
}

func adminListener() (*listener, error) {
	cfg, err := config.LoadProcess(os.Environ())
	if err != nil {
		return nil, err
	}
	secure, err := pinnedTLS(cfg)
	if err != nil {
		return nil, err
	}
	admin, err := newListener("SIDEPOST_ADMIN_ADDRESS", cfg.AdminAddress, secure)
	if err != nil {
		return nil, err
	}
	admin.token = cfg.TokenFor(auth.Admin)
	admin.remedy += " and TLS settings"
	return admin, nil
}

// open returns the body of a successful answer.
func (l *listener) open(ctx context.Context, method, path string, content []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, l.base+path, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	if l.token != "" {
		request.Header.Set("Authorization", "Bearer "+l.token)
	}
	response, err := l.client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w; %s", l.base, err, l.remedy)
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 8000)) // the status is enough
	reason := terminal.Line(string(body))
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		reason = tokenRemedy
	case strings.Contains(reason, "HTTP request to an HTTPS server"):
		reason = "it serves TLS; give this command its SIDEPOST_TLS_CERT_FILE and SIDEPOST_TLS_KEY_FILE"
	case response.Header.Get(report.RefusalHeader) != "":
		return nil, errors.New(strings.TrimSpace(string(body)))
	}
	return nil, fmt.Errorf("%s answered %s: %s", l.base, response.Status, reason)
}

// call returns a whole answer.
func (l *listener) call(ctx context.Context, method, path string) ([]byte, error) {
	body, err := l.open(ctx, method, path, nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	answer, err := io.ReadAll(body)
	if err != nil {
		return nil, fmt.Errorf("read the answer from %s: %w", l.base, err)
	}
	return answer, nil
}

// post sends a request to the admin API, and returns the body of its answer.
func post(ctx context.Context, admin *listener, endpoint string, request report.Request) (io.ReadCloser, error) {
	content, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return admin.open(ctx, http.MethodPost, "/api/"+endpoint, content)
}

// ask is post for an answer that is one value.
func ask[T any](ctx context.Context, admin *listener, endpoint string, request report.Request) (answer T, err error) {
	body, err := post(ctx, admin, endpoint, request)
	if err != nil {
		return answer, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("read the answer from %s: %w", admin.base, err)
	}
	return answer, nil
}
