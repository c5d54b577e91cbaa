package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	gauth "cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/credentials/idtoken"
	"cloud.google.com/go/auth/credentials/impersonate"
	"cloud.google.com/go/compute/metadata"

	"github.com/sidepost/sidepost/internal/redact"
)

const cloudPlatformScope = "https://www.googleapis.com/auth/cloud-platform"

// GoogleCredentials returns Application Default Credentials or, if account
// names some other service account, credentials that impersonate it. With no
// scopes they cover all of Google Cloud. Given an account, it may ask the
// metadata server who the default is.
func GoogleCredentials(account string, scopes ...string) (*gauth.Credentials, error) {
	if len(scopes) == 0 {
		scopes = []string{cloudPlatformScope}
	}
	if account == "" {
		return defaultCredentials(scopes...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), mintTimeout)
	defer cancel()
	self, err := defaultIdentity(ctx)
	if err != nil {
		return nil, err
	}
	if self.is(account) {
		return defaultCredentials(scopes...)
	}
	return impersonate.NewCredentials(&impersonate.CredentialsOptions{
		TargetPrincipal: account,
		Scopes:          scopes,
		Credentials:     self.credentials,
	})
}

// Google is the Signer whose tokens Google signs. They come from the metadata
// server or the key file when the account is the process's own, and otherwise
// from impersonating it.
type Google struct{}

// Tokens implements Signer.
func (Google) Tokens(account, audience string) TokenSource {
	return &cache{mint: func(ctx context.Context) (string, time.Time, error) {
		token, err := googleIDToken(ctx, account, audience)
		if err != nil {
			// A request to the metadata server has the audience in its URL,
			// and the default audience includes the endpoint's query string.
			if failed, ok := errors.AsType[*url.Error](err); ok {
				err = failed.Err
			}
			shown := redact.URL(audience)
			cause := strings.NewReplacer(audience, shown, url.QueryEscape(audience), shown).Replace(err.Error())
			return "", time.Time{}, fmt.Errorf("get a Google-signed token for %s: %s", account, strings.Join(strings.Fields(cause), " "))
		}
		return token.Value, token.Expiry, nil
	}}
}

// googleIDToken finds the credentials afresh each time. That picks up a rotated
// key file, and keeps the library from answering with the token being replaced.
func googleIDToken(ctx context.Context, account, audience string) (*gauth.Token, error) {
	self, err := defaultIdentity(ctx)
	if err != nil {
		return nil, err
	}
	if self.is(account) {
		var own *gauth.Credentials
		if opts := (&idtoken.Options{Audience: audience}); self.fileType == "" {
			own, err = idtoken.NewCredentials(opts)
		} else {
			own, err = idtoken.NewCredentialsFromJSON(self.fileType, self.credentials.JSON(), opts)
		}
		if err != nil {
			return nil, err
		}
		return own.Token(ctx)
	}
	other, err := impersonate.NewIDTokenCredentials(&impersonate.IDTokenOptions{
		Audience:        audience,
		TargetPrincipal: account,
		IncludeEmail:    true,
		Credentials:     self.credentials,
	})
	if err != nil {
		return nil, err
	}
	token, err := other.Token(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; the default credentials need roles/iam.serviceAccountOpenIdTokenCreator on that account", err)
	}
	return token, nil
}

// An identity is who Application Default Credentials stand for.
type identity struct {
	credentials *gauth.Credentials
	fileType    credentials.CredType // empty for the metadata server
	email       string               // empty unless it is a service account
}

func (id identity) is(account string) bool {
	return account == "" || strings.EqualFold(account, id.email)
}

func defaultIdentity(ctx context.Context) (identity, error) {
	creds, err := defaultCredentials(cloudPlatformScope)
	if err != nil {
		return identity{}, err
	}
	if len(creds.JSON()) == 0 {
		email, err := metadata.EmailWithContext(ctx, "default")
		if err != nil {
			return identity{}, fmt.Errorf("ask the metadata server for the default service account: %w", err)
		}
		return identity{credentials: creds, email: email}, nil
	}
	var file struct {
		Type             credentials.CredType `json:"type"`
		Email            string               `json:"client_email"`
		ImpersonationURL string               `json:"service_account_impersonation_url"`
	}
	if err := json.Unmarshal(creds.JSON(), &file); err != nil {
		return identity{}, fmt.Errorf("read the Google credentials file: %w", err)
	}
	if _, call, ok := strings.Cut(file.ImpersonationURL, "/serviceAccounts/"); ok {
		file.Email, _, _ = strings.Cut(call, ":")
	}
	return identity{credentials: creds, fileType: file.Type, email: file.Email}, nil
}

func defaultCredentials(scopes ...string) (*gauth.Credentials, error) {
	creds, err := credentials.DetectDefault(&credentials.DetectOptions{Scopes: scopes})
	if err != nil {
		return nil, fmt.Errorf("find Google credentials: %w; set GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`", err)
	}
	return creds, nil
}
