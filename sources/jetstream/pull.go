package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
)

const (
	pullExpiry = 2 * time.Second
	// pullBytes bounds one request, unless a single message can be larger.
	pullBytes = 4 << 20
)

// A puller asks one consumer for messages. It makes the requests itself
// because Fetch bounds a request by count or by bytes but not both, and cannot
// be stopped without losing what is on its way.
//
// It accounts for every message that it asked for: each arrives, or is listed
// as unsent when its request ends. If they do not add up, some were lost.
type puller struct {
	*Source
	consumer consumer
	accept   func(*nats.Msg, *nats.MsgMetadata) // under the lock
	inbox    *nats.Subscription

	open    int       // messages asked for and not accounted for
	overdue time.Time // when all of them must be
	broken  bool
}

var errSilent = errors.New("the server did not answer a request for messages")

func (s *Source) newPuller(c consumer, accept func(*nats.Msg, *nats.MsgMetadata)) (*puller, error) {
	p := &puller{Source: s, consumer: c, accept: accept}
	var err error
	if p.inbox, err = s.broker.conn.Subscribe(s.broker.conn.NewInbox(), p.handle); err != nil {
		return nil, err
	}
	return p, p.inbox.SetPendingLimits(-1, -1) // the requests bound it
}

func (p *puller) request(count int, now time.Time) {
	const overhead = 64 << 10 // of subjects, beside the payload
	count = min(count, cmp.Or(p.consumer.maxBatch, count))
	bytes := max(pullBytes, p.broker.conn.MaxPayload()+overhead)
	body := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, count, bytes, pullExpiry)
	subject := js.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + p.feed.stream + "." + p.consumer.name
	if err := p.broker.conn.PublishRequest(subject, p.inbox.Subject, body); err != nil {
		p.fail(err)
		return
	}
	p.open, p.overdue = p.open+count, now.Add(2*pullExpiry)
}

// handle takes the lock.
func (p *puller) handle(msg *nats.Msg) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.wake.Send()
	if p.broken {
		return
	}
	if meta, err := msg.Metadata(); err == nil {
		p.open--
		p.note(nil)
		p.accept(msg, meta)
	} else if unsent, err := strconv.Atoi(msg.Header.Get("Nats-Pending-Messages")); err == nil {
		p.open -= unsent
		p.note(nil)
	} else if msg.Header.Get("Status") == "503" {
		p.fail(fmt.Errorf("consumer %s has no leader or was deleted; a restart of Sidepost declares it again", p.consumer.name))
	} else {
		p.fail(fmt.Errorf("consumer %s: %s", p.consumer.name, msg.Header.Get("Description")))
	}
}

// fail ends the puller. Its owner replaces it at the next tick.
func (p *puller) fail(err error) {
	p.note(err)
	p.close()
}

func (p *puller) close() {
	p.broken = true
	_ = p.inbox.Unsubscribe() // it fails only if already gone
}

// working reports false for a puller that is nil or has failed.
func (p *puller) working(now time.Time) bool {
	if p != nil && !p.broken && p.open > 0 && now.After(p.overdue) {
		p.fail(errSilent)
	}
	return p != nil && !p.broken
}

// drain closes the puller once it has accepted what the server already sent.
func (p *puller) drain(ctx context.Context) {
	closed := p.inbox.StatusChanged(nats.SubscriptionClosed)
	if !p.broken && p.inbox.Drain() == nil {
		p.unlocked(func() {
			select {
			case <-closed:
			case <-ctx.Done():
			}
		})
	}
	p.close()
}
