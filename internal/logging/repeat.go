package logging

import (
	"context"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"
)

const (
	// countInterval is how often repeats are counted out.
	countInterval = 30 * time.Second
	// variantsKept is how many different errors of one event are told apart.
	// The rest share a count, which bounds both memory and output.
	variantsKept = 10
)

// CountRepeats returns a log that writes a warning or error the first time, and
// its repeats as a count: every so often, and when stop is called. With
// everyMessage, lines that name a message are all written.
func CountRepeats(log *slog.Logger, everyMessage bool) (counting *slog.Logger, stop func()) {
	r := &repeats{everyMessage: everyMessage, events: map[event]map[string]*tally{}}
	ctx, cancel := context.WithCancel(context.Background())
	var flusher sync.WaitGroup
	flusher.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-time.After(countInterval):
			case <-ctx.Done():
			}
			r.flush()
		}
	})
	return slog.New(&repeatHandler{Handler: log.Handler(), repeats: r}), func() {
		cancel()
		flusher.Wait()
		r.flush()
	}
}

// An event is one kind of trouble in one place.
type event struct{ scope, subscription, message string }

// A tally counts the repeats that are not yet written.
type tally struct {
	count   int
	last    slog.Record
	handler slog.Handler
}

type repeats struct {
	everyMessage bool

	mu     sync.Mutex
	events map[event]map[string]*tally // by variant
}

// count reports whether record is a repeat.
func (r *repeats) count(e event, variant string, record slog.Record, handler slog.Handler) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	variants := r.events[e]
	if variants == nil {
		variants = map[string]*tally{}
		r.events[e] = variants
	}
	if variants[variant] == nil && len(variants) >= variantsKept {
		variant = "others"
	}
	t := variants[variant]
	if t == nil {
		variants[variant] = new(tally)
		return false
	}
	*t = tally{t.count + 1, record.Clone(), handler}
	return true
}

// flush writes the counts, and forgets what has stopped repeating.
func (r *repeats) flush() {
	r.mu.Lock()
	var due []tally
	for e, variants := range r.events {
		maps.DeleteFunc(variants, func(_ string, t *tally) bool { return t.count == 0 })
		if len(variants) == 0 {
			delete(r.events, e)
		}
		for _, t := range variants {
			due = append(due, *t)
			*t = tally{}
		}
	}
	r.mu.Unlock()
	for _, t := range due {
		t.last.AddAttrs(slog.Int("repeats", t.count))
		_ = t.handler.Handle(context.Background(), t.last) // there is nowhere else to say so
	}
}

type repeatHandler struct {
	slog.Handler
	repeats *repeats
	scope   string // what With and WithGroup have added
}

func (h *repeatHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &repeatHandler{h.Handler.WithAttrs(attrs), h.repeats, h.scope + slog.GroupValue(attrs...).String()}
}

func (h *repeatHandler) WithGroup(name string) slog.Handler {
	return &repeatHandler{h.Handler.WithGroup(name), h.repeats, h.scope + name + "."}
}

func (h *repeatHandler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn && h.isRepeat(record) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

// isRepeat tells lines apart by their text, whatever their message ID and numbers.
func (h *repeatHandler) isRepeat(record slog.Record) bool {
	e := event{scope: h.scope, message: record.Message}
	var variant strings.Builder
	for a := range record.Attrs {
		switch kind := a.Value.Kind(); {
		case a.Key == "message_id":
			if h.repeats.everyMessage {
				return false
			}
		case a.Key == "subscription":
			e.subscription = a.Value.String()
		case kind == slog.KindString || kind == slog.KindAny:
			variant.WriteString(a.String())
		}
	}
	return h.repeats.count(e, variant.String(), record, h.Handler)
}
