package seglog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sidepost/sidepost/message"
)

// maxCommitBytes is the size at which a commit takes no more appends.
const maxCommitBytes = 4 << 20

// A commit is the records that share one write and one sync. The Append that
// starts it leads: it waits for the turn, while others join, and then writes.
type commit struct {
	records *[]byte // guarded by Log.queue until the leader has the turn
	count   uint64

	done  sync.WaitGroup // waits for first and err
	first uint64
	err   error
}

var commitBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Append stores the content of msgs, and returns the sequence number of the
// first once all are synced. After an error readers see none of them, and the
// log takes appends again as soon as the disk does.
func (l *Log) Append(msgs []message.Message) (first uint64, err error) {
	if len(msgs) == 0 {
		return l.End(), nil
	}
	c, position := l.join(msgs)
	if position == 0 {
		l.lead(c)
	}
	c.done.Wait()
	if c.err != nil {
		return 0, fmt.Errorf("store messages: %w", c.err)
	}
	return c.first + position, nil
}

// join encodes msgs into a commit, and returns how many records precede them there.
func (l *Log) join(msgs []message.Message) (c *commit, position uint64) {
	size := 0
	for i := range msgs {
		size += headerSize + msgs[i].Size() + 8*(1+len(msgs[i].Attributes)) // a guess at the tags and lengths
	}

	l.queue.Lock()
	defer l.queue.Unlock()
	if l.filling == nil || len(*l.filling.records) >= maxCommitBytes {
		l.filling = &commit{records: commitBuffers.Get().(*[]byte)}
		l.filling.done.Add(1)
	}
	c = l.filling
	b := slices.Grow(*c.records, size)
	for i := range msgs {
		start := len(b)
		b = msgs[i].AppendContent(append(b, make([]byte, headerSize)...))
		describeBody(b[start:])
	}
	*c.records, position = b, c.count
	c.count += uint64(len(msgs))
	return c, position
}

func (l *Log) lead(c *commit) {
	defer c.done.Done()
	l.takeTurn()
	l.queue.Lock()
	if l.filling == c {
		l.filling = nil
	}
	l.queue.Unlock()
	c.first = l.End()
	c.err = l.write(*c.records)
	l.endTurn()

	*c.records = (*c.records)[:0]
	commitBuffers.Put(c.records)
	if c.err == nil && l.OnAppend != nil {
		l.OnAppend()
	}
}

// write numbers records, makes them durable and then visible. It needs the turn.
func (l *Log) write(records []byte) error {
	if l.closed {
		return ErrClosed
	}
	if err := l.rollBack(); err != nil {
		return err
	}
	if l.active == nil {
		if err := l.startSegment(); err != nil {
			return err
		}
	}

	s := l.active
	millis := max(time.Now().UnixMilli(), l.newest.UnixMilli())
	grown, index := s.Segment, s.index // readers never look past the old index's length
	for at := int64(0); at < int64(len(records)); {
		h := stamp(records[at:], s.file.seed, grown.End, millis, at == 0)
		index = index.add(h, grown.Bytes)
		grown.add(h)
		at += h.size
	}
	_, err := s.file.WriteAt(records, s.Bytes)
	if err == nil {
		err = s.file.Sync()
	}
	if err != nil {
		l.dirty = true
		_ = l.rollBack() // if this fails too, the next write tries again and reports it
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if s.First == s.End {
		l.segments = append(l.segments, s)
		l.bytes.Add(s.Bytes)
	}
	s.Segment, s.index, l.newest = grown, index, grown.Newest
	l.bytes.Add(int64(len(records)))
	l.end.Store(s.End)
	if s.Bytes >= l.SegmentBytes {
		l.sealActive()
	}
	return nil
}

// add extends s by one record.
func (s *Segment) add(h header) {
	s.Newest = timeOf(h.millis)
	if s.First == s.End {
		s.Oldest = s.Newest
	}
	s.End++
	s.Bytes += h.size
}

// rollBack cuts off a failed commit. After a failed sync the kernel may have
// dropped those pages, so syncing them again would prove nothing. It needs the turn.
func (l *Log) rollBack() error {
	if !l.dirty {
		return nil
	}
	if err := l.active.file.cut(l.active.Bytes); err != nil {
		return err
	}
	l.dirty = false
	return nil
}

// startSegment makes a file and its header durable before any record goes in,
// so that a bad header in a longer file is always damage. It needs the turn.
func (l *Log) startSegment() error {
	if l.Bytes() == 0 {
		if err := l.FS.MakeDir(l.dir); err != nil {
			return err
		}
		if err := l.FS.SyncDir(filepath.Dir(l.dir)); err != nil {
			return err
		}
	}
	first, seed := l.End(), rand.Uint32()
	f, err := l.FS.Create(l.path(first))
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(fileHeader(first, seed), 0); err == nil {
		err = f.Sync()
	}
	if err == nil {
		err = l.FS.SyncDir(l.dir)
	}
	if err != nil {
		return errors.Join(err, f.Close())
	}
	l.active = &segment{
		First: first, End: first, Bytes: fileHeaderSize,
		file: newFile(f, l.path(first), seed),
	}
	return nil
}

// Seal ends the active segment if it has records, so that it can be retired.
// It fails only if the remains of a failed write cannot be cut off.
func (l *Log) Seal() error {
	l.takeTurn()
	defer l.endTurn()
	if l.active == nil || l.active.First == l.active.End {
		return nil
	}
	if err := l.rollBack(); err != nil {
		return fmt.Errorf("seal segment: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sealActive()
	return nil
}

// sealActive needs the turn and mu.
func (l *Log) sealActive() {
	l.active.Sealed = true
	l.touch(l.active)
	l.active = nil
}
