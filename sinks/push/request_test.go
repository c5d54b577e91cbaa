package push

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/sidepost/sidepost/auth"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/sinks/sinktest"
)

var published = time.Date(2026, 3, 4, 6, 6, 7, 89_999_000, time.FixedZone("", 3600))

const publishedText = "2026-03-04T05:06:07.089Z"

func deliver(t *testing.T, m message.Message, changes ...option) (received, *Sink) {
	t.Helper()
	url, requests := record(t)
	s := newSink(t, url+"/push?a=b c", changes...)
	m.ID, m.PublishTime = "7", published
	wantAck(t, sinktest.Send(t.Context(), s, &m))
	if len(requests) != 1 {
		t.Fatalf("got %d requests, want 1", len(requests))
	}
	return <-requests, s
}

func wantHeaders(t *testing.T, r received, want map[string]string) {
	t.Helper()
	all := http.Header{"User-Agent": {"CloudPubSub-Google"}}
	for name, value := range want {
		all.Set(name, value)
	}
	r.Header.Del("Content-Length")
	if !maps.EqualFunc(r.Header, all, slices.Equal) {
		t.Errorf("headers = %v, want %v", r.Header, all)
	}
}

func TestEnvelope(t *testing.T) {
	const (
		id   = `"messageId":"7","message_id":"7",`
		rest = `"publishTime":"` + publishedText + `","publish_time":"` + publishedText + `"},"subscription":"` + subscription + `"}`
	)
	for want, m := range map[string]message.Message{
		`{"message":{"data":"aGk=",` + id + rest: {Data: []byte("hi")},
		`{"deliveryAttempt":2,"message":{"attributes":{"a":"","b\"":"é\n"},` + id + `"orderingKey":"k\\",` + rest: {
			Attempt: 2, OrderingKey: `k\`, Attributes: message.FromMap(map[string]string{"a": "", `b"`: "é\n"}),
		},
	} {
		r, _ := deliver(t, m)
		if r.body != want || r.Method != http.MethodPost || r.RequestURI != "/push?a=b%20c" {
			t.Errorf("got %s %s\n%s\nwant\n%s", r.Method, r.RequestURI, r.body, want)
		}
		wantHeaders(t, r, map[string]string{"Content-Type": "application/json"})
	}
}

func TestDataOfAnySizeSurvives(t *testing.T) {
	url, requests := record(t)
	s := newSink(t, url)
	for _, size := range []int{1, 2, 3, 47, 1024, maxInline, 3 << 20, 5} {
		data := bytes.Repeat([]byte{0, 0xff, 0xfb, 'a', 7}, size)[:size]
		wantAck(t, sinktest.Send(t.Context(), s, &message.Message{Data: data}))
		var envelope struct{ Message struct{ Data []byte } }
		if err := json.Unmarshal([]byte((<-requests).body), &envelope); err != nil || !bytes.Equal(envelope.Message.Data, data) {
			t.Errorf("%d bytes came as %d (%v)", size, len(envelope.Message.Data), err)
		}
	}
}

func TestUnwrapped(t *testing.T) {
	m := message.Message{Data: []byte{0, 0xff}, OrderingKey: "k", Attempt: 3, Attributes: message.FromMap(map[string]string{
		"ok": "1", "Content-Type": "image/png",
		"a/b": "x", "two-lines": "a\r\nb: c", "host": "elsewhere", "CONTENT-LENGTH": "0", "authorization": "mine", "X-Goog-Pubsub-Message-Id": "0",
	})}

	r, _ := deliver(t, m, unwrapped(false))
	wantHeaders(t, r, nil)

	r, s := deliver(t, m, unwrapped(true), signedBy(fixedToken("t")))
	if r.body != "\x00\xff" || s.SkippedHeaders() != 6 {
		t.Errorf("got body %q and %d skipped headers, want the data and 6", r.body, s.SkippedHeaders())
	}
	wantHeaders(t, r, map[string]string{
		"ok": "1", "Content-Type": "image/png", "Authorization": "Bearer t",
		"x-goog-pubsub-subscription-name": subscription,
		"x-goog-pubsub-message-id":        "7",
		"x-goog-pubsub-publish-time":      publishedText,
		"x-goog-pubsub-ordering-key":      "k",
		"x-goog-pubsub-delivery-attempt":  "3",
	})
}

func cloudEvents(o *Options) { o.CloudEvents, o.Topic = true, "projects/p/topics/t" }

func TestCloudEvents(t *testing.T) {
	r, _ := deliver(t, message.Message{}, cloudEvents)
	wantHeaders(t, r, map[string]string{
		"Content-Type": "application/json", "ce-specversion": "1.0", "ce-id": "7", "ce-time": publishedText,
		"ce-type": "google.cloud.pubsub.topic.v1.messagePublished", "ce-source": "//pubsub.googleapis.com/projects/p/topics/t",
	})
}

func TestAudienceDefaultsToTheEndpoint(t *testing.T) {
	issuer := must(auth.NewIssuer(auth.IssuerOptions{URL: "https://id.test"}))
	for _, audience := range []string{"", "Shop"} {
		want := audience
		r, _ := deliver(t, message.Message{}, signedBy(issuer), func(o *Options) {
			if o.Config.GetOidcToken().Audience = audience; audience == "" {
				want = o.Config.GetPushEndpoint()
			}
		})
		claims := jwt.MapClaims{}
		_, _, err := jwt.NewParser().ParseUnverified(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), claims)
		if err != nil || claims["aud"] != want || claims["email"] != "a@p.test" {
			t.Errorf("claims = %v (%v), want audience %q", claims, err, want)
		}
	}
}

func TestUserInfoBecomesBasicAuth(t *testing.T) {
	url, requests := record(t)
	wantAck(t, send(t, newSink(t, strings.Replace(url, "//", "//ann:p%40ss@", 1))))
	if user, password, _ := (<-requests).BasicAuth(); user != "ann" || password != "p@ss" {
		t.Errorf("got %q and %q", user, password)
	}
}

func TestPreview(t *testing.T) {
	m := &message.Message{Data: []byte{0, 0xff}}
	const want = "POST /p?key=REDACTED HTTP/1.1\nHost: app.test\nUser-Agent: CloudPubSub-Google\nAuthorization: %s REDACTED\nContent-Length: 2\n\n\"\\x00\\xff\""
	for scheme, s := range map[string]*Sink{
		"Bearer": newSink(t, "https://app.test/p?key=secret", unwrapped(false), signedBy(fixedToken("secret"))),
		"Basic":  newSink(t, "https://ann:secret@app.test/p?key=secret", unwrapped(false)),
	} {
		if got := s.Preview(m); got != strings.Replace(want, "%s", scheme, 1) {
			t.Errorf("got\n%s", got)
		}
	}
}

func TestBadOptions(t *testing.T) {
	const url = "https://app.test/?key=secret"
	version := func(v string) option {
		return func(o *Options) { o.Config.Attributes = map[string]string{"x-goog-version": v} }
	}
	newSink(t, url, version("v1"))
	for want, opts := range map[string]Options{
		"must be a URL":           options("app.test/?key=secret"),
		"x-goog-version":          options(url, version("v1beta1")),
		"Authorization":           options("https://ann:secret@app.test", signedBy(fixedToken("t"))),
		"no signer":               options(url, signedBy(nil)),
		"wrapped body":            options(url, cloudEvents, unwrapped(true)),
		"SIDEPOST_TOPIC":          options(url, func(o *Options) { o.CloudEvents = true }),
		"SIDEPOST_PUSH_READY_URL": options(url, func(o *Options) { o.ReadyURL = "/ready" }),
		"no certificate":          options(url, func(o *Options) { o.CAFile = "push.go" }),
		"set both":                options(url, func(o *Options) { o.CertFile = "push.go" }),
		"PEM":                     options(url, func(o *Options) { o.CertFile, o.KeyFile = "push.go", "push.go" }),
	} {
		if _, err := New(opts); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want an error with %q and no secret", err, want)
		}
	}
}
