package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
)

// An event is the number of a message in the soak. None is published twice.
type event int

// soakBatch is the number of events in a publish request, which has one key.
const soakBatch = 12

func (e event) key() string  { return fmt.Sprint("key-", e/soakBatch%10) }
func (e event) poison() bool { return e%997 == 7 }

func (e event) data() []byte {
	return fmt.Appendf(nil, `{"n":%d,"padding":%q}`, e, strings.Repeat("x", int(e)%300))
}

// A fate is what became of one event at one subscription.
type fate struct {
	arrival int // the place of its first delivery, from 1
	dead    bool
}

type account struct {
	fates      map[event]fate
	deliveries int
	repeats    []event
}

// A ledger sets what was confirmed against what arrived.
type ledger struct {
	t         *testing.T
	mu        sync.Mutex
	confirmed []event             // in order
	events    map[string]event    // by message ID
	accounts  map[string]*account // by subscription
}

func newLedger(t *testing.T, subscriptions ...string) *ledger {
	l := &ledger{t: t, events: map[string]event{}, accounts: map[string]*account{}}
	for _, name := range subscriptions {
		l.accounts[name] = &account{fates: map[event]fate{}}
	}
	return l
}

// read returns the event that data holds, which must be intact.
func (l *ledger) read(data []byte) event {
	var body struct{ N event }
	if err := json.Unmarshal(data, &body); err != nil || string(body.N.data()) != string(data) {
		l.t.Errorf("received %q, which was not published", data)
	}
	return body.N
}

// identify expects an ID to stand for one event, for the publisher and every receiver.
func (l *ledger) identify(id string, e event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, used := l.events[id]; used && other != e {
		l.t.Errorf("events %d and %d both have ID %s", other, e, id)
	}
	l.events[id] = e
}

func (l *ledger) confirm(id string, e event) {
	l.identify(id, e)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.confirmed = append(l.confirmed, e)
}

func (l *ledger) deliver(subscription string, e event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[subscription]
	a.deliveries++
	if f := a.fates[e]; f.arrival == 0 {
		f.arrival = a.deliveries
		a.fates[e] = f
	} else {
		a.repeats = append(a.repeats, e)
	}
}

func (l *ledger) deadLetter(subscription string, e event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.accounts[subscription]
	if a == nil {
		l.t.Errorf("the dead letter of event %d comes from %q", e, subscription)
		return
	}
	f := a.fates[e]
	f.dead = true
	a.fates[e] = f
}

// settled reports whether each confirmed event has met a fate everywhere.
func (l *ledger) settled() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.accounts {
		for _, e := range l.confirmed {
			if a.fates[e] == (fate{}) {
				return false
			}
		}
	}
	return true
}

// audit judges the confirmed events. The others may arrive or not, at any time.
// Disconnected are the subscriptions at which a broken connection may have spent attempts.
func (l *ledger) audit(disconnected ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.t.Logf("%d messages confirmed", len(l.confirmed))
	if len(l.confirmed) == 0 {
		l.t.Error("no publish was confirmed")
	}
	for name, a := range l.accounts {
		var lost, early, wronged []event
		delivered, dead, latest := 0, 0, map[string]int{}
		for _, e := range l.confirmed {
			f := a.fates[e]
			if f == (fate{}) {
				lost = append(lost, e)
			}
			if f.dead {
				if dead++; !e.poison() {
					wronged = append(wronged, e)
				}
			}
			if f.arrival > 0 {
				if delivered++; f.arrival < latest[e.key()] {
					early = append(early, e)
				}
				latest[e.key()] = f.arrival
			}
		}
		l.t.Logf("%s: %d delivered in %d deliveries, %d dead-lettered (%d not poison), %d lost, %d out of order",
			name, delivered, a.deliveries, dead, len(wronged), len(lost), len(early))
		l.wantNone(name, "neither delivered nor dead-lettered", lost)
		if !strings.HasPrefix(name, soakUnordered) {
			l.wantNone(name, "ahead of an earlier one with their key", early)
		}
		if !slices.Contains(disconnected, name) {
			l.wantNone(name, "dead-lettered through no fault of their own", wronged)
		}
		if name == soakTable || name == soakFiles {
			l.wantNone(name, "exported twice", a.repeats)
		}
	}
}

func (l *ledger) wantNone(subscription, what string, events []event) {
	if len(events) > 0 {
		l.t.Errorf("%s: %d events were %s, first %v", subscription, len(events), what, events[:min(len(events), 20)])
	}
}
