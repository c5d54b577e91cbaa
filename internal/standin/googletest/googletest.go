// Package googletest stands in, on loopback, for the Google services that hand
// out credentials: the metadata server, the OAuth token endpoint and IAM
// Credentials. Any test that may reach Google's client libraries starts one.
package googletest

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const (
	// Project is the metadata server's project.
	Project = "test-project"
	// Account is the metadata server's service account.
	Account = "default@test-project.iam.gserviceaccount.com"
	// DeniedAccount is a service account that nobody may impersonate.
	DeniedAccount = "denied@test-project.iam.gserviceaccount.com"
)

// AccessToken is the access token that a Server gives to account.
func AccessToken(account string) string { return "access-token-of-" + account }

// Claims are what a Server's identity tokens say. Their signature means nothing.
type Claims struct {
	jwt.RegisteredClaims
	Email string `json:"email"`
	// Via is how the token was obtained: "metadata", "key" or "impersonation".
	Via string `json:"via"`
}

// A Server is the stand-in.
type Server struct {
	server *httptest.Server
	home   string
}

// New starts a Server for child processes, which are given its Env. It leaves
// this process alone, so parallel tests may use it. Impersonation needs Start.
func New(tb testing.TB) *Server {
	tb.Helper()
	const account = "/computeMetadata/v1/instance/service-accounts/default/"
	mux := http.NewServeMux()
	text := func(path string, answer func(*http.Request) string) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Metadata-Flavor", "Google")
			_, _ = io.WriteString(w, answer(r))
		})
	}
	text("/computeMetadata/v1/project/project-id", func(*http.Request) string { return Project })
	text(account+"email", func(*http.Request) string { return Account })
	text(account+"token", func(*http.Request) string { return oauthReply(Account, "") })
	text(account+"identity", func(r *http.Request) string { return idToken("metadata", Account, r.FormValue("audience")) })
	mux.HandleFunc("POST /token", exchange)
	mux.HandleFunc("POST /sts", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, oauthReply("federated", "")) })
	mux.HandleFunc("POST /v1/projects/-/serviceAccounts/{call}", impersonate)
	s := &Server{server: httptest.NewServer(mux), home: tb.TempDir()}
	tb.Cleanup(s.server.Close)
	return s
}

// Start starts a Server and points this process at it until the test ends: it
// applies Env, and http.DefaultTransport takes all HTTPS requests to the Server.
func Start(tb testing.TB) *Server {
	tb.Helper()
	s := New(tb)
	for _, variable := range s.Env() {
		name, value, _ := strings.Cut(variable, "=")
		tb.Setenv(name, value)
	}
	original := http.DefaultTransport
	http.DefaultTransport = &http.Transport{
		DisableKeepAlives: true,
		DialTLSContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, s.server.Listener.Addr().String())
		},
	}
	tb.Cleanup(func() { http.DefaultTransport = original })
	return s
}

// Env returns the variables that make the Server the metadata server and hide
// the developer's own credential files. They move HOME, so build binaries first.
func (s *Server) Env() []string {
	return []string{
		"GCE_METADATA_HOST=" + s.server.Listener.Addr().String(),
		"GOOGLE_APPLICATION_CREDENTIALS=",
		"HOME=" + s.home,
		"APPDATA=" + s.home,
	}
}

var accountKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// KeyFile writes a key file for account that the Server honours, and returns
// its path, for GOOGLE_APPLICATION_CREDENTIALS.
func (s *Server) KeyFile(tb testing.TB, account string) string {
	tb.Helper()
	return writeFile(tb, s.key(tb, account))
}

// ImpersonationFile is like KeyFile, for credentials that impersonate account with another's key.
func (s *Server) ImpersonationFile(tb testing.TB, account string) string {
	tb.Helper()
	return writeFile(tb, fmt.Sprintf(`{"type":"impersonated_service_account","service_account_impersonation_url":%q,"source_credentials":%s}`,
		s.impersonationURL(account), s.key(tb, "source@test-project.iam.gserviceaccount.com")))
}

// FederationFile is like KeyFile, for a workload outside Google that acts as account.
func (s *Server) FederationFile(tb testing.TB, account string) string {
	tb.Helper()
	return writeFile(tb, fmt.Sprintf(`{"type":"external_account","service_account_impersonation_url":%q,"token_url":%q,"credential_source":{"file":%q},`+
		`"audience":"//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/pool/providers/cluster","subject_token_type":"urn:ietf:params:oauth:token-type:jwt"}`,
		s.impersonationURL(account), s.server.URL+"/sts", writeFile(tb, "token-of-the-workload")))
}

func (s *Server) impersonationURL(account string) string {
	return s.server.URL + "/v1/projects/-/serviceAccounts/" + account + ":generateAccessToken"
}

func (s *Server) key(tb testing.TB, account string) string {
	tb.Helper()
	key, err := accountKey()
	if err != nil {
		tb.Fatal(err)
	}
	private := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	return fmt.Sprintf(`{"type":"service_account","project_id":%q,"client_email":%q,"private_key":%q,"token_uri":%q}`,
		Project, account, private, s.server.URL+"/token")
}

func writeFile(tb testing.TB, content string) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "credentials.json")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		tb.Fatal(err)
	}
	return path
}

// exchange trades an assertion signed with a key file for tokens.
func exchange(w http.ResponseWriter, r *http.Request) {
	var assertion struct {
		jwt.RegisteredClaims
		TargetAudience string `json:"target_audience"`
	}
	if _, _, err := jwt.NewParser().ParseUnverified(r.FormValue("assertion"), &assertion); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	_, _ = io.WriteString(w, oauthReply(assertion.Issuer, idToken("key", assertion.Issuer, assertion.TargetAudience)))
}

func impersonate(w http.ResponseWriter, r *http.Request) {
	account, method, _ := strings.Cut(r.PathValue("call"), ":")
	var request struct {
		Audience     string `json:"audience"`
		IncludeEmail bool   `json:"includeEmail"`
	}
	switch err := json.NewDecoder(r.Body).Decode(&request); {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case !strings.HasPrefix(r.Header.Get("Authorization"), "Bearer "+AccessToken("")):
		http.Error(w, `{"error":{"code":401,"status":"UNAUTHENTICATED"}}`, http.StatusUnauthorized)
	case account == DeniedAccount || r.Header.Get("Authorization") == "Bearer "+AccessToken(account): // it has no role on itself
		http.Error(w, `{"error":{"code":403,"status":"PERMISSION_DENIED"}}`, http.StatusForbidden)
	case method == "generateIdToken":
		if !request.IncludeEmail {
			account = ""
		}
		fmt.Fprintf(w, `{"token":%q}`, idToken("impersonation", account, request.Audience))
	default:
		fmt.Fprintf(w, `{"accessToken":%q,"expireTime":%q}`, AccessToken(account), time.Now().Add(time.Hour).Format(time.RFC3339))
	}
}

func oauthReply(account, idToken string) string {
	return fmt.Sprintf(`{"access_token":%q,"id_token":%q,"token_type":"Bearer","expires_in":3600}`, AccessToken(account), idToken)
}

func idToken(via, account, audience string) string {
	// Signing with a byte slice cannot fail.
	token, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{
		"aud": audience, "email": account, "via": via, "exp": time.Now().Add(time.Hour).Unix(),
	}).SignedString([]byte("googletest"))
	return token
}
