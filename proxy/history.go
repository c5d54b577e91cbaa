package proxy

import (
	"hash/maphash"
	"time"
)

// maxHistories bounds each of the two generations of histories.
const maxHistories = 50_000

// A history is what this proxy has seen of a message that failed.
type history struct {
	dueNanos int64
	// What the trouble's counters read at its last failure.
	passes, newlyBusy uint32

	failures  int32 // excused ones too
	spent     int32 // attempts
	refunded  int16 // attempts that were given back after the broker had counted them
	drops     uint8 // times that the destination went down with the message in flight
	handBacks uint8 // by a replica that cannot deliver
	bad       bool  // it failed again although others had passed meanwhile
}

// goesAlone reports whether the message may be what crashes the application.
// It is then sent with nothing beside it, so that no other is suspected again.
func (h *history) goesAlone() bool { return h.drops >= 2 }

// histories remembers failed messages by a hash of their ID, for when the broker sends them again.
type histories struct {
	seed          maphash.Seed
	recent, older map[uint64]history
}

func (h *histories) keyOf(id string) uint64 { return maphash.String(h.seed, id) }

func (h *histories) get(key uint64) history {
	if past, ok := h.recent[key]; ok {
		return past
	}
	return h.older[key]
}

func (h *histories) put(key uint64, past history) {
	if h.recent == nil || len(h.recent) >= maxHistories {
		h.older, h.recent = h.recent, map[uint64]history{}
	}
	h.recent[key] = past
}

func (h *histories) forget(key uint64) {
	delete(h.recent, key)
	delete(h.older, key)
}

// remember stores the history of a message.
func (p *Proxy) remember(it *item) { p.histories.put(p.histories.keyOf(it.ID), *it.past) }

// recall looks up the history of a message, and works out which attempt it is on.
func (p *Proxy) recall(it *item) {
	it.past = &noHistory
	if len(p.histories.recent)+len(p.histories.older) > 0 {
		if past := p.histories.get(p.histories.keyOf(it.ID)); past != noHistory {
			it.past = new(past)
		}
	}
	if p.traits.DelaysRetries {
		it.attempt = max(it.brokerAttempt-int(it.past.refunded), 1)
	} else {
		it.attempt, it.due = int(it.past.spent)+1, time.Unix(0, it.past.dueNanos)
	}
	// The destination sees a count only under a dead-letter policy: ours, or that of the upstream subscription.
	if p.opts.DeadLetterTopic != "" {
		it.Attempt = it.attempt
	} else if p.traits.DelaysRetries {
		it.Attempt = 0
	}
}

// noHistory is shared by the messages that have not failed, and is never written.
var noHistory history

// editHistory returns the message's history, to be changed and then remembered.
func (it *item) editHistory() *history {
	if it.past == &noHistory {
		it.past = &history{}
	}
	return it.past
}

// failures is how often the message has failed, here or before a restart.
func (it *item) failures() int { return max(int(it.past.failures), it.attempt-1) }
