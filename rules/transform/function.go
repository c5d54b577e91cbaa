package transform

import (
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sidepost/sidepost/message"
)

const (
	// loadFactor times the limit of a call is that of loading the code, which is
	// much more work, and comes when a process has just started and is short of CPU.
	loadFactor = 6
	// The interpreter cannot interrupt every built-in, so a call that is still
	// running after this many times its limit is failed and left to end by itself.
	abandonFactor = loadFactor + 2
	// No call starts while this many are abandoned. The lower bound for one
	// function keeps it from stopping the others.
	maxAbandonedPerFunction = 2
	maxAbandoned            = 8

	maxWorkers = 4 // per function
	idleTime   = 10 * time.Second
)

// abandoned counts the abandoned calls of all functions that are still running.
var abandoned atomic.Int32

// An engine runs one function's code for one goroutine. It is an [interpreter]
// unless a test needs a call that ends when it is told to.
type engine interface {
	run(in input) (output, error)
	close()
}

// A function runs one JavaScript transform on a few workers, each a goroutine with its own engine.
type function struct {
	newEngine func() engine
	limit     time.Duration // of one call
	calls     chan *call    // unbuffered: idle workers wait here
	workers   chan struct{} // holds a token for each worker
	abandoned atomic.Int32
}

// A call shares no memory with its message, which an abandoned call outlives.
type call struct {
	input input // nil only loads the code
	done  chan outcome
}

type outcome struct {
	output
	err error
}

func newFunction(name, code string, limit time.Duration) *function {
	return &function{
		newEngine: func() engine { return &interpreter{name: name, code: code, limit: limit} },
		limit:     limit,
		calls:     make(chan *call),
		workers:   make(chan struct{}, min(maxWorkers, runtime.GOMAXPROCS(0))),
	}
}

// check loads the code once, and leaves no worker behind.
func (f *function) check() error { return f.run(nil).err }

func (f *function) apply(m *message.Message) (keep bool, err error) {
	var published string
	if !m.PublishTime.IsZero() {
		published = m.PublishTime.UTC().Format(time.RFC3339)
	}
	in := append(make(input, 0, 4+2*len(m.Attributes)), string(m.Data), strings.Clone(m.ID), published, strings.Clone(m.OrderingKey))
	for _, a := range m.Attributes {
		in = append(in, strings.Clone(a.Key), strings.Clone(a.Value))
	}
	out := f.run(in)
	if out.err != nil || out.dropped {
		return false, out.err
	}
	m.Attributes = out.attributes
	if out.dataChanged {
		if !utf8.Valid(m.Data) && strings.ContainsRune(out.data, utf8.RuneError) {
			return false, errors.New("the data is not UTF-8 text, so editing it would corrupt it; return it unchanged")
		}
		m.Data = []byte(out.data)
	}
	return true, nil
}

func (f *function) run(in input) outcome {
	c := &call{in, make(chan outcome, 1)}
	select {
	case f.calls <- c: // An idle worker is better than a new one.
	default:
		select {
		case f.calls <- c:
		case f.workers <- struct{}{}:
			go f.work(c)
		}
	}
	return <-c.done
}

// work serves c and later calls, until it has been idle or is abandoned.
func (f *function) work(c *call) {
	js, abandonAfter := f.newEngine(), abandonFactor*f.limit
	defer js.close()
	var current atomic.Pointer[call] // Whoever takes the call from here answers it.
	watchdog := time.AfterFunc(abandonAfter, func() {
		if c := current.Swap(nil); c != nil {
			f.countAbandoned(1)
			<-f.workers
			c.done <- outcome{err: ranPast(f.limit)}
		}
	})
	idle := time.NewTimer(idleTime)
	defer idle.Stop()
	for c != nil {
		current.Store(c)
		watchdog.Reset(abandonAfter)
		out := outcome{err: ErrBusy}
		if f.abandoned.Load() < maxAbandonedPerFunction && abandoned.Load() < maxAbandoned {
			out.output, out.err = js.run(c.input)
		}
		fired := !watchdog.Stop()
		if current.Swap(nil) == nil {
			f.countAbandoned(-1)
			return
		}
		c.done <- out
		if fired || c.input == nil { // A watchdog that is under way must not find the next call.
			break
		}
		idle.Reset(idleTime)
		select {
		case c = <-f.calls:
		case <-idle.C:
			c = nil
		}
	}
	<-f.workers
}

func (f *function) countAbandoned(change int32) {
	f.abandoned.Add(change)
	abandoned.Add(change)
}
