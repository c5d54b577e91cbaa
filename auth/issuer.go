package auth

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"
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
	// KeyFile is an RSA private key in PEM form.
	KeyFile string
	// DataDir keeps a generated key if there is no KeyFile. With neither, the
	// key lasts only as long as the process.
	DataDir string
}

// An Issuer signs tokens that have Google's claims with a key of its own, and
// serves the public half over HTTP.
type Issuer struct {
	url     string
	path    string // of url, without a final slash
	dataDir string

	mu  sync.Mutex
	key *signingKey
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
	issuer := &Issuer{url: opts.URL, path: strings.TrimSuffix(u.Path, "/"), dataDir: opts.DataDir}
	if opts.KeyFile != "" {
		if issuer.key, err = readKey(opts.KeyFile); err != nil {
			return nil, fmt.Errorf("SIDEPOST_OIDC_KEY_FILE: %w", err)
		}
	}
	return issuer, nil
}

func (i *Issuer) signingKey() (*signingKey, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	var err error
	if i.key == nil {
		i.key, err = ownKey(i.dataDir)
	}
	return i.key, err
}

// Tokens implements Signer.
func (i *Issuer) Tokens(account, audience string) TokenSource {
	return &cache{mint: func(context.Context) (string, time.Time, error) {
		key, err := i.signingKey()
		if err != nil {
			return "", time.Time{}, err
		}
		now, id := time.Now().Truncate(time.Second), uniqueID(account)
		expiry := now.Add(tokenLife)
		token := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
			"iss":            i.url,
			"aud":            audience,
			"email":          account,
			"email_verified": true,
			"sub":            id,
			"azp":            id,
			"iat":            now.Unix(),
			"exp":            expiry.Unix(),
		})
		token.Header["kid"] = key.id
		signed, err := token.SignedString(key.PrivateKey)
		return signed, expiry, err
	}}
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
		key, err := i.signingKey()
		switch {
		case err != nil:
			// The cause names local paths; the subscription's status has it.
			http.Error(w, "the signing key is unavailable", http.StatusServiceUnavailable)
		case is(PEMPath):
			serveJSON(w, map[string]string{key.id: key.publicPEM})
		default:
			serveJSON(w, keySet{"keys": {{
				"kty": "RSA", "alg": "RS256", "use": "sig", "kid": key.id,
				"n": base64.RawURLEncoding.EncodeToString(key.N.Bytes()),
				"e": base64.RawURLEncoding.EncodeToString(big.NewInt(int64(key.E)).Bytes()),
			}}})
		}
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
	// Google's verifiers fetch the keys for every token without this, and with
	// it do not notice a new key until it runs out.
	w.Header().Set("Cache-Control", "public, max-age=300")
	_ = json.NewEncoder(w).Encode(document) // It fails only if the client has gone.
}
