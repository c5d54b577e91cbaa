package main

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
)

const (
	poisonEvery = 100
	// Every message passes, so that each pays for the filter and for its push.
	passingFilter = `attributes.region = "europe" AND hasPrefix(attributes.type, "order.")`
	transforms    = `[{"javascriptUdf": {"functionName": "tag", "code": "function tag(m) { m.attributes.order = JSON.parse(m.data).id; return m; }"}}]`
	tokenLength   = 800 // about that of Google's
)

// certificate is the standard library's test certificate for loopback.
var certificate = sync.OnceValue(func() tls.Certificate {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	return server.TLS.Certificates[0]
})

// endpoint takes pushes.
type endpoint struct {
	secure              bool // it speaks TLS and wants a token
	unwrapped, poisoned bool
	keys                int // if set, it checks the order within each
	delay               time.Duration
}

func (e endpoint) serve(listener net.Listener, l *ledger) error {
	if e.secure {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate()}})
	}
	server := fasthttp.Server{
		MaxRequestBodySize: 2 * maxSize,
		Logger:             log.New(io.Discard, "", 0), // a run ends by killing its client
		Handler:            func(ctx *fasthttp.RequestCtx) { ctx.SetStatusCode(e.take(ctx, l)) },
	}
	return server.Serve(listener)
}

// take cuts the payload out of the envelope without parsing it, since the
// harness must stay faster than any program.
func (e endpoint) take(ctx *fasthttp.RequestCtx, l *ledger) (status int) {
	if e.secure && !bytes.HasPrefix(ctx.Request.Header.Peek("Authorization"), []byte("Bearer ey")) {
		l.end(errors.New("a push had no token"))
	}
	payload := ctx.PostBody()
	if !e.unwrapped {
		_, rest, _ := bytes.Cut(payload, []byte(`"data":"`))
		data, _, _ := bytes.Cut(rest, []byte(`"`))
		var buffer [2048]byte // spares the usual payload an allocation
		var err error
		if payload, err = base64.StdEncoding.AppendDecode(buffer[:0], data); err != nil {
			l.end(fmt.Errorf("decode a push: %w", err))
		}
	}
	n, intact := l.order.numberOf(payload)
	if e.poisoned && n%poisonEvery == poisonEvery-1 {
		return fasthttp.StatusInternalServerError
	}
	time.Sleep(e.delay)
	if l.record(n, intact) && e.keys > 0 && n >= e.keys && !l.arrived[n-e.keys].Load() {
		l.end(fmt.Errorf("message %d overtook message %d of its key", n, n-e.keys))
	}
	return fasthttp.StatusNoContent
}

// One of Bento's HTTP clients keeps two idle connections, so it is fastest
// with many clients of two requests each.
const bentoPush = `
pipeline:
  processors:
    - mapping: |
        let id = @gcp_pubsub_message_id
        let published = @gcp_pubsub_publish_time_unix.ts_format("2006-01-02T15:04:05Z", "UTC")
        root.subscription = %q
        root.message = {
          "data": content().encode("base64"),
          "attributes": @.without("gcp_pubsub_message_id", "gcp_pubsub_publish_time_unix"),
          "messageId": $id, "publishTime": $published,
          "message_id": $id, "publish_time": $published,
        }
output:
  broker:
    copies: 32
    pattern: greedy
    outputs:
      - http_client:
          url: %s
          max_in_flight: 2
          headers:
            Content-Type: application/json
`

func pushJob(s site) job { return pushTo("http://" + s.address + "/orders") }

func pushWith(setting string) func(site) job {
	return func(s site) job {
		j := pushJob(s)
		j.sidepostEnv = append(j.sidepostEnv, setting)
		return j
	}
}

func transformJob(s site) job {
	j := pushWith("SIDEPOST_MESSAGE_TRANSFORMS_FILE=transforms.json")(s)
	j.files = map[string]string{"transforms.json": transforms}
	return j
}

func tlsJob(s site) job {
	j := pushTo("https://" + s.address + "/orders")
	j.files = map[string]string{"ca.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate().Certificate[0]}))}
	j.env = []string{"SSL_CERT_FILE=ca.pem", "FORWARDER_TOKEN=ey" + strings.Repeat("J", tokenLength)}
	j.sidepostEnv = append(j.sidepostEnv, "SIDEPOST_PUSH_CA_FILE=ca.pem", "SIDEPOST_OIDC_SIGNER=local", "SIDEPOST_PUSH_AUTH_SERVICE_ACCOUNT=push@bench.iam.gserviceaccount.com")
	return j
}

func pushTo(url string) job {
	return job{
		sidepostEnv:      []string{"SIDEPOST_PUSH_ENDPOINT=" + url},
		forwarderArgs:    []string{"push", url},
		bentoOutstanding: 1000,
		bentoOutput:      fmt.Sprintf(bentoPush, subscription, url),
	}
}
