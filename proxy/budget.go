package proxy

import (
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// messageOverhead is about what the proxy keeps for a message besides its content.
	messageOverhead = 400
	// An account reports its use once that has changed by reportStep.
	reportStep = 64 << 10
	// turnInterval is how often a proxy that waits for memory looks again.
	turnInterval = 10 * time.Millisecond
	// turnLife is how long memory is set aside for a proxy whose turn brings it nothing.
	turnLife = 500 * time.Millisecond
	// transformBytes is what one running transform may take.
	transformBytes = 32 << 20
)

// A Budget is the memory and the connections that the proxies of a process share.
//
// Each one that holds messages gets an equal part. A source may pass its limit
// by a message, so large ones can still use up the whole; the proxies then lease in turn.
type Budget struct {
	bytes, connections int

	used    atomic.Int64
	holders atomic.Int64 // accounts with messages
	waiting atomic.Int64 // the length of line

	mu   sync.Mutex
	line []*account
}

// NewBudget returns a budget of so many bytes of messages, and so many pushes in flight.
func NewBudget(bytes, connections int) *Budget {
	return &Budget{bytes: bytes, connections: connections}
}

func unlimitedBudget() *Budget { return NewBudget(math.MaxInt/2, math.MaxInt/2) }

// transforms is how many messages of one proxy may be in its transforms at once.
func (b *Budget) transforms() int { return min(max(b.bytes/transformBytes, 1), runtime.GOMAXPROCS(0)) }

// An account is one proxy's use of a budget. The proxy's mutex guards it, and
// the budget's too while it is in line.
type account struct {
	*Budget
	reported int
	inLine   bool
	hasTurn  bool // it may receive once, though others wait
	expects  int  // the size of what it last received

	// A turn sets aside what the account expects, so that the next in line cannot count on it too.
	setAside      int
	setAsideUntil time.Time
}

func (a *account) part(total int) int {
	holders := int(a.holders.Load())
	if a.reported == 0 {
		holders++
	}
	return max(total/holders, 1)
}

func (a *account) share() int       { return a.part(a.bytes) }
func (a *account) connections() int { return a.part(a.Budget.connections) }

// report records how much memory the proxy uses.
func (a *account) report(used int) {
	switch was := a.reported; {
	case was == 0 && used > 0:
		a.holders.Add(1)
	case was > 0 && used == 0:
		a.holders.Add(-1)
	case max(used-was, was-used) < reportStep:
		return
	}
	a.used.Add(int64(used - a.reported))
	a.reported = used
}

// contended reports whether a proxy needs a turn to lease more.
func (a *account) contended() bool {
	return !a.hasTurn && (a.waiting.Load() > 0 || a.used.Load() >= int64(a.bytes))
}

// getInLine waits for a turn, and reports whether the account has one.
func (a *account) getInLine() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.inLine {
		a.line, a.inLine = append(a.line, a), true
	}
	free, place := a.bytes-int(a.used.Load()), slices.Index(a.line, a)
	for _, ahead := range a.line[:place] {
		free -= ahead.expects
	}
	if free > 0 {
		a.line, a.inLine, a.hasTurn = slices.Delete(a.line, place, place+1), false, true
		a.setAside, a.setAsideUntil = a.expects, time.Now().Add(turnLife)
		a.used.Add(int64(a.setAside))
	}
	a.waiting.Store(int64(len(a.line)))
	return a.hasTurn
}

func (a *account) freeSetAside() {
	a.used.Add(int64(-a.setAside))
	a.setAside = 0
}

func (a *account) leaveLine() {
	a.freeSetAside()
	if !a.inLine {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.line, a.inLine = slices.DeleteFunc(a.line, func(other *account) bool { return other == a }), false
	a.waiting.Store(int64(len(a.line)))
}

// memoryInUse estimates what the proxy's messages take, with the sink's copies of them.
func (p *Proxy) memoryInUse() int {
	f := &p.flow
	kept, inBatches := f.held, f.held.Bytes-f.queued.Bytes
	if p.shape.Streams {
		kept = f.queued
	}
	buffers := min(2*inBatches, p.running*p.shape.BufferBytes)
	return kept.Bytes + kept.Messages*messageOverhead + buffers + int(p.transformedBytes.Load())
}

// waitsForMemory reports whether the proxy must lease nothing for now. One that
// is idle does not wait, or it would never learn of a message.
func (p *Proxy) waitsForMemory() bool {
	a := &p.account
	waits := (a.inLine || a.contended() && p.flow.held.Messages > 0) && !a.getInLine()
	switch {
	case waits:
		p.wakeAt(time.Now().Add(turnInterval))
	case a.setAside == 0:
	case time.Now().Before(a.setAsideUntil):
		p.wakeAt(a.setAsideUntil)
	default:
		a.freeSetAside()
	}
	return waits
}

// lacksMemoryFor reports whether messages that have just arrived must go back,
// because others have used up the budget meanwhile.
func (p *Proxy) lacksMemoryFor(size int) bool {
	a := &p.account
	if !a.inLine {
		a.expects = size
	}
	lacks := a.contended() && !p.traits.CountsHandBacks && !p.draining && !a.getInLine()
	if !lacks {
		a.report(a.reported + size)
	}
	a.freeSetAside()
	a.hasTurn = false
	return lacks
}
