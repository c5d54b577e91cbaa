package seglog

import (
	"bytes"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sidepost/sidepost/broker/disk"
)

// memFS is one folder in memory that knows what a power cut would leave.
type memFS struct {
	// before, if set, runs ahead of each operation and may fail it.
	before func(op string) error

	mu             sync.Mutex
	names, durable map[string]*memFile
	open           int
}

type memFile struct {
	fs           *memFS
	data, synced []byte
}

func newMemFS() *memFS { return &memFS{names: map[string]*memFile{}} }

// afterPowerCut keeps what was synced, and a random choice of the rest.
func (m *memFS) afterPowerCut(random *rand.Rand) *memFS {
	left, names := newMemFS(), m.durable
	if random.IntN(2) == 0 {
		names = m.names
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		f := names[name]
		data := bytes.Clone(f.synced)
		if len(f.data) > len(data) {
			tail := bytes.Clone(f.data[len(data):])
			for sector := range slices.Chunk(tail, 64) {
				if random.IntN(3) == 0 {
					clear(sector)
				}
			}
			data = append(data, tail[:random.IntN(len(tail)+1)]...)
		}
		left.names[name] = &memFile{left, data, bytes.Clone(data)}
	}
	left.durable = maps.Clone(left.names)
	return left
}

func (m *memFS) file(first uint64) *memFile { return m.names[fileName(first)] }

func (m *memFS) do(op string, apply func() error) error {
	if m.before != nil {
		if err := m.before(op); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return apply()
}

func (m *memFS) Create(path string) (disk.File, error) {
	f := &memFile{fs: m}
	return f, m.do("create", func() error {
		m.names[filepath.Base(path)] = f
		m.open++
		return nil
	})
}

func (m *memFS) Open(path string) (f disk.File, err error) {
	err = m.do("open", func() error {
		found, ok := m.names[filepath.Base(path)]
		if !ok {
			return fs.ErrNotExist
		}
		f = found
		m.open++
		return nil
	})
	return f, err
}

func (m *memFS) List(string) (entries []disk.Entry, err error) {
	err = m.do("list", func() error {
		for _, name := range slices.Sorted(maps.Keys(m.names)) {
			entries = append(entries, disk.Entry{Name: name, Size: int64(len(m.names[name].data))})
		}
		return nil
	})
	return entries, err
}

func (m *memFS) MakeDir(string) error { return m.do("mkdir", func() error { return nil }) }

func (m *memFS) Remove(path string) error {
	return m.do("remove", func() error { delete(m.names, filepath.Base(path)); return nil })
}

func (m *memFS) SyncDir(string) error {
	return m.do("syncdir", func() error { m.durable = maps.Clone(m.names); return nil })
}

func (f *memFile) ReadAt(b []byte, offset int64) (n int, err error) {
	err = f.fs.do("read", func() (err error) { n, err = bytes.NewReader(f.data).ReadAt(b, offset); return err })
	return n, err
}

// WriteAt stores the bytes even when it fails, as a real write may in part.
func (f *memFile) WriteAt(b []byte, offset int64) (int, error) {
	f.fs.mu.Lock()
	f.data = append(f.data, make([]byte, max(int(offset)+len(b)-len(f.data), 0))...)
	copy(f.data[offset:], b)
	f.fs.mu.Unlock()
	return len(b), f.fs.do("write", func() error { return nil })
}

func (f *memFile) Truncate(size int64) error {
	return f.fs.do("truncate", func() error { f.data = f.data[:size]; return nil })
}

func (f *memFile) Sync() error {
	return f.fs.do("sync", func() error { f.synced = bytes.Clone(f.data); return nil })
}

func (f *memFile) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.fs.open--
	return nil
}
