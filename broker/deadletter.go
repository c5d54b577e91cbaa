package broker

import (
	"bytes"

	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/deadletter"
	"github.com/sidepost/sidepost/message"
)

// letterBytes closes a batch of dead letters.
const letterBytes = 1 << 20

// A letter is a pulled message on its way to the dead-letter topic.
type letter struct {
	seq      uint64
	ticket   Ticket
	key      *keyQueue // held meanwhile, so that the message is not leased again
	attempts int
	cause    deadletter.Cause
}

func (s *Subscription) post(l letter) {
	if l.key = s.backlog.keyOf(l.ticket); l.key != nil {
		l.key.holds++
	}
	s.pulls.letters = append(s.pulls.letters, l)
	if !s.pulls.mailing {
		s.pulls.mailing = true
		s.broker.tasks.Go(s.forward)
	}
}

// forward takes the lock. It publishes dead letters and acks each once its
// letter is safe. One that cannot be published is delivered again.
func (s *Subscription) forward() {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.pulls
	for len(p.letters) > 0 && s.usable() == nil {
		topic := s.Settings().GetDeadLetterPolicy().GetDeadLetterTopic()
		batch, messages, err := s.nextLetters()
		if err == nil && len(messages) > 0 {
			s.mu.Unlock()
			err = s.broker.Forward(topic, messages)
			s.mu.Lock()
		}
		if err == nil {
			p.stats.DeadLettered += uint64(len(messages))
			p.stats.DeadLetterProblem = ""
		} else if problem := status.Convert(err).Message(); problem != p.stats.DeadLetterProblem {
			p.stats.DeadLetterProblem = problem
			s.broker.opts.Log.Error("cannot forward dead letters; the messages stay", "subscription", s.name, "message_id", batch[0].seq, "error", problem)
		}
		for _, l := range batch {
			if l.ticket.Epoch != s.backlog.epoch {
				continue
			}
			if err == nil {
				p.drop(l.seq)
				s.backlog.remove(l.seq)
				if s.Settings().GetEnableExactlyOnceDelivery() {
					p.won(l.seq, 0)
				}
			} else {
				s.takeBack(l.seq)
			}
			if l.key != nil {
				l.key.holds--
				s.advance(l.key)
			}
		}
		s.settled()
	}
	p.letters, p.mailing = nil, false
}

// nextLetters takes a batch of at least one from the queue, and reads those still unacked.
func (s *Subscription) nextLetters() (batch []letter, messages []message.Message, err error) {
	reader := s.topic.log.Reader()
	defer reader.Close()
	var decoder message.Decoder
	for size := 0; len(s.pulls.letters) > 0 && size < letterBytes; {
		l := s.pulls.letters[0]
		batch, s.pulls.letters = append(batch, l), s.pulls.letters[1:]
		if l.ticket.Epoch != s.backlog.epoch || !s.backlog.set.Contains(l.seq) {
			continue
		}
		r, err := reader.Read(l.seq, 0)
		if err != nil {
			return batch, nil, err
		}
		var m message.Message
		if err := decoder.Decode(bytes.Clone(r.Body), &m); err != nil {
			return batch, nil, err
		}
		m.PublishTime = r.Time
		messages = append(messages, deadletter.Letter(&m, s.name, l.attempts, l.cause))
		size += len(r.Body)
	}
	return batch, messages, nil
}
