package textfile

import (
	"bytes"
	"sync"
	"time"
)

// recheckAfter is how stale a Watched value may be. The file is read rather than
// its time compared, since Kubernetes replaces a secret by swapping a link.
const recheckAfter = time.Second

// A Watched is the parsed content of a small file, as of the last second. While
// the file is unreadable or invalid, its last good content stands.
type Watched[T any] struct {
	path    string
	parse   func(text []byte) (T, error)
	changed func(error)

	mu      sync.Mutex
	checked time.Time
	text    []byte
	value   T
	err     error
}

// Watch fails unless the file is good now. Changed is told of each later change, with its fault if any.
func Watch[T any](path string, parse func(text []byte) (T, error), changed func(error)) (*Watched[T], error) {
	w := &Watched[T]{path: path, parse: parse, changed: changed, checked: time.Now()}
	var err error
	if w.text, err = Read(path); err == nil {
		w.value, err = parse(w.text)
	}
	return w, err
}

// Get returns the last good content, and the fault of any since.
func (w *Watched[T]) Get() (T, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.checked) >= recheckAfter {
		w.recheck()
	}
	return w.value, w.err
}

func (w *Watched[T]) recheck() {
	w.checked = time.Now()
	text, err := Read(w.path)
	if bytes.Equal(text, w.text) {
		return
	}
	var value T
	if err == nil {
		value, err = w.parse(text)
	}
	if err == nil {
		w.value = value
	}
	w.text, w.err = text, err
	w.changed(err)
}
