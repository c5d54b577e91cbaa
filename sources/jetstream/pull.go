package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
)

const (
	// A puller that has caught up keeps a request for a little open for long.
	watchBytes, watchExpiry = 16 << 10, 2 * time.Second
	// One that finds more asks for more, and soon gives back what that does not use of the inflow.
	fetchBytes, fetchExpiry = 1 << 20, 50 * time.Millisecond
	// subjectBytes is room for what the server counts beside the largest payload.
	subjectBytes = 64 << 10
)

// A puller asks one consumer for messages. It makes the requests itself
// because Fetch bounds a request by count or by bytes but not both, and cannot
// be stopped without losing what is on its way.
//
// It accounts for every message that it asked for: each arrives, or is listed
// as unsent when its request ends. If they do not add up, some were lost.
type puller struct {
	*Source
	consumer string
	accept   func(*nats.Msg, *nats.MsgMetadata) // under the lock
	inbox    *nats.Subscription

	size     int // of its next request, in bytes
	serial   int
	requests map[string]int // the bytes of each that has not ended, by its reply subject
	claimed  int            // the part of those that it has of the connection's inflow

	open      int // messages asked for and not accounted for
	openBytes int
	overdue   time.Time // when all of them must be
	broken    bool
}

var errSilent = errors.New("the server did not answer a request for messages")

func (s *Source) newPuller(c string, accept func(*nats.Msg, *nats.MsgMetadata)) (*puller, error) {
	p := &puller{Source: s, consumer: c, accept: accept, size: watchBytes, requests: map[string]int{}}
	var err error
	if p.inbox, err = s.broker.conn.Subscribe(s.broker.conn.NewInbox()+".*", p.handle); err != nil {
		return nil, err
	}
	return p, p.inbox.SetPendingLimits(-1, -1) // the requests bound it
}

// request asks for up to count messages, unless the connection has no room for them now.
func (p *puller) request(count int, now time.Time) {
	expiry := watchExpiry
	if p.size > watchBytes {
		if !p.broker.inflow.claim(p.size, p.wake) {
			return
		}
		expiry, p.claimed = fetchExpiry, p.claimed+p.size
	} else if len(p.requests) > 0 { // one is enough to notice a backlog
		return
	}
	p.serial++
	reply := strings.TrimSuffix(p.inbox.Subject, "*") + strconv.Itoa(p.serial)
	p.requests[reply] = p.size
	count = min(count, cmp.Or(p.feed.MaxBatch, count))
	body := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, count, p.size, expiry)
	subject := js.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + p.feed.Stream + "." + p.consumer
	if err := p.broker.conn.PublishRequest(subject, reply, body); err != nil {
		p.fail(err)
		return
	}
	p.open, p.openBytes, p.overdue = p.open+count, p.openBytes+p.size, now.Add(2*watchExpiry)
}

// ended notes the end of a request, and fits the size of the next to what it found.
func (p *puller) ended(status *nats.Msg) {
	size := p.requests[status.Subject]
	delete(p.requests, status.Subject)
	if size > watchBytes {
		p.release(size)
	}
	unused, _ := strconv.Atoi(status.Header.Get("Nats-Pending-Bytes"))
	p.openBytes -= unused
	switch {
	case status.Header.Get("Status") == "408": // it expired, so the backlog is empty
		p.size = watchBytes
	case status.Header.Get("Nats-Pending-Messages") == "0": // it was filled
		p.size = max(p.size, min(2*(size-unused), fetchBytes))
	case unused > size/2: // the next message is large
		p.size = min(max(4*size, fetchBytes), p.broker.largestRequest())
	default:
		p.size = max(size, min(2*size, 4*fetchBytes), fetchBytes)
	}
}

// largestRequest has room for any message.
func (b *Broker) largestRequest() int {
	return max(int(b.conn.MaxPayload())+subjectBytes, 4*fetchBytes)
}

func (p *puller) release(bytes int) {
	p.claimed -= bytes
	p.broker.inflow.release(bytes)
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
		p.open, p.openBytes = p.open-1, p.openBytes-msg.Size()
		p.note(nil)
		p.accept(msg, meta)
	} else if unsent, err := strconv.Atoi(msg.Header.Get("Nats-Pending-Messages")); err == nil {
		p.open -= unsent
		p.note(nil)
		p.ended(msg)
	} else if msg.Header.Get("Status") == "503" {
		p.fail(fmt.Errorf("consumer %s has no leader or was deleted; a restart of Sidepost makes a declared one again", p.consumer))
	} else {
		p.fail(fmt.Errorf("consumer %s: %s", p.consumer, msg.Header.Get("Description")))
	}
	if p.openBytes <= 0 { // a request whose bytes are used up exactly ends without a status
		p.open, p.openBytes = 0, 0
		clear(p.requests)
		p.release(p.claimed)
	}
}

// fail ends the puller. Its owner replaces it at the next tick.
func (p *puller) fail(err error) {
	p.note(err)
	p.close()
}

func (p *puller) close() {
	p.broken = true
	p.release(p.claimed)
	_ = p.inbox.Unsubscribe() // it fails only if already gone
}

// working reports false for a puller that is nil or has failed.
func (p *puller) working(now time.Time) bool {
	if p != nil && !p.broken && len(p.requests) > 0 && now.After(p.overdue) {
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
