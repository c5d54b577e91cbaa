package broker

import (
	"bytes"
	"errors"
	"slices"

	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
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

	message *message.Message // to publish; nil if it is gone from the backlog or cannot be read
	err     error            // why it could not be forwarded
}

func (s *Subscription) queueLetter(l letter) {
	l.key = s.backlog.keyOf(l.ticket)
	if l.key != nil {
		l.key.holds++
	}
	s.pulls.letters = append(s.pulls.letters, l)
	if !s.pulls.forwarding {
		s.pulls.forwarding = true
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
		batch := s.nextLetters()
		s.mu.Unlock()
		s.broker.forwardBatch(topic, batch)
		s.mu.Lock()
		s.noteProblem(batch)
		for _, l := range batch {
			s.settleLetter(l)
		}
		s.settled()
	}
	p.letters, p.forwarding = nil, false
}

// nextLetters takes a batch of at least one from the queue, and reads those still unacked.
func (s *Subscription) nextLetters() (batch []letter) {
	reader := s.topic.log.Reader()
	defer reader.Close()
	var decoder message.Decoder
	for size := 0; len(s.pulls.letters) > 0 && size < letterBytes; s.pulls.letters = s.pulls.letters[1:] {
		l := s.pulls.letters[0]
		if l.ticket.Epoch == s.backlog.epoch && s.backlog.set.Contains(l.seq) {
			var m message.Message
			r, err := reader.Read(l.seq, 0)
			if err == nil {
				err = decoder.Decode(bytes.Clone(r.Body), &m)
			}
			l.err = err
			if err == nil {
				s.topic.stamp(&m, r)
				l.message = new(deadletter.Letter(&m, s.name, l.attempts, l.cause))
			}
			size += len(r.Body)
		}
		batch = append(batch, l)
	}
	return batch
}

// forwardBatch publishes the letters that the topic keeps, and gives each other one its error.
func (b *Broker) forwardBatch(topic string, batch []letter) {
	var sent []*letter
	var messages []message.Message
	for i := range batch {
		if l := &batch[i]; l.message != nil {
			sent, messages = append(sent, l), append(messages, *l.message)
		}
	}
	if len(sent) == 0 {
		return
	}
	err := b.Forward(topic, messages)
	if discarded, ok := errors.AsType[*Discarded](err); ok {
		for _, i := range discarded.Letters {
			sent[i].err = err
		}
		return
	}
	for _, l := range sent {
		l.err = err
	}
}

// noteProblem keeps the first error of a batch for Stats, and logs it if it is new.
func (s *Subscription) noteProblem(batch []letter) {
	stats := &s.pulls.stats
	i := slices.IndexFunc(batch, func(l letter) bool { return l.err != nil })
	if i < 0 {
		stats.DeadLetterProblem = ""
	} else if problem := status.Convert(batch[i].err).Message(); problem != stats.DeadLetterProblem {
		stats.DeadLetterProblem = problem
		s.broker.opts.Log.Error("cannot forward dead letters; the messages stay", "subscription", s.name, "message_id", s.topic.messageID(batch[i].seq), "error", problem)
	}
}

// settleLetter acks a letter's message or takes it back, and frees its key.
func (s *Subscription) settleLetter(l letter) {
	p := &s.pulls
	if l.message != nil && l.err == nil {
		p.stats.DeadLettered++
	}
	if l.ticket.Epoch != s.backlog.epoch {
		return
	}
	if l.err == nil {
		p.drop(l.seq)
		s.backlog.remove(l.seq)
		if s.Settings().GetEnableExactlyOnceDelivery() {
			p.noteWinner(l.seq, 0)
		}
	} else {
		s.takeBack(l.seq)
	}
	if l.key != nil {
		l.key.holds--
		s.advance(l.key)
	}
}
