package redact

import "testing"

func TestURL(t *testing.T) {
	for raw, want := range map[string]string{
		"":                                   "",
		"http://localhost:8080/orders":       "http://localhost:8080/orders",
		"https://me:secret@app.test/a":       "https://app.test/a",
		"nats://secret@nats.test:4222":       "nats://nats.test:4222",
		"https://app.test/?token=secret&b=2": "https://app.test/?token=REDACTED&b=REDACTED",
		"https://app.test/?secret":           "https://app.test/?REDACTED",
		"https://app.test/?secret==":         "https://app.test/?REDACTED",
		"https://app.test/#secret":           "https://app.test/",
		"https://me:sec/ret@app.test/":       "https://app.test/",
		"http://localhost:8080/@me":          "http://localhost:8080/@me",
		"https://me:sec?ret@app.test/":       "https://REDACTED",
		"me:secret@app.test/a?token=secret":  "app.test/a?REDACTED",
	} {
		if got := URL(raw); got != want {
			t.Errorf("URL(%q) = %q, want %q", raw, got, want)
		}
	}
}
