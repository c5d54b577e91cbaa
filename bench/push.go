package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net"

	"github.com/valyala/fasthttp"
)

// servePush takes wrapped pushes. It cuts the payload out of the envelope
// without parsing it, since the harness must stay faster than any program.
func servePush(listener net.Listener, l *ledger) error {
	server := fasthttp.Server{
		MaxRequestBodySize: 2 * maxSize,
		Handler: func(ctx *fasthttp.RequestCtx) {
			_, rest, _ := bytes.Cut(ctx.PostBody(), []byte(`"data":"`))
			data, _, _ := bytes.Cut(rest, []byte(`"`))
			var buffer [2048]byte // spares the usual payload an allocation
			payload, err := base64.StdEncoding.AppendDecode(buffer[:0], data)
			if err != nil {
				l.end(fmt.Errorf("decode a push: %w", err))
			}
			l.arrive(payload)
			ctx.SetStatusCode(fasthttp.StatusNoContent)
		},
	}
	return server.Serve(listener)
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

func pushJob(address, _ string) job {
	url := "http://" + address + "/orders"
	return job{
		sidepostEnv:      []string{"SIDEPOST_PUSH_ENDPOINT=" + url},
		forwarderArgs:    []string{"push", url},
		bentoOutstanding: 1000,
		bentoOutput:      fmt.Sprintf(bentoPush, subscription, url),
	}
}
