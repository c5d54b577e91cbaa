package broker

import (
	"errors"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
)

// A logPosition is a sequence number in the log of a topic.
type logPosition struct{ topicID, seq uint64 }

// ForwardOnce is [Broker.Forward] for the letters of the tickets' messages, and acks
// those that it publishes. No crash leaves a message both a letter and unacked.
func (s *Subscription) ForwardOnce(topic string, letters []message.Message, tickets []Ticket) error {
	t, err := s.broker.topic(topic)
	if err != nil {
		return err
	}
	i, err := s.intend(&Intent{Divisible: true, letters: logPosition{t.id, t.log.End()}}, tickets)
	if err != nil {
		return err
	}
	err = s.broker.Forward(topic, letters)
	i.end(func() *roaring64.Bitmap {
		if discarded, ok := errors.AsType[*Discarded](err); ok {
			for _, position := range discarded.Letters {
				i.messages.Remove(i.order[position])
			}
		} else if err != nil {
			i.messages.Clear()
		}
		return i.messages
	})
	return err
}

// settleForwards ends the forwards that a crash has left open, by looking for their letters.
func (s *Subscription) settleForwards() {
	for _, i := range s.Doubts() {
		if i.letters.topicID == 0 {
			continue
		}
		forwarded := map[string]bool{}
		if t := s.broker.logs[i.letters.topicID]; t != nil {
			later := roaring64.New()
			for _, span := range t.log.Spans() {
				later.AddRange(max(span.First, i.letters.seq), span.End)
			}
			// A letter that cannot be read is forwarded again.
			_ = t.each(later, func(letter *message.Message) error {
				if deadletter.From(letter, s.name) {
					forwarded[strings.Clone(deadletter.OriginalID(letter))] = true
				}
				return nil
			})
		}
		i.end(func() *roaring64.Bitmap {
			for _, seq := range i.order {
				if !forwarded[strconv.FormatUint(s.topic.messageID(seq), 10)] {
					i.messages.Remove(seq)
				}
			}
			return i.messages
		})
	}
}
