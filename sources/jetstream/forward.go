package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/rules/filter"
)

// forward is [proxy.Source.Forward].
func (b *Broker) forward(ctx context.Context, topic string, letters []message.Message) error {
	stream := natsName(topic)
	filters, err := b.filtersOf(ctx, stream)
	if err != nil {
		return fmt.Errorf("look up the subscriptions of topic %s: %w", topic, err)
	}
	var out []nats.Msg
	refused := &proxy.Refused{Guilty: map[int]string{}}
	for i, letter := range letters {
		var msg nats.Msg
		fits := func(m *message.Message) bool {
			msg = encode(stream, m.OrderingKey, m)
			return b.checkSize(&msg) == nil
		}
		if !fits(&letter) {
			letter = deadletter.Fit(letter, fits)
		}
		switch {
		case b.checkSize(&msg) != nil && !fits(&letter):
			refused.Guilty[i] = fmt.Sprintf("forward to %s: %v", topic, b.checkSize(&msg))
		case !slices.ContainsFunc(filters, func(f *filter.Filter) bool { return f.Match(letter.Attributes) }):
			refused.Guilty[i] = fmt.Sprintf("dead-letter topic %s would discard the message; give it a subscription whose filter passes it", topic)
		default:
			out = append(out, msg)
		}
		refused.Reason = cmp.Or(refused.Reason, refused.Guilty[i])
	}
	if _, err := b.store(ctx, out); err != nil {
		return errors.New(status.Convert(b.publishStatus(ctx, topic, err)).Message())
	}
	if len(refused.Guilty) > 0 {
		return refused
	}
	return nil
}

// filtersOf returns the filter of each of a stream's consumers. Nil passes everything.
func (b *Broker) filtersOf(ctx context.Context, name string) (filters []*filter.Filter, err error) {
	stream, err := b.js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	consumers := stream.ListConsumers(ctx)
	for info := range consumers.Info() {
		if f, err := filter.Parse(info.Config.Metadata[metaFilter]); err == nil {
			filters = append(filters, f)
		}
	}
	return filters, consumers.Err()
}
