// Package tracing sends a span for each delivery to an OpenTelemetry collector,
// if the standard OTEL_ variables ask for that.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
)

// A Tracer traces the sinks that it wraps. A nil one does nothing.
type Tracer struct {
	provider *sdk.TracerProvider
}

// Start returns nil unless the environment asks for traces. It does not wait for the collector.
func Start(ctx context.Context, log *slog.Logger) (*Tracer, error) {
	if wanted, err := isWanted(); !wanted {
		return nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("cannot export traces", "error", err) }))
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "sidepost")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("read OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	exporter, err := newExporter(ctx)
	if err != nil {
		return nil, err
	}
	// The provider reads the sampler's variables. It is not made global, or Google's clients would trace every call.
	return &Tracer{sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service))}, nil
}

func isWanted() (bool, error) {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return false, nil
	}
	switch exporter := os.Getenv("OTEL_TRACES_EXPORTER"); strings.ToLower(exporter) {
	case "":
		return otlpSetting("ENDPOINT") != "", nil
	case "otlp":
		return true, nil
	case "none":
		return false, nil
	default:
		return false, fmt.Errorf("OTEL_TRACES_EXPORTER=%q is not supported; set it to otlp or none", exporter)
	}
}

func newExporter(ctx context.Context) (sdk.SpanExporter, error) {
	switch protocol := otlpSetting("PROTOCOL"); strings.ToLower(protocol) {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("the OTLP protocol %q is not supported; set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf or grpc", protocol)
	}
}

func otlpSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// Stop sends the spans that are left, for as long as ctx allows.
func (t *Tracer) Stop(ctx context.Context) error {
	if t == nil {
		return nil
	}
	return t.provider.Shutdown(ctx)
}
