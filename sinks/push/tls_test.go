package push

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/sinks/sinktest"
)

// An identity is a self-signed certificate, in one PEM file with its key.
type identity struct {
	file string
	pair tls.Certificate
}

func newIdentity(t *testing.T, name string) identity {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
		DNSNames: []string{"app.test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, public, private))})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})...)
	file := filepath.Join(t.TempDir(), name+".pem")
	if err := os.WriteFile(file, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return identity{file, must(tls.X509KeyPair(text, text))}
}

func (id identity) asCA(o *Options)     { o.CAFile = id.file }
func (id identity) asClient(o *Options) { o.CertFile, o.KeyFile = id.file, id.file }

// serveTLS starts an endpoint that acks, and returns the option that trusts it.
func serveTLS(t *testing.T, config *tls.Config) (*httptest.Server, option) {
	id := newIdentity(t, "server")
	config.Certificates = []tls.Certificate{id.pair}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, id.asCA
}

func TestServerIsVerified(t *testing.T) {
	server, trusted := serveTLS(t, &tls.Config{})
	s := newSink(t, server.URL, trusted, func(o *Options) { o.ReadyURL = server.URL })
	wantAck(t, send(t, s))
	wantAck(t, s.Ready(t.Context()))
	wantOutage(t, send(t, newSink(t, server.URL, newIdentity(t, "other").asCA)), "SIDEPOST_PUSH_CA_FILE")
	wantOutage(t, send(t, newSink(t, strings.Replace(server.URL, "127.0.0.1", "localhost", 1), trusted)), "not localhost")
}

func TestRejectedClientCertificateIsAnOutageUntilRotated(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			known, unknown := newIdentity(t, "known"), newIdentity(t, "unknown")
			config := &tls.Config{MaxVersion: version, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
			config.ClientCAs.AddCert(known.pair.Leaf)
			server, trusted := serveTLS(t, config)

			wantOutage(t, send(t, newSink(t, server.URL, trusted)), "tls")
			s := newSink(t, server.URL, trusted, unknown.asClient)
			for range 10 {
				wantOutage(t, send(t, s), "tls")
				wantOutage(t, sinktest.Send(t.Context(), s, &message.Message{Data: make([]byte, 1<<20)}), "tls")
			}

			if err := os.Rename(known.file, unknown.file); err != nil {
				t.Fatal(err)
			}
			wantAck(t, send(t, s))

			if err := os.Truncate(unknown.file, 10); err != nil {
				t.Fatal(err)
			}
			s.idle.get().close()
			wantAck(t, send(t, s))
		})
	}
}

func TestClosedIdleConnectionCostsNoAttempt(t *testing.T) {
	secure, trusted := serveTLS(t, &tls.Config{})
	for _, server := range []*httptest.Server{serve(t, func(http.ResponseWriter, *http.Request) {}), secure} {
		s := newSink(t, server.URL, trusted)
		for range 5 {
			wantAck(t, send(t, s))
			first := s.idle.conns[0]
			wantAck(t, send(t, s))
			if s.idle.conns[0] != first {
				t.Fatalf("%s: an open connection was not reused", server.URL)
			}
			server.CloseClientConnections()
		}
	}
}

func TestHTTPSProxy(t *testing.T) {
	server, trusted := serveTLS(t, &tls.Config{})
	proxyURL := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != "app.test:443" || r.Header.Get("Proxy-Authorization") != "Basic YW5uOnNlY3JldA==" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer client.Close()
		endpoint := must(net.Dial("tcp", server.Listener.Addr().String()))
		defer endpoint.Close()
		_, _ = io.WriteString(client, ok+"\r\n")
		go func() { _, _ = io.Copy(client, endpoint) }()
		_, _ = io.Copy(endpoint, client)
	}).URL
	through := func(proxyURL, except string) *Sink {
		t.Setenv("HTTPS_PROXY", proxyURL)
		t.Setenv("NO_PROXY", except)
		t.Setenv("no_proxy", "")
		s := newSink(t, "https://app.test/push", trusted)
		if direct := s.dialer.proxy == nil; direct != (except != "") {
			t.Fatalf("with NO_PROXY=%q, direct = %t", except, direct)
		}
		return s
	}

	s := through(strings.Replace(proxyURL, "//", "//ann:secret@", 1), "")
	wantAck(t, send(t, s))
	wantAck(t, send(t, s))
	wantOutage(t, send(t, through(proxyURL, "")), "407")
	through(proxyURL, ".test")
}
