package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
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
	request := &impersonate.IDTokenOptions{Audience: audience, TargetPrincipal: account, IncludeEmail: true, Credentials: self.credentials}
	var source *gauth.Credentials
	switch own := (&idtoken.Options{Audience: audience}); {
	case !self.is(account):
		source, err = impersonate.NewIDTokenCredentials(request)
	case self.fileType == "":
		source, err = idtoken.NewCredentials(own)
	case self.impersonates:
		// Package idtoken would send this request with no authorization. It must come
		// from whoever impersonates the account, which has no role on itself.
		request.TargetPrincipal = self.email
		if request.Credentials, request.Delegates, err = self.impersonator(); err == nil {
			source, err = impersonate.NewIDTokenCredentials(request)
		}
	default:
		source, err = idtoken.NewCredentialsFromJSON(self.fileType, self.credentials.JSON(), own)
	}
	if err != nil {
		return nil, err
	}
	token, err := source.Token(ctx)
	if err != nil && (self.impersonates || !self.is(account)) {
		return nil, fmt.Errorf("%w; the default credentials need roles/iam.serviceAccountOpenIdTokenCreator on that account", err)
	}
	return token, err
}

// An identity is who Application Default Credentials stand for.
type identity struct {
	credentials  *gauth.Credentials
	fileType     credentials.CredType // empty for the metadata server
	email        string               // empty unless it is a service account
	impersonates bool                 // the file holds other credentials, which act as that account
}

// impersonator returns those other credentials, and the accounts between them and this one.
func (id identity) impersonator() (_ *gauth.Credentials, delegates []string, err error) {
	var file struct {
		Source    json.RawMessage `json:"source_credentials"`
		Delegates []string        `json:"delegates"`
	}
	if err := json.Unmarshal(id.credentials.JSON(), &file); err != nil {
		return nil, nil, err
	}
	if file.Source == nil { // federation, where one file describes both steps
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(id.credentials.JSON(), &fields); err != nil {
			return nil, nil, err
		}
		delete(fields, "service_account_impersonation_url")
		if file.Source, err = json.Marshal(fields); err != nil {
			return nil, nil, err
		}
	}
	var source struct {
		Type credentials.CredType `json:"type"`
	}
	if err := json.Unmarshal(file.Source, &source); err != nil {
		return nil, nil, err
	}
	for _, delegate := range file.Delegates {
		delegates = append(delegates, path.Base(delegate))
	}
	creds, err := credentials.NewCredentialsFromJSON(source.Type, file.Source, &credentials.DetectOptions{Scopes: []string{cloudPlatformScope}})
	return creds, delegates, err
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
	return identity{credentials: creds, fileType: file.Type, email: file.Email, impersonates: file.ImpersonationURL != ""}, nil
}

func defaultCredentials(scopes ...string) (*gauth.Credentials, error) {
	creds, err := credentials.DetectDefault(&credentials.DetectOptions{Scopes: scopes})
	if err != nil {
		return nil, fmt.Errorf("find Google credentials: %w; set GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`", err)
	}
	return creds, nil
}
