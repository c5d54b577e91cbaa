package proxy

import (
	"errors"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/transform"
)

// errDropped says that a message is not to be sent.
var errDropped = errors.New("dropped by the filter or a transform")

const droppedText = "message filtered out"

// transformed runs without the lock. It returns the message to deliver, and
// leaves the item's own as it was published, for a retry or a dead letter.
//
// A small message can become a large one, so few are transformed at once, and
// none while the results take the proxy's share of memory.
func (p *Proxy) transformed(b *batch, it *item) (*message.Message, error) {
	if it.unwanted {
		return nil, errDropped
	}
	if p.opts.Transforms == nil {
		return &it.Message, nil
	}
	p.transforming <- struct{}{}
	defer func() { <-p.transforming }()
	if p.transformsAreFull() {
		return nil, ErrFull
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
	if route := p.routeOf(&m, b.lane.route.stripe); route != b.lane.route && !b.probe {
		it.route = route
		return nil, errRerouted
	}
	if !p.shape.Streams {
		b.transformedBytes += m.Size()
		p.transformedBytes.Add(int64(m.Size()))
	}
	return &m, nil
}

// transformsAreFull needs no lock.
func (p *Proxy) transformsAreFull() bool {
	return p.transformedBytes.Load() >= p.transformedLimit.Load()
}

// drop acks a message that is not to be delivered.
func (p *Proxy) drop(it *item, now time.Time) {
	p.status.Filtered++
	p.noteDelivered(it, droppedText)
	p.resolve(it, Ack, 0, now)
}
