package push

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"sync"
)

// tlsFiles are a private CA and a client certificate, both optional.
type tlsFiles struct {
	roots             *x509.CertPool // nil for the system's
	certFile, keyFile string

	mu              sync.Mutex
	certPEM, keyPEM []byte
	certificate     *tls.Certificate
}

func loadTLSFiles(opts Options) (*tlsFiles, error) {
	f := &tlsFiles{certFile: opts.CertFile, keyFile: opts.KeyFile, certificate: new(tls.Certificate)}
	if opts.CAFile != "" {
		text, err := readPEM(opts.CAFile)
		if err != nil {
			return nil, fmt.Errorf("SIDEPOST_PUSH_CA_FILE: %w", err)
		}
		f.roots = x509.NewCertPool()
		if !f.roots.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("SIDEPOST_PUSH_CA_FILE: %s holds no certificate in PEM form", opts.CAFile)
		}
	}
	if (f.certFile == "") != (f.keyFile == "") {
		return nil, errors.New("set both SIDEPOST_PUSH_CERT_FILE and SIDEPOST_PUSH_KEY_FILE, or neither")
	}
	if _, err := f.clientCertificate(); err != nil {
		return nil, fmt.Errorf("SIDEPOST_PUSH_CERT_FILE and SIDEPOST_PUSH_KEY_FILE: %w", err)
	}
	return f, nil
}

// config returns settings that call asked when a server wants a client certificate.
func (f *tlsFiles) config(asked func()) *tls.Config {
	return &tls.Config{
		RootCAs: f.roots,
		// Small first records would split a request over several writes.
		DynamicRecordSizingDisabled: true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			asked()
			// Halfway through a rotation the files do not match, and the last pair serves.
			certificate, _ := f.clientCertificate()
			return certificate, nil
		},
	}
}

// clientCertificate returns the pair now on disk or, with an error, the last good one.
func (f *tlsFiles) clientCertificate() (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.certFile == "" {
		return f.certificate, nil
	}
	certPEM, err := readPEM(f.certFile)
	if err != nil {
		return f.certificate, err
	}
	keyPEM, err := readPEM(f.keyFile)
	if err != nil {
		return f.certificate, err
	}
	if f.certPEM == nil || !bytes.Equal(certPEM, f.certPEM) || !bytes.Equal(keyPEM, f.keyPEM) {
		pair, err := tls.X509KeyPair(certPEM, keyPEM)
		if err != nil {
			return f.certificate, err
		}
		f.certPEM, f.keyPEM, f.certificate = certPEM, keyPEM, &pair
	}
	return f.certificate, nil
}

// readPEM drops a byte order mark, which would hide the first block.
func readPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\uFEFF")), err
}
