package auth

import (
	"slices"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sidepost/sidepost/internal/standin/googletest"
)

func TestGoogleActsAsTheNamedAccount(t *testing.T) {
	const keyOwner = "key@shop.iam.gserviceaccount.com"
	for _, tc := range []struct {
		name           string
		file           func(*googletest.Server, testing.TB, string) string
		ask, want, via string
	}{
		{"metadata server, no account", nil, "", googletest.Account, "metadata"},
		{"metadata server, own account", nil, googletest.Account, googletest.Account, "metadata"},
		{"metadata server, other account", nil, account, account, "impersonation"},
		{"key file, own account", (*googletest.Server).KeyFile, keyOwner, keyOwner, "key"},
		{"key file, the machine's account", (*googletest.Server).KeyFile, googletest.Account, googletest.Account, "impersonation"},
		{"impersonation, own account", (*googletest.Server).ImpersonationFile, keyOwner, keyOwner, "impersonation"},
		{"impersonation, other account", (*googletest.Server).ImpersonationFile, account, account, "impersonation"},
		{"federation, own account", (*googletest.Server).FederationFile, keyOwner, keyOwner, "impersonation"},
		{"federation, other account", (*googletest.Server).FederationFile, account, account, "impersonation"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			google := googletest.Start(t)
			if tc.file != nil {
				t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", tc.file(google, t, keyOwner))
			}
			var claims googletest.Claims
			if _, _, err := jwt.NewParser().ParseUnverified(must(Google{}.Tokens(tc.ask, audience).Token(t.Context())), &claims); err != nil {
				t.Fatal(err)
			}
			if claims.Email != tc.want || claims.Via != tc.via || !slices.Equal(claims.Audience, []string{audience}) {
				t.Errorf("identity token = %+v, want %s by %s", claims, tc.want, tc.via)
			}
			if got := must(must(GoogleCredentials(tc.ask)).Token(t.Context())).Value; got != googletest.AccessToken(tc.want) {
				t.Errorf("access token = %q, want that of %s", got, tc.want)
			}
		})
	}
}

func TestDeniedImpersonationNamesTheRole(t *testing.T) {
	googletest.Start(t)
	_, err := Google{}.Tokens(googletest.DeniedAccount, audience).Token(t.Context())
	if err == nil || !strings.Contains(err.Error(), "roles/iam.serviceAccountOpenIdTokenCreator") || strings.Contains(err.Error(), "hunter22") {
		t.Errorf("got %v, want the role and no secret", err)
	}
}
