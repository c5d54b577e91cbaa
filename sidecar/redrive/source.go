package redrive

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/sidepost/sidepost/internal/wake"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/rules/deadletter"
	"github.com/sidepost/sidepost/sidecar/browse"
	"github.com/sidepost/sidepost/sidecar/report"
)

// source turns dead letters back into their messages, and gives the proxy each
// one once. A letter that is not delivered stays where it is, and so do the
// later ones of its ordering key.
type source struct {
	job     *Job
	reader  browse.Reader
	changed wake.Signal
	unread  []proxy.Delivery // Receive's own

	mu        sync.Mutex
	limit     proxy.Limits
	out       map[uint64]proxy.Lease // the reader's lease of each message that the proxy has
	outSize   proxy.Limits
	serial    uint64
	stopped   map[string]*uint64 // by ordering key, the count that its further letters add to
	counts    report.Redrive
	postponed uint64 // letters that went back without having failed
	idle      bool   // the reader has nothing more for now
	finished  bool
	err       error
}

func newSource(job *Job, reader browse.Reader) *source {
	return &source{job: job, reader: reader, changed: wake.New(), out: map[uint64]proxy.Lease{}, stopped: map[string]*uint64{}}
}

// Traits makes the proxy report a failure at once, instead of waiting to retry it,
// but retry by itself after a refusal that only sets the pace.
func (s *source) Traits() proxy.Traits {
	return proxy.Traits{Lease: time.Hour, DelaysRetries: true, CountsHandBacks: true, SettleDelay: time.Millisecond}
}

func (s *source) Allow(limit proxy.Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = limit
	s.changed.Send()
}

func (s *source) Receive(ctx context.Context) ([]proxy.Delivery, error) {
	for ctx.Err() == nil {
		deliveries, read := s.take()
		switch {
		case len(deliveries) > 0:
			return deliveries, nil
		case read:
			s.read(ctx)
		default:
			select {
			case <-s.changed:
			case <-ctx.Done():
			}
		}
	}
	return nil, ctx.Err()
}

// read ends the pass once the reader has nothing although all is settled. Until
// then, a broker may only be withholding the letters of a key.
func (s *source) read(ctx context.Context) {
	s.mu.Lock()
	settled, enough := len(s.out) == 0, s.counts.More
	s.mu.Unlock()
	var letters []proxy.Delivery
	err := io.EOF
	if !enough {
		letters, err = s.reader.Read(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unread, s.idle = letters, errors.Is(err, io.EOF)
	if s.idle {
		s.finished = settled
	} else if err != nil && ctx.Err() == nil {
		s.finished, s.err = true, err
	}
}

// take leases what there is room for, and reports whether it is time to read more.
func (s *source) take() (deliveries []proxy.Delivery, read bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.unread) > 0 && !s.outSize.Reaches(s.limit); s.unread = s.unread[1:] {
		letter := &s.unread[0]
		var key string
		if s.job.Ordered {
			key = letter.OrderingKey
		}
		switch {
		case s.counts.More || !s.job.Select.Pick(&letter.Message, &s.counts.Search):
		case s.stopped[key] != nil:
			*s.stopped[key]++
		default:
			s.serial++
			d := proxy.Delivery{Message: deadletter.Revive(&letter.Message), Memory: letter.Memory}
			d.Lease = proxy.Lease{Key: strings.Clone(key), Index: s.serial, Messages: 1, Bytes: d.Size()}
			s.out[s.serial], s.outSize = letter.Lease, s.outSize.Plus(d.Lease.Limits)
			deliveries = append(deliveries, d)
		}
	}
	return deliveries, len(s.unread) == 0 && !s.finished && (!s.idle || len(s.out) == 0)
}

func (s *source) Settle(ctx context.Context, op proxy.Op, _ time.Duration, leases []proxy.Lease) ([]proxy.Lease, error) {
	if op == proxy.Extend { // the reader sees to that
		return nil, nil
	}
	var err error
	if op == proxy.Ack {
		err = s.reader.Remove(ctx, s.lettersOf(leases))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range leases {
		delete(s.out, l.Index)
		s.outSize = s.outSize.Minus(l.Limits)
		count := &s.postponed
		switch {
		case op == proxy.Ack:
			count = &s.counts.Delivered
		case op == proxy.Retry:
			count = &s.counts.Failed
		case s.stopped[l.Key] != nil:
			count = s.stopped[l.Key]
		}
		*count++
		if op != proxy.Ack && l.Key != "" {
			s.stopped[l.Key] = count
		}
	}
	if err != nil {
		s.finished, s.err = true, errors.New("cannot remove letters that were delivered: "+err.Error())
	}
	s.changed.Send()
	return nil, err
}

func (s *source) lettersOf(leases []proxy.Lease) []proxy.Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	letters := make([]proxy.Lease, len(leases))
	for i, l := range leases {
		letters[i] = s.out[l.Index]
	}
	return letters
}

// letterIntents stores each intent for the letters that the leases stand for.
type letterIntents struct {
	proxy.IntentKeeper
	source *source
}

func (k letterIntents) Intend(name []byte, leases []proxy.Lease, divisible bool) (proxy.Intent, error) {
	return k.IntentKeeper.Intend(name, k.source.lettersOf(leases), divisible)
}

// Forward is never called, since a redrive has no dead-letter topic.
func (s *source) Forward(context.Context, string, []message.Message) error {
	return errors.ErrUnsupported
}

// A state is how far a pass has come.
type state struct {
	report.Redrive
	postponed      uint64
	idle, finished bool
	err            error
}

func (s *source) state() state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return state{s.counts, s.postponed, s.idle, s.finished, s.err}
}
