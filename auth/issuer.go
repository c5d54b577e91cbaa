package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sidepost/sidepost/internal/textfile"
)

// The paths that an Issuer serves, below its URL. The keys are where Google has them.
const (
	DiscoveryPath = "/.well-known/openid-configuration"
	JWKSPath      = "/oauth2/v3/certs"
	PEMPath       = "/oauth2/v1/certs"
)

const tokenLife = time.Hour

// IssuerOptions configure an Issuer.
type IssuerOptions struct {
	// URL is the iss claim, and where receivers reach the Issuer's handler.
	URL string
	// KeyFile holds RSA private keys in PEM form, and is read again when it changes.
	KeyFile string
	// DataDir keeps a generated key if there is no KeyFile. With neither, the
	// key lasts only as long as the process.
	DataDir string
	Log     *slog.Logger
}

// An Issuer signs tokens that have Google's claims with a key of its own, and
// serves the public half over HTTP.
type Issuer struct {
	url     string
	path    string // of url, without a final slash
	keyring keyring
}

// ParseIssuerURL holds text to what OpenID Connect allows of an issuer, and also takes plain HTTP.
func ParseIssuerURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return nil, errors.New("must be an http:// or https:// URL without user, query or fragment")
	}
	return u, nil
}

// NewIssuer checks the URL and the key file. A key of its own is loaded or
// generated on first use, since generating one takes longer than starting up.
func NewIssuer(opts IssuerOptions) (*Issuer, error) {
	u, err := ParseIssuerURL(opts.URL)
	if err != nil {
		return nil, fmt.Errorf("SIDEPOST_OIDC_ISSUER %w", err)
	}
	issuer := &Issuer{url: opts.URL, path: strings.TrimSuffix(u.Path, "/"), keyring: keyring{dataDir: opts.DataDir}}
	if opts.KeyFile != "" {
		changed := logChange(cmp.Or(opts.Log, slog.New(slog.DiscardHandler)), "SIDEPOST_OIDC_KEY_FILE")
		if issuer.keyring.file, err = textfile.Watch(opts.KeyFile, parseKeys, changed); err != nil {
			return nil, fmt.Errorf("SIDEPOST_OIDC_KEY_FILE %s: %w", opts.KeyFile, err)
		}
		_, _, err = issuer.keyring.current() // so that a later key counts as new
	}
	return issuer, err
}

// Tokens implements Signer.
func (i *Issuer) Tokens(account, audience string) TokenSource {
	return &issued{issuer: i, account: account, audience: audience}
}

// issued caches a token for as long as its key is the one that signs.
type issued struct {
	issuer            *Issuer
	account, audience string

	mu    sync.Mutex
	key   *signingKey
	cache *cache
}

func (s *issued) Token(ctx context.Context) (string, error) {
	key, _, err := s.issuer.keyring.current()
	if err != nil {
		return "", err
	}
	s.mu.Lock()
	if key != s.key {
		s.key, s.cache = key, &cache{mint: func(context.Context) (string, time.Time, error) { return s.sign(key) }}
	}
	tokens := s.cache
	s.mu.Unlock()
	return tokens.Token(ctx)
}

func (s *issued) sign(key *signingKey) (signed string, expiry time.Time, err error) {
	now, id := time.Now().Truncate(time.Second), uniqueID(s.account)
	expiry = now.Add(tokenLife)
	token := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
		"iss":            s.issuer.url,
		"aud":            s.audience,
		"email":          s.account,
		"email_verified": true,
		"sub":            id,
		"azp":            id,
		"iat":            now.Unix(),
		"exp":            expiry.Unix(),
	})
	token.Header["kid"] = key.id
	signed, err = token.SignedString(key.PrivateKey)
	return signed, expiry, err
}

// uniqueID stands in for the 21-digit ID that Google gives a service account.
func uniqueID(account string) string {
	sum := sha256.Sum256([]byte(account))
	return fmt.Sprintf("1%020d", binary.BigEndian.Uint64(sum[:]))
}

// ServeHTTP serves the discovery document and the public key, and 404 for any
// other path. It answers both below the issuer URL's path and at the root, so
// a reverse proxy may keep that path or strip it.
func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	is := func(path string) bool { return r.URL.Path == path || r.URL.Path == i.path+path }
	switch {
	case !is(DiscoveryPath) && !is(JWKSPath) && !is(PEMPath):
		http.NotFound(w, r)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "use GET", http.StatusMethodNotAllowed)
	case is(DiscoveryPath):
		serveJSON(w, discovery{
			Issuer:        i.url,
			JWKS:          strings.TrimSuffix(i.url, "/") + JWKSPath,
			Algorithms:    []string{"RS256"},
			ResponseTypes: []string{"id_token"},
			SubjectTypes:  []string{"public"},
		})
	default:
		i.serveKeys(w, is(PEMPath))
	}
}

func (i *Issuer) serveKeys(w http.ResponseWriter, asPEM bool) {
	_, keys, err := i.keyring.current()
	if err != nil { // The cause names local paths; the subscription's status has it.
		http.Error(w, "the signing key is unavailable", http.StatusServiceUnavailable)
		return
	}
	pems, set := map[string]string{}, keySet{}
	for _, key := range keys {
		pems[key.id] = key.publicPEM
		set["keys"] = append(set["keys"], map[string]string{
			"kty": "RSA", "alg": "RS256", "use": "sig", "kid": key.id,
			"n": base64.RawURLEncoding.EncodeToString(key.N.Bytes()),
			"e": base64.RawURLEncoding.EncodeToString(big.NewInt(int64(key.E)).Bytes()),
		})
	}
	if asPEM {
		serveJSON(w, pems)
	} else {
		serveJSON(w, set)
	}
}

type discovery struct {
	Issuer        string   `json:"issuer"`
	JWKS          string   `json:"jwks_uri"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
	ResponseTypes []string `json:"response_types_supported"`
	SubjectTypes  []string `json:"subject_types_supported"`
}

type keySet map[string][]map[string]string

func serveJSON[T discovery | keySet | map[string]string](w http.ResponseWriter, document T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", fmt.Sprint("public, max-age=", keysMaxAge.Seconds()))
	_ = json.NewEncoder(w).Encode(document) // It fails only if the client has gone.
}
