package storage

import (
	"context"
	"io"
	"time"

	"github.com/sidepost/sidepost/internal/recycle"
)

const (
	// blockSize is the unit of a resumable upload, and of every write to a destination.
	blockSize = 256 << 10
	// chunkSize is the most that one request carries. A file takes up to twice
	// this in memory: the chunk being sent, and the next being filled.
	// Google advises 8 MiB, but four files of these carry more in the same memory.
	chunkSize = 8 * blockSize
)

// A stream carries a file's bytes to a goroutine that stores them, so that
// filling goes on while the destination is busy. That goroutine starts only
// once a chunk is waiting or the file is finished: a small file has a known
// size, and holds no connection or chunk buffer while it lingers.
type stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	object object
	store  func(context.Context, object) error

	block  []byte // being filled
	queue  chan []byte
	waited time.Duration // for room in the queue

	done chan struct{} // nil until storing starts; closed once err is set
	err  error
}

func newStream(ctx context.Context, cancel context.CancelFunc, o object, store func(context.Context, object) error) *stream {
	s := &stream{ctx: ctx, cancel: cancel, object: o, store: store, queue: make(chan []byte, chunkSize/blockSize)}
	s.object.content = s
	return s
}

// Write waits only while the destination is a whole chunk behind.
func (s *stream) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if s.block == nil {
			s.block = recycle.Get(blockSize)[:0]
		}
		n := min(len(rest), blockSize-len(s.block))
		s.block, rest = append(s.block, rest[:n]...), rest[n:]
		if len(s.block) == blockSize {
			if err := s.flush(); err != nil {
				return len(p) - len(rest), err
			}
		}
	}
	return len(p), nil
}

func (s *stream) flush() error {
	if s.done == nil && len(s.queue) == cap(s.queue) {
		s.start()
	}
	start := time.Now()
	select {
	case s.queue <- s.block:
		s.block, s.waited = nil, s.waited+time.Since(start)
		return nil
	case <-s.done:
		return s.err
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
}

func (s *stream) start() {
	s.done = make(chan struct{})
	go func() {
		defer close(s.done)
		s.err = s.store(s.ctx, s.object)
	}()
}

// finish ends the file and waits until it is stored.
func (s *stream) finish() error {
	if s.block != nil {
		if err := s.flush(); err != nil {
			return err
		}
	}
	close(s.queue)
	if s.done == nil {
		s.object.maxSize = len(s.queue) * blockSize
		s.start()
	}
	<-s.done
	return s.err
}

// WriteTo is the destination's end. It returns nil only for a finished file
// that was not abandoned.
func (s *stream) WriteTo(w io.Writer) (written int64, err error) {
	for {
		select {
		case block, more := <-s.queue:
			if !more {
				return written, s.ctx.Err()
			}
			n, err := w.Write(block)
			written += int64(n)
			if err != nil {
				return written, err
			}
			recycle.Put(block)
		case <-s.ctx.Done():
			return written, s.ctx.Err()
		}
	}
}
