package broker

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/message"
)

// applyFilter decodes r into m, and reports whether it matches. If not, it is acked.
func (p *pass) applyFilter(r seglog.Record, m *message.Message) bool {
	p.err = p.decoder.Decode(r.Body, m)
	if p.err != nil {
		return false
	}
	if !p.filter.Match(m.Attributes) {
		p.remove(r.Seq)
		p.filtered++
		return false
	}
	return true
}

// filterAheadPasses bounds what one subscription filters ahead between two checkpoints.
const filterAheadPasses = 8

// filterAhead filters the messages that no reader has reached, so that those which a
// subscription does not want neither count as its backlog nor hold the disk.
func (b *Broker) filterAhead() {
	for _, t := range b.topicsWithLogs() {
		for _, s := range t.subscriptions() {
			for i := 0; s.filter != nil && s.filterAhead(); i++ {
				if i == filterAheadPasses {
					b.dirty.Send()
					break
				}
			}
		}
	}
}

func (b *Broker) topicsWithLogs() []*topic {
	b.writing.Lock()
	defer b.writing.Unlock()
	return slices.Collect(maps.Values(b.logs))
}

// filterAhead takes the lock for one pass, and reports whether there is more to do.
func (s *Subscription) filterAhead() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.usable() != nil {
		return false
	}
	p := pass{
		room: Unlimited, budget: passBytes, backlog: &s.backlog, filter: s.filter,
		reader: s.topic.log.Reader(), cutoff: time.Now().Add(-s.retention()),
	}
	defer p.reader.Close()
	p.extendTo(s.topic.log.End())
	var m message.Message
	for seq := p.next(max(p.filteredThrough, p.cursor)); seq < p.horizon && p.hasRoom(); seq = p.next(seq + 1) {
		if r, ok := p.read(seq, math.MaxInt32); ok {
			p.applyFilter(r, &m)
		}
		if p.err == nil { // a reader will meet the error, and report it
			p.filteredThrough = seq + 1
		}
	}
	return p.budget <= 0
}
