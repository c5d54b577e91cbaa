package tracing

import (
	"context"
	"errors"
	"path"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// Wrap returns sink with a span around each batch. A push's span is a child of
// the publisher's; an export's links to those of its first messages.
func (t *Tracer) Wrap(sink proxy.Sink, subscription string) proxy.Sink {
	if t == nil {
		return sink
	}
	return &tracedSink{
		Sink:     sink,
		tracer:   t.provider.Tracer("github.com/sidepost/sidepost"),
		spanName: "deliver " + path.Base(subscription),
		common: trace.WithAttributes(
			attribute.String("messaging.system", "gcp_pubsub"),
			attribute.String("messaging.operation.name", "deliver"),
			attribute.String("messaging.destination.subscription.name", subscription),
		),
	}
}

type tracedSink struct {
	proxy.Sink
	tracer   trace.Tracer
	spanName string
	common   trace.SpanStartOption
}

func (s *tracedSink) Open(ctx context.Context) (proxy.Batch, error) {
	inner, err := s.Sink.Open(ctx)
	if err != nil {
		return nil, err
	}
	return &batch{Batch: inner, sink: s}, nil
}

// A propagator is a batch of one message whose destination can continue the trace.
type propagator interface {
	Propagate(traceparent, tracestate string)
}

type batch struct {
	proxy.Batch
	sink     *tracedSink
	span     trace.Span // from the first message on
	messages int
}

func (b *batch) Add(m *message.Message) error {
	err := b.Batch.Add(m)
	if _, refused := errors.AsType[*proxy.Refused](err); refused || errors.Is(err, proxy.ErrFull) {
		return err // the batch goes on without m
	}
	if push, ok := b.Batch.(propagator); ok {
		b.startPush(push, m)
	} else {
		b.linkExport(m)
	}
	b.messages++
	if err != nil {
		b.end(err)
	}
	return err
}

func (b *batch) startPush(push propagator, m *message.Message) {
	ctx := b.start(publisherOf(m), trace.WithAttributes(attribute.String("messaging.message.id", strings.Clone(m.ID))))
	if m.Attempt > 0 {
		b.span.SetAttributes(attribute.Int("messaging.gcp_pubsub.message.delivery_attempt", m.Attempt))
	}
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	push.Propagate(headers["traceparent"], headers["tracestate"])
}

func (b *batch) linkExport(m *message.Message) {
	if b.span == nil {
		b.start(context.Background())
	}
	if b.span.IsRecording() && b.messages < sdk.DefaultLinkCountLimit {
		b.span.AddLink(trace.LinkFromContext(publisherOf(m))) // an empty link is ignored
	}
}

func (b *batch) start(parent context.Context, opts ...trace.SpanStartOption) (ctx context.Context) {
	ctx, b.span = b.sink.tracer.Start(parent, b.sink.spanName, append(opts, b.sink.common, trace.WithSpanKind(trace.SpanKindClient))...)
	return ctx
}

// Full implements proxy.SizedBatch.
func (b *batch) Full() bool {
	sized, ok := b.Batch.(proxy.SizedBatch)
	return ok && sized.Full()
}

// Name implements proxy.NamedBatch.
func (b *batch) Name() (name []byte, release func(), err error) {
	named, ok := b.Batch.(proxy.NamedBatch)
	if !ok {
		return nil, func() {}, nil
	}
	if name, release, err = named.Name(); err != nil {
		b.end(err)
	}
	return name, release, err
}

func (b *batch) Commit() error {
	err := b.Batch.Commit()
	b.end(err)
	return err
}

func (b *batch) end(err error) {
	b.span.SetAttributes(attribute.Int("messaging.batch.message_count", b.messages))
	if err != nil {
		b.span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), "?")) // or the whole export would not marshal
	}
	b.span.End()
}

// publisherOf returns the span that Google's clients put in a message, if it is there and valid.
func publisherOf(m *message.Message) context.Context {
	parent, _ := m.Attributes.Get("googclient_traceparent")
	state, _ := m.Attributes.Get("googclient_tracestate")
	return propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": parent, "tracestate": strings.Clone(state)})
}
