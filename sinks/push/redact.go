package push

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/sidepost/sidepost/internal/redact"
	"github.com/sidepost/sidepost/message"
)

const (
	// maxQuote is how many characters of a reply's body go into a reason.
	maxQuote = 256
	// minSecret keeps a query value such as 1 or true from blotting out a reply.
	minSecret = 6
)

// Preview returns the request that m would become, as text, with the token and
// the endpoint's secrets hidden. It sends nothing and fetches no token.
func (s *Sink) Preview(m *message.Message) string {
	f := *s.format
	req := request{format: &f, message: m, skipped: new(atomic.Uint64)}
	const origin = "http://host" // Makes a URL of the target.
	f.target = strings.TrimPrefix(redact.URL(origin+f.target), origin)
	if f.basicAuth != "" {
		f.basicAuth = redact.Mask
	}
	if s.tokens != nil {
		req.token = redact.Mask
	}
	var text strings.Builder
	e, _ := startRequest(req)
	_ = e.finish(&text) // a Builder takes everything
	head, body, _ := strings.Cut(text.String(), "\r\n\r\n")
	if !utf8.ValidString(body) || strings.ContainsFunc(body, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
		body = strconv.Quote(body)
	}
	return strings.ReplaceAll(head, "\r\n", "\n") + "\n\n" + body
}

// secretsOf lists the secret parts of u, longest first.
func secretsOf(u *url.URL) []string {
	password, _ := u.User.Password()
	secrets := []string{u.RawQuery, basicAuth(u.User), u.User.Username(), password}
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		_, value, _ := strings.Cut(pair, "=")
		decoded, _ := url.QueryUnescape(value)
		secrets = append(secrets, value, decoded)
	}
	secrets = slices.DeleteFunc(secrets, func(s string) bool { return len(s) < minSecret })
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return secrets
}

// quote makes a reply's body into one short, printable line. Error pages often
// echo the request, so it takes out the request's secrets.
func (r request) quote(body []byte) string {
	text := string(body)
	if r.token != "" {
		text = strings.ReplaceAll(text, r.token, redact.Mask)
	}
	for _, secret := range r.secrets {
		text = strings.ReplaceAll(text, secret, redact.Mask)
	}
	words := strings.FieldsFunc(text, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxQuote {
		return string(line[:maxQuote]) + "…"
	}
	return string(line)
}
