package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

const (
	publisherTrace  = "0af7651916cd43dd8448eb211c80319c"
	publisherSpan   = "b7ad6b7169203331"
	publisherHeader = "00-" + publisherTrace + "-" + publisherSpan + "-01"
)

func tracedMessage() *pubsub.Message {
	return &pubsub.Message{Data: []byte("traced"), Attributes: map[string]string{
		"googclient_traceparent": publisherHeader, "googclient_tracestate": "shop=1", "traceparent": "stale",
	}}
}

// A traceReceiver is an OTLP collector.
type traceReceiver struct {
	collector.UnimplementedTraceServiceServer
	exports chan *tracepb.ResourceSpans
	env     []string
}

func receiveTraces(t *testing.T, protocol string) *traceReceiver {
	r := &traceReceiver{exports: make(chan *tracepb.ResourceSpans, 100)}
	var url string
	if protocol == "grpc" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		server := grpc.NewServer()
		collector.RegisterTraceServiceServer(server, r)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		url = "http://" + listener.Addr().String()
	} else {
		url = serve(t, func(p push) int {
			var request collector.ExportTraceServiceRequest
			if proto.Unmarshal(p.body, &request) != nil {
				return http.StatusBadRequest
			}
			_, _ = r.Export(p.Context(), &request)
			return http.StatusOK
		}).URL
	}
	r.env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + url, "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol, "OTEL_SERVICE_NAME=shop-sidecar"}
	return r
}

func (r *traceReceiver) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	for _, spans := range request.ResourceSpans {
		r.exports <- spans
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// firstSpan is for after the sidecar has exited.
func (r *traceReceiver) firstSpan(t *testing.T) *tracepb.Span {
	t.Helper()
	if len(r.exports) == 0 {
		t.Fatal("no span was exported")
	}
	export := <-r.exports
	wantText(t, export.Resource.String(), "shop-sidecar")
	return export.ScopeSpans[0].Spans[0]
}

func TestPushContinuesThePublishersTrace(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		app, traces := serve(t, accept), receiveTraces(t, protocol)
		p := start(t, append(traces.env, app.variable(), "SIDEPOST_PUSH_NO_WRAPPER=true", "SIDEPOST_PUSH_NO_WRAPPER_WRITE_METADATA=true")...)
		p.client().publishMessages(tracedMessage())
		headers := app.await(1)[0].Header
		p.stop()
		span := traces.firstSpan(t)
		if got := fmt.Sprintf("%x %x", span.TraceId, span.ParentSpanId); got != publisherTrace+" "+publisherSpan {
			t.Errorf("%s: the span continues %s", protocol, got)
		}
		want := fmt.Sprintf("00-%s-%x-01", publisherTrace, span.SpanId)
		if strings.Join(headers.Values("traceparent"), ",") != want || headers.Get("tracestate") != "shop=1" {
			t.Errorf("%s: want traceparent %s and the publisher's state, got %v", protocol, want, headers)
		}
	}
}

func TestExportLinksToThePublishersTrace(t *testing.T) {
	t.Parallel()
	traces := receiveTraces(t, "grpc")
	p := start(t, append(traces.env, "SIDEPOST_CLOUD_STORAGE_BUCKET=archive", "SIDEPOST_CLOUD_STORAGE_DIR="+t.TempDir(), "SIDEPOST_CLOUD_STORAGE_MAX_BYTES=1000")...)
	m := tracedMessage()
	m.Data = []byte(strings.Repeat("x", 2000)) // fills a file, which must then close at once
	p.client().publishMessages(m)
	p.awaitStatus(subscription, backlogOf(0))
	wantText(t, p.metrics(), `sidepost_files_total{subscription="`+subscription+"\"} 1\n")
	p.stop()
	if links := traces.firstSpan(t).Links; len(links) != 1 || fmt.Sprintf("%x", links[0].SpanId) != publisherSpan {
		t.Errorf("the span links to %v", links)
	}
}

func TestTracesCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	for setting, flags := range map[string]string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=": "", "OTEL_SDK_DISABLED=true": "", "OTEL_TRACES_EXPORTER=none": "", "OTEL_TRACES_SAMPLER=always_off": "00",
	} {
		app, traces := serve(t, accept), receiveTraces(t, "grpc")
		p := start(t, append(traces.env, app.variable(), setting)...)
		p.client().publishMessages(tracedMessage())
		header := app.await(1)[0].Header.Get("traceparent")
		p.stop()
		if header[strings.LastIndex(header, "-")+1:] != flags || len(traces.exports) > 0 {
			t.Errorf("with %s: traceparent %q and %d exports", setting, header, len(traces.exports))
		}
	}
	execute(t, []string{"OTEL_TRACES_EXPORTER=zipkin"}, "").wantFault(t, "zipkin", "otlp")
}
