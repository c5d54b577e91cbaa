package proxy

import (
	"errors"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/transform"
)

// errDropped says that a transform returned null.
var errDropped = errors.New("dropped by a transform")

// transformed runs without the lock. It returns the message to deliver, and
// leaves the item's own as it was published, for a retry or a dead letter.
func (p *Proxy) transformed(it *item) (*message.Message, error) {
	if p.opts.Transforms == nil {
		return &it.Message, nil
	}
	m := it.Message
	switch keep, err := p.opts.Transforms.Apply(&m); {
	case errors.Is(err, transform.ErrBusy):
		return nil, err
	case err != nil:
		return nil, &Refused{Reason: err.Error(), byTransform: true}
	case !keep:
		return nil, errDropped
	}
	return &m, nil
}

// drop acks a message that is not to be delivered.
func (p *Proxy) drop(it *item, now time.Time) {
	p.status.Filtered++
	p.noteDelivered(it, "message filtered out")
	p.resolve(it, Ack, 0, now)
}
