package auth

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sidepost/sidepost/internal/disk"
)

const (
	keyBits     = 2048
	keyFileName = "oidc-key.pem"
)

type signingKey struct {
	*rsa.PrivateKey
	// id depends only on the key, so replicas that share a key file agree on it.
	id        string
	publicPEM string
}

func newSigningKey(private *rsa.PrivateKey) (*signingKey, error) {
	public, err := x509.MarshalPKIXPublicKey(&private.PublicKey)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(public)
	return &signingKey{
		PrivateKey: private,
		id:         hex.EncodeToString(sum[:20]),
		publicPEM:  string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})),
	}, nil
}

func readKey(path string) (*signingKey, error) {
	const remedy = "make one with `openssl genrsa -out key.pem 2048`"
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the OIDC key: %w", err)
	}
	private, err := jwt.ParseRSAPrivateKeyFromPEM(bytes.TrimPrefix(text, []byte("\uFEFF")))
	if err != nil {
		return nil, fmt.Errorf("OIDC key %s is not an unencrypted RSA private key in PEM form; %s", path, remedy)
	}
	if bits := private.N.BitLen(); bits < keyBits {
		return nil, fmt.Errorf("OIDC key %s has %d bits and needs at least %d; %s", path, bits, keyBits, remedy)
	}
	return newSigningKey(private)
}

// ownKey returns the key kept in dir, which it creates the first time. With no
// dir the key is new and is not stored.
func ownKey(dir string) (*signingKey, error) {
	path := filepath.Join(dir, keyFileName)
	if dir != "" {
		if key, err := readKey(path); !errors.Is(err, fs.ErrNotExist) {
			return key, err
		}
	}
	private, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return nil, fmt.Errorf("generate the OIDC key: %w", err)
	}
	if dir != "" {
		text := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(private)})
		if err := errors.Join(disk.OS.MakeDir(dir), disk.Replace(path, text)); err != nil {
			return nil, fmt.Errorf("store the OIDC key: %w; make the data folder writable or set SIDEPOST_OIDC_KEY_FILE", err)
		}
	}
	return newSigningKey(private)
}
