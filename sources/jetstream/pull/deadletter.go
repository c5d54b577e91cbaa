package pull

import (
	"context"
	"errors"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/handout"
)

const forwardTimeout = 10 * time.Second

// A letter is a message on its way to the dead-letter topic. Its lease holds up its key meanwhile.
type letter struct {
	lease   *lease
	message message.Message
}

func (d *desk) queueLetter(l letter) {
	d.letters = append(d.letters, l)
	if !d.forwarding {
		d.forwarding = true
		d.tasks.Go(d.forward)
	}
}

// forward takes the lock. It publishes dead letters and acks each once its
// letter is safe. One that cannot be published is delivered again.
func (d *desk) forward() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.letters) > 0 && d.ended == nil {
		var batch []*lease
		var messages []message.Message
		for size := 0; len(d.letters) > 0 && size < handout.ResponseBytes; d.letters = d.letters[1:] {
			if l := d.letters[0]; d.holds(l.lease) {
				batch, messages, size = append(batch, l.lease), append(messages, l.message), size+l.message.Size()
			}
		}
		topic := d.sub.Settings().GetDeadLetterPolicy().GetDeadLetterTopic()
		d.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), forwardTimeout)
		err := d.source.Forward(ctx, topic, messages)
		cancel()
		d.mu.Lock()
		d.settleLetters(batch, err)
	}
	d.letters, d.forwarding = nil, false
}

func (d *desk) settleLetters(batch []*lease, err error) {
	if err == nil {
		d.stats.DeadLetterProblem = ""
	} else if err.Error() != d.stats.DeadLetterProblem {
		d.stats.DeadLetterProblem = err.Error()
		d.server.log.Error("cannot forward dead letters; the messages stay", "subscription", d.name, "error", err)
	}
	refused, _ := errors.AsType[*proxy.Refused](err)
	for i, l := range batch {
		switch {
		case !d.holds(l):
		case err == nil || refused != nil && refused.Guilty[i] == "":
			d.ack(l)
			d.stats.DeadLettered++
		default:
			d.retry(l, true)
		}
	}
	d.flush()
}
