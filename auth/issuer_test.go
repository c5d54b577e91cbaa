package auth

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/auth/credentials/idtoken"
	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/golang-jwt/jwt/v5"

	"github.com/sidepost/sidepost/internal/standin/googletest"
)

const (
	account  = "pusher@shop.iam.gserviceaccount.com"
	audience = "https://app.test/Push?key=hunter22"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestTokenVerifiesAfterRestart(t *testing.T) {
	googletest.Start(t)
	dir := filepath.Join(t.TempDir(), "data")
	for _, path := range []string{"", "/", "/tenants/a"} {
		var current atomic.Pointer[Issuer]
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { current.Load().ServeHTTP(w, r) }))
		t.Cleanup(server.Close)
		opts := IssuerOptions{URL: server.URL + path, DataDir: dir}
		base := strings.TrimSuffix(opts.URL, "/")
		token := must(must(NewIssuer(opts)).Tokens(account, audience).Token(t.Context()))
		current.Store(must(NewIssuer(opts)))

		provider := must(oidc.NewProvider(t.Context(), opts.URL))
		if _, err := provider.Verifier(&oidc.Config{ClientID: audience}).Verify(t.Context(), token); err != nil {
			t.Errorf("issuer path %q: go-oidc: %v", path, err)
		}
		if _, err := provider.Verifier(&oidc.Config{ClientID: strings.ToLower(audience)}).Verify(t.Context(), token); err == nil {
			t.Errorf("issuer path %q: the token verifies for another audience", path)
		}

		validator := must(idtoken.NewValidator(&idtoken.ValidatorOptions{Client: server.Client(), RS256CertsURL: base + JWKSPath}))
		payload := must(validator.Validate(t.Context(), token, audience))
		claims := payload.Claims
		if claims["email"] != account || claims["email_verified"] != true || claims["azp"] != payload.Subject ||
			!regexp.MustCompile(`^\d{21}$`).MatchString(payload.Subject) || payload.Expires-payload.IssuedAt != 3600 {
			t.Errorf("claims = %v", claims)
		}

		recorder := httptest.NewRecorder()
		current.Load().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, base+PEMPath, nil))
		var keys map[string]string
		if err := json.Unmarshal(recorder.Body.Bytes(), &keys); err != nil {
			t.Fatal(err)
		}
		if _, err := jwt.Parse(token, func(token *jwt.Token) (any, error) {
			return jwt.ParseRSAPublicKeyFromPEM([]byte(keys[token.Header["kid"].(string)]))
		}); err != nil {
			t.Errorf("issuer path %q: PEM map: %v", path, err)
		}
	}

	files := must(os.ReadDir(dir))
	if len(files) != 1 || runtime.GOOS != "windows" && must(files[0].Info()).Mode().Perm() != 0o600 {
		t.Errorf("the data folder has %v, want one key that only its owner can read", files)
	}
}

func TestOwnKeyWaitsForFirstUse(t *testing.T) {
	dir := t.TempDir()
	must(NewIssuer(IssuerOptions{URL: "http://localhost:9085", DataDir: dir})).Tokens(account, audience)
	if files := must(os.ReadDir(dir)); len(files) != 0 {
		t.Errorf("the data folder has %v before any token was asked for", files)
	}
}

func TestKeyWithoutFolderStaysInMemory(t *testing.T) {
	t.Chdir(t.TempDir())
	must(must(NewIssuer(IssuerOptions{URL: "http://localhost:9085"})).Tokens(account, audience).Token(t.Context()))
	if files := must(os.ReadDir(".")); len(files) != 0 {
		t.Errorf("the working folder has %v", files)
	}
}

func TestDamagedOwnKeyIsNotReplaced(t *testing.T) {
	path := writeFile(t, "damaged")
	_, err := must(NewIssuer(IssuerOptions{URL: "http://localhost:9085", DataDir: filepath.Dir(path)})).Tokens(account, audience).Token(t.Context())
	if err == nil || !strings.Contains(err.Error(), path) || string(must(os.ReadFile(path))) != "damaged" {
		t.Errorf("got %v, want an error that names the untouched file", err)
	}
}

func TestIssuerSettingsAreCheckedAtOnce(t *testing.T) {
	keyPEM := func(bits int) string {
		der := must(x509.MarshalPKCS8PrivateKey(must(rsa.GenerateKey(rand.Reader, bits))))
		return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
	}
	const url = "https://id.test"
	for want, opts := range map[string]IssuerOptions{
		"SIDEPOST_OIDC_ISSUER":   {URL: "id.test"},
		"query":                  {URL: url + "?a=b"},
		"SIDEPOST_OIDC_KEY_FILE": {URL: url, KeyFile: filepath.Join(t.TempDir(), "absent")},
		"RSA private key":        {URL: url, KeyFile: writeFile(t, "hello")},
		"1024 bits":              {URL: url, KeyFile: writeFile(t, keyPEM(1024))},
	} {
		if _, err := NewIssuer(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	fromNotepad := "\uFEFF" + strings.ReplaceAll(keyPEM(2048), "\n", "\r\n")
	if _, err := NewIssuer(IssuerOptions{URL: url, KeyFile: writeFile(t, fromNotepad)}); err != nil {
		t.Error(err)
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), OwnKeyFile)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
