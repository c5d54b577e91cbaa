package broker

import (
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
)

// A topic takes its message IDs in blocks, each numbered by the millisecond in
// which it was taken. Every start takes new ones, so no ID is given twice: not by
// two topics, nor after a folder was put back to an earlier moment.
//
//	ID = block << idBlockBits + position in the block
const (
	idBlockBits = 22
	// firstIDBlock lies above every sequence number, which format 1 used as the ID.
	firstIDBlock = 1 << 31
)

// idEpoch makes IDs fit a signed 64-bit integer until 2089.
var idEpoch = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

// An idRun says that from sequence number seq on, IDs count up from id.
type idRun struct{ seq, id uint64 }

// A numbering is a topic's runs, in order. It is never modified, only replaced.
type numbering []idRun

// started is how many runs start at or before seq.
func (n numbering) started(seq uint64) int {
	return sort.Search(len(n), func(i int) bool { return n[i].seq > seq })
}

func (n numbering) id(seq uint64) uint64 {
	i := n.started(seq)
	if i == 0 {
		return seq
	}
	return n[i-1].id + (seq - n[i-1].seq)
}

func (t *topic) messageID(seq uint64) uint64 { return t.numbering.Load().id(seq) }

// stamp gives a decoded message the ID and the time of its record.
func (t *topic) stamp(m *message.Message, r seglog.Record) {
	m.ID, m.PublishTime = strconv.FormatUint(t.messageID(r.Seq), 10), r.Time
}

// reserveIDs makes sure that count more messages would have durable IDs.
func (b *Broker) reserveIDs(t *topic, count int) error {
	end := t.promised.Add(uint64(count))
	if end <= t.numberedEnd.Load() {
		return nil
	}
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.closing || b.logs[t.id] == nil {
		return ErrClosed
	}
	for from := t.numberedEnd.Load(); from < end; from = t.numberedEnd.Load() {
		runs, oldest := *t.numbering.Load(), from
		if spans := t.log.Spans(); len(spans) > 0 {
			oldest = min(oldest, spans[0].First)
		}
		b.lastIDBlock = max(b.lastIDBlock+1, uint64(max(time.Since(idEpoch).Milliseconds(), firstIDBlock)))
		// One run more than the log needs stays, for publishers that have yet to hear their IDs.
		runs = append(slices.Clone(runs[max(runs.started(oldest)-2, 0):runs.started(from-1)]), idRun{from, b.lastIDBlock << idBlockBits})
		if err := b.store(runs.write(t.id)); err != nil {
			return err
		}
		t.numbering.Store(&runs)
		t.numberedEnd.Store(from + 1<<idBlockBits)
	}
	return nil
}

func (n numbering) write(topicID uint64) write {
	var value []byte
	for _, run := range n {
		value = wire.AppendField(value, 1, wire.AppendVarint(wire.AppendVarint(nil, 1, run.seq), 2, run.id))
	}
	return write{numberingsBucket, topicID, value}
}

func readNumbering(value []byte) (n numbering, err error) {
	err = eachItem(value, func(f fields) { n = append(n, idRun{f[1].number, f[2].number}) })
	return n, err
}

func (b *Broker) loadNumbering(topicID uint64, value []byte) error {
	runs, err := readNumbering(value)
	for _, run := range runs {
		b.lastIDBlock = max(b.lastIDBlock, run.id>>idBlockBits)
	}
	if t := b.logs[topicID]; t != nil {
		t.numbering.Store(&runs)
	}
	return err
}
