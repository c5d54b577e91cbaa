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
	"path/filepath"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/internal/textfile"
)

const keyBits = 2048

// OwnKeyFile is the name, in the data folder, of the key that an Issuer generates.
const OwnKeyFile = "oidc-key.pem"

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

// parseKeys reads every key of a PEM file.
func parseKeys(text []byte) (keys []*signingKey, err error) {
	const begin, remedy = "-----BEGIN", "make one with `openssl genrsa -out key.pem 2048`"
	// Splitting first notices a cut key, and parts files that were joined without a final newline.
	blocks := bytes.Split(text, []byte(begin))[1:]
	if len(blocks) == 0 {
		return nil, errors.New("it holds no RSA private key in PEM form; " + remedy)
	}
	for i, block := range blocks {
		private, err := jwt.ParseRSAPrivateKeyFromPEM(append([]byte(begin), block...))
		if err != nil {
			return nil, fmt.Errorf("key %d is not a whole, unencrypted RSA private key in PEM form; %s", i+1, remedy)
		}
		if bits := private.N.BitLen(); bits < keyBits {
			return nil, fmt.Errorf("key %d has %d bits and needs at least %d; %s", i+1, bits, keyBits, remedy)
		}
		key, err := newSigningKey(private)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func readKey(path string) (*signingKey, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("read the OIDC key: %w", err)
	}
	keys, err := parseKeys(text)
	if err != nil {
		return nil, fmt.Errorf("OIDC key %s: %w", path, err)
	}
	return keys[0], nil
}

// ownKey returns the key kept in dir, which it creates the first time. With no
// dir the key is new and is not stored.
func ownKey(dir string) (*signingKey, error) {
	path := filepath.Join(dir, OwnKeyFile)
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
