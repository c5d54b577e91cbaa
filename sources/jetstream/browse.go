package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/relation"
)

// A Browser goes once through the messages that were unacked when it began,
// oldest first. It reads the stream beside the subscription's consumers, and takes nothing.
type Browser struct {
	s         *Subscription
	filter    *filter.Filter
	positions []position
	progress  []progress // if it is ordered
	// skipsSent is set if the stream has acked messages among those that an unordered consumer has
	// sent. Of those it then shows only the oldest, which is unacked, and counts the rest as hidden.
	skipsSent      bool
	oldest, hidden uint64

	reader     js.Consumer // nil if nothing is unacked
	left, read uint64
	decoder    message.Decoder
}

// Browse starts at a position that an earlier Browser has shown, or at zero.
func (s *Subscription) Browse(ctx context.Context, from uint64) (*Browser, error) {
	if err := relation.CheckAttached(s.settings); err != nil {
		return nil, err
	}
	r := &Browser{s: s}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	return r, s.broker.asStatus(r.open(ctx, from))
}

func (r *Browser) open(ctx context.Context, from uint64) (err error) {
	b, f := r.s.broker, &r.s.record.Feed
	if r.filter, err = filter.Parse(r.s.settings.GetFilter()); err != nil {
		return err
	}
	if r.positions, err = b.positions(ctx, f); err != nil {
		return err
	}
	waiting := slices.DeleteFunc(slices.Clone(r.positions), func(p position) bool { return p.unacked == 0 })
	if len(waiting) == 0 {
		return nil
	}
	floor := slices.MinFunc(waiting, func(a, b position) int { return cmp.Compare(a.floor, b.floor) }).floor
	if r.s.settings.GetEnableMessageOrdering() {
		r.progress = make([]progress, len(f.Starts))
		err = f.each(func(i int) (err error) {
			r.progress[i], err = b.readProgress(ctx, f.consumer(i), r.positions[i].created)
			return err
		})
	} else if r.skipsSent = waiting[0].pending == 0; !r.skipsSent {
		err = r.findHidden(ctx)
	}
	if err == nil {
		r.reader, err = b.newReader(ctx, f.Stream, "", max(from, floor))
	}
	if err == nil {
		r.left = r.reader.CachedInfo().NumPending
	}
	return err
}

// findHidden decides whether all the messages that the consumer has sent, and the stream still has, are unacked.
// The server tells only their number, and the first of them.
func (r *Browser) findHidden(ctx context.Context) error {
	b, f, p := r.s.broker, &r.s.record.Feed, r.positions[0]
	all, err := b.count(ctx, f.Stream, "", p.floor)
	if err != nil {
		return err
	}
	unsent, err := b.count(ctx, f.Stream, "", p.delivered+1)
	if err != nil || all <= unsent+p.pending {
		return err
	}
	first, err := b.get(ctx, f.Stream, getRequest{Sequence: p.floor, Subject: ">"})
	r.skipsSent, r.oldest, r.hidden = true, first.sequence, p.pending-1
	return err
}

// Whole reports whether it can show every unacked message.
func (r *Browser) Whole() bool { return r.hidden == 0 }

// Next shows visit some more messages, and reports whether any are left. A
// message is valid only during the call. Its Attempt counts failures only if it is ordered.
func (r *Browser) Next(ctx context.Context, visit func(m *message.Message, position uint64)) (more bool, err error) {
	if r.left == 0 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	batch, err := r.reader.FetchBytes(r.s.broker.largestRequest(), js.FetchContext(ctx))
	if err != nil {
		return false, err
	}
	before := r.read
	for msg := range batch.Messages() {
		meta, err := msg.Metadata()
		if r.read++; err != nil || meta.Sequence.Consumer != r.read {
			return false, errors.New("messages were lost on their way from NATS; try again")
		}
		var m message.Message
		raw := &nats.Msg{Subject: msg.Subject(), Header: msg.Headers(), Data: msg.Data()}
		if failures, unacked := r.unacked(raw.Subject, meta.Sequence.Stream); unacked && time.Since(meta.Timestamp) <= r.s.retention() &&
			r.s.record.Feed.read(&r.decoder, raw, meta.Sequence.Stream, meta.Timestamp, &m) && r.filter.Match(m.Attributes) {
			m.Attempt = failures + 1
			visit(&m, meta.Sequence.Stream)
		}
		if r.left = min(r.left-1, meta.NumPending); r.left == 0 {
			return false, nil
		}
	}
	if r.read == before { // the rest may have been acked meanwhile
		info, err := r.reader.Info(context.WithoutCancel(ctx))
		if err != nil {
			return false, err
		}
		r.left = min(r.left, info.NumPending)
	}
	return r.left > 0, nil
}

func (r *Browser) unacked(subject string, seq uint64) (failures int, unacked bool) {
	i := 0
	if len(r.positions) > 1 {
		_, number, _ := strings.CutLast(subject, ".")
		if i, _ = strconv.Atoi(number); i < 0 || i >= len(r.positions) {
			return 0, false
		}
	}
	switch p := r.positions[i]; {
	case seq < p.floor:
		return 0, false
	case r.progress != nil:
		saved := r.progress[i]
		return saved.Failures[seq], seq > saved.Through || saved.unacked.Contains(seq)
	default:
		return 0, seq > p.delivered || seq == r.oldest || !r.skipsSent
	}
}

// Close also reports the messages that could not be shown.
func (r *Browser) Close() error {
	if r.reader != nil {
		ctx, cancel := context.WithTimeout(r.s.broker.open, callTimeout)
		defer cancel()
		_ = r.s.broker.js.DeleteConsumer(ctx, r.s.record.Feed.Stream, r.reader.CachedInfo().Name) // or the server does
	}
	if r.hidden > 0 {
		return fmt.Errorf("%d more were left out: they are on lease or wait for a retry among acked ones, and JetStream does not tell which", r.hidden)
	}
	return nil
}
