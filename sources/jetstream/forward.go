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
	if err := b.Refresh(ctx); err != nil {
		return errors.New(status.Convert(err).Message())
	}
	t := b.view.Load().topics[topic]
	if t == nil {
		return fmt.Errorf("dead-letter topic %s does not exist; create it, with a subscription", topic)
	}
	stream, filters := t.stream, t.filters()
	var out []nats.Msg
	refused := &proxy.Refused{Guilty: map[int]string{}}
	for i, letter := range letters {
		var msg nats.Msg
		fits := func(m *message.Message) bool {
			msg = encode(stream, m.OrderingKey, m, nil)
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

// filters returns that of each subscription that reads the topic's stream. Nil passes everything.
func (t *topic) filters() (filters []*filter.Filter) {
	for _, s := range t.subscriptions {
		if f, err := filter.Parse(s.settings.GetFilter()); err == nil && !s.settings.GetDetached() && !s.record.Feed.Foreign {
			filters = append(filters, f)
		}
	}
	return filters
}
