// Package redact removes secrets from text bound for a log, an error or a status.
package redact

import (
	"net/url"
	"strings"
)

// Mask stands in for a secret.
const Mask = "REDACTED"

// URL returns raw without its user info, query values and fragment. Text that
// is not a URL with a host loses whatever might be one of those.
func URL(raw string) string {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return malformed(raw)
	}
	u.User, u.Fragment = nil, ""
	if u.RawQuery != "" {
		params := strings.Split(u.RawQuery, "&")
		for i, param := range params {
			params[i] = Mask
			// Without a value, the key may itself be the token.
			if key, value, _ := strings.Cut(param, "="); strings.Trim(value, "=") != "" {
				params[i] = key + "=" + Mask
			}
		}
		u.RawQuery = strings.Join(params, "&")
	}
	return u.String()
}

func malformed(raw string) string {
	start := 0
	if i := strings.Index(raw, "://"); i >= 0 && !strings.ContainsAny(raw[:i], "@?#") {
		start = i + len("://")
	}
	scheme, rest := raw[:start], raw[start:]
	at, query := strings.LastIndex(rest, "@"), strings.IndexAny(rest, "?#")
	switch {
	case query < 0:
		return scheme + rest[at+1:]
	case query < at:
		return scheme + Mask
	default:
		return scheme + rest[at+1:query+1] + Mask
	}
}
