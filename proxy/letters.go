package proxy

import (
	"context"
	"errors"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/deadletter"
)

const forwardTimeout = 30 * time.Second

// queueLetter sends a message that has spent its attempts to the dead-letter topic.
func (p *Proxy) queueLetter(it *item) {
	p.stall(it)
	p.letters = append(p.letters, it)
	if !p.forwarding {
		p.forwarding = true
		p.working.Go(p.forward)
	}
}

// forward publishes dead letters, and acks each once its letter is safe.
func (p *Proxy) forward() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.letters) > 0 {
		items := p.letters
		p.letters = nil
		letters, leases := make([]message.Message, len(items)), make([]Lease, len(items))
		for i, it := range items {
			letters[i], leases[i] = deadletter.Letter(&it.Message, p.opts.Subscription, it.attempt, it.cause), it.Lease
		}

		p.mu.Unlock()
		err := p.publishLetters(letters, leases)
		p.mu.Lock()

		now := time.Now()
		refused, _ := errors.AsType[*Refused](err)
		p.noteForwardError(items, err)
		for i, it := range items {
			k := it.key
			p.unstall(it)
			if err != nil && (refused == nil || refused.Guilty[i] != "") {
				p.retry(it, Retry, now)
				continue
			}
			p.noteDeadLetter(it)
			p.resolve(it, Ack, 0, now)
			if k != nil {
				p.queue.reschedule(k)
			}
		}
		p.advance(now)
	}
	p.forwarding = false
}

// publishLetters runs without the lock.
func (p *Proxy) publishLetters(letters []message.Message, leases []Lease) error {
	if p.opts.Intents != nil { // a second letter would be a second row once it is redriven
		return p.opts.Intents.ForwardOnce(p.opts.DeadLetterTopic, letters, leases)
	}
	ctx, cancel := context.WithTimeout(p.work, forwardTimeout)
	defer cancel()
	return p.source.Forward(ctx, p.opts.DeadLetterTopic, letters)
}
