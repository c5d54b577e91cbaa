package broker

import (
	"strconv"

	"github.com/sidepost/sidepost/message"
)

// Peek shows visit the oldest unacked messages, leased or not, until it returns
// false or the look has grown costly. It consumes nothing. A message is valid
// only during the call, and its Attempt is that of its current or next delivery.
func (s *Subscription) Peek(visit func(*message.Message) bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.usable(); err != nil {
		return err
	}
	b := &s.backlog
	b.extendTo(s.topic.log.End())
	reader := s.topic.log.Reader()
	defer reader.Close()
	var decoder message.Decoder
	var m message.Message
	for seq, budget := b.next(0), 8*passBytes; seq < b.horizon && budget > 0; seq = b.next(seq + 1) {
		r, err := reader.Read(seq, 0)
		if err == nil {
			err = decoder.Decode(r.Body, &m)
		}
		if err != nil {
			return readError(err)
		}
		budget -= max(len(r.Body), recordCost)
		m.ID, m.PublishTime, m.Attempt = strconv.FormatUint(seq, 10), r.Time, b.failures[seq].count+1
		if len(r.Body) > 0 && s.filter.Match(m.Attributes) && !visit(&m) {
			break
		}
	}
	return nil
}
