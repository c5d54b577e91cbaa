package broker

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"go.etcd.io/bbolt"

	"github.com/sidepost/sidepost/broker/archive"
	"github.com/sidepost/sidepost/broker/seglog"
)

// A pin keeps a segment's file until a backup has copied it.
type pin struct {
	topic   *topic
	segment seglog.Segment
}

// Backup writes an archive of the folder as a crash at this moment would leave it,
// while the broker goes on. Others are further files of the folder, if they exist.
func (b *Broker) Backup(w io.Writer, others ...string) error {
	state, pins, err := b.freeze()
	if err != nil {
		return err
	}
	defer func() { b.unpin(pins...) }()
	out := archive.NewWriter(w)
	add := func(name string, content []byte) error {
		return out.Add(name, int64(len(content)), bytes.NewReader(content))
	}
	if err := errors.Join(add(formatFile, markerText()), add(stateFile, state)); err != nil {
		return err
	}
	for _, name := range others {
		content, err := os.ReadFile(filepath.Join(b.dir, name))
		if err == nil {
			err = add(name, content)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for ; len(pins) > 0; pins = pins[1:] {
		if err := b.copySegment(out, pins[0]); err != nil {
			return err
		}
		b.unpin(pins[0])
	}
	return out.Close()
}

// freeze returns state.db and the segments that go with it. The state is copied at
// once, since bbolt cannot grow its file while a reader is open.
func (b *Broker) freeze() (state []byte, pins []pin, err error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.closing {
		return nil, nil, ErrClosed
	}
	if err := b.checkpoint(nil); err != nil {
		return nil, nil, err
	}
	var copied bytes.Buffer
	err = b.db.View(func(tx *bbolt.Tx) error {
		copied.Grow(int(tx.Size()))
		_, err := tx.WriteTo(&copied)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	// The logs are read after the state, so they hold all that it refers to.
	for _, t := range b.logs {
		for _, segment := range t.log.Manifest().Segments {
			t.pins[segment.First]++
			pins = append(pins, pin{t, segment})
		}
	}
	return copied.Bytes(), pins, nil
}

func (b *Broker) copySegment(out *archive.Writer, p pin) error {
	name := path.Join(topicsFolder, strconv.FormatUint(p.topic.id, 10), p.segment.FileName())
	file, err := b.opts.FS.Open(filepath.Join(b.dir, name))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := out.Add(name, p.segment.Bytes, file); err != nil {
		return fmt.Errorf("copy %s: %w", name, err)
	}
	return nil
}

func (b *Broker) unpin(pins ...pin) {
	b.writing.Lock()
	defer b.writing.Unlock()
	for _, p := range pins {
		p.topic.pins[p.segment.First]--
		if p.topic.pins[p.segment.First] == 0 {
			delete(p.topic.pins, p.segment.First)
		}
	}
	b.dirty.Send()
}
