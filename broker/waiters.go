package broker

import (
	"container/list"
	"sync"

	"github.com/sidepost/sidepost/internal/wake"
)

// waiters are the readers that wait for a subscription's messages.
//
// A new message wakes only the first reader with room, so its cost does not grow
// with their number. That reader wakes the next when it leaves or finds itself
// full; one that has room and finds nothing ends the chain.
//
// They have their own lock, so that a publisher never waits for a subscription
// that is reading the disk.
type waiters struct {
	mu       sync.Mutex
	everyone map[*waiter]struct{}
	line     list.List // of those with room
}

// A waiter is one reader. It is also signalled directly when it gains room.
type waiter struct {
	signal wake.Signal
	place  *list.Element // nil unless it is in line
}

// getInLine must come before each look for messages, so that none is missed.
func (ws *waiters) getInLine(w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.everyone == nil {
		ws.everyone = map[*waiter]struct{}{}
	}
	ws.everyone[w] = struct{}{}
	if w.place == nil {
		w.place = ws.line.PushBack(w)
	}
}

// stepAside passes the turn on. W still hears of a wakeAll.
func (ws *waiters) stepAside(w *waiter) {
	ws.mu.Lock()
	ws.leaveLine(w)
	ws.mu.Unlock()
	ws.wakeOne()
}

func (ws *waiters) leave(w *waiter) {
	ws.stepAside(w)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	delete(ws.everyone, w)
}

// leaveLine needs ws.mu.
func (ws *waiters) leaveLine(w *waiter) {
	if w.place != nil {
		ws.line.Remove(w.place)
		w.place = nil
	}
}

func (ws *waiters) wakeOne() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if first := ws.line.Front(); first != nil {
		w := first.Value.(*waiter)
		ws.leaveLine(w)
		w.signal.Send()
	}
}

func (ws *waiters) wakeAll() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.everyone {
		w.signal.Send()
	}
}
