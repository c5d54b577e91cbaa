// Package disktest is a filesystem in memory that fails, fills up and loses
// power when a test says so.
package disktest

import (
	"bytes"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/sidepost/sidepost/internal/disk"
)

// An FS is a [disk.FS] whose folders hold only files. Use its fields only
// while nothing else uses it.
type FS struct {
	// Before, if set, runs ahead of each operation and may fail it. The
	// operations are create, open, list, mkdir, remove, syncdir, read, write,
	// allocate, truncate and sync.
	Before func(op string) error
	// Files holds the files by path.
	Files map[string]*File
	// Opened counts the handles that are not closed.
	Opened int

	mu       sync.Mutex
	durable  map[string]*File
	folders  map[string]bool // those from MakeDir, and whether each is durable
	capacity int64
}

// A File is what readers see, and the part of it that is safe from a power cut.
type File struct {
	Data, Synced []byte

	fs        *FS
	allocated int64
}

// New returns an empty FS of unlimited size.
func New() *FS {
	return &FS{Files: map[string]*File{}, durable: map[string]*File{}, folders: map[string]bool{}}
}

// AfterPowerCut returns a new FS with what was synced, and a random choice of the rest.
func (m *FS) AfterPowerCut(random *rand.Rand) *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	left, lucky := New(), func() bool { return random.IntN(2) == 0 }
	for _, dir := range slices.Sorted(maps.Keys(m.folders)) {
		if m.folders[dir] || lucky() {
			left.folders[dir] = true
		}
	}
	ever := maps.Clone(m.durable)
	maps.Copy(ever, m.Files)
	for _, path := range slices.Sorted(maps.Keys(ever)) {
		f, dir := m.durable[path], filepath.Dir(path)
		if lucky() {
			f = m.Files[path]
		}
		if _, made := m.folders[dir]; f != nil && made == left.folders[dir] {
			data := f.torn(random)
			left.Files[path] = &File{Data: data, Synced: bytes.Clone(data), fs: left}
		}
	}
	left.durable = maps.Clone(left.Files)
	return left
}

// torn is the synced bytes, then none of the rest, all of it, or a part with holes.
func (f *File) torn(random *rand.Rand) []byte {
	tail := bytes.Clone(f.Data[min(len(f.Synced), len(f.Data)):])
	switch random.IntN(4) {
	case 0:
		tail = nil
	case 1:
	default:
		for sector := range slices.Chunk(tail, 64) {
			if random.IntN(3) == 0 {
				clear(sector)
			}
		}
		tail = tail[:random.IntN(len(tail)+1)]
	}
	return slices.Concat(f.Synced, tail)
}

// SetCapacity makes files grow no further than this many bytes in all. Zero lifts the limit.
func (m *FS) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

func (f *File) size() int64 { return max(int64(len(f.Data)), f.allocated) }

// roomFor needs the lock, and fails if f cannot grow to size.
func (f *File) roomFor(size int64) error {
	needed := size - f.size()
	if f.fs.capacity == 0 || needed <= 0 {
		return nil
	}
	if needed > f.fs.free() {
		return syscall.ENOSPC
	}
	return nil
}

// free needs the lock.
func (m *FS) free() int64 {
	free := m.capacity
	for _, f := range m.Files {
		free -= f.size()
	}
	return max(free, 0)
}

// Space implements [disk.FS]. Without a capacity, the size is unknown.
func (m *FS) Space(string) (disk.Space, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return disk.Space{Total: m.capacity, Free: m.free()}, nil
}

func (m *FS) do(op string, apply func() error) error {
	if m.Before != nil {
		if err := m.Before(op); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return apply()
}

// Create implements [disk.FS].
func (m *FS) Create(path string) (disk.File, error) {
	f := &File{fs: m}
	return f, m.do("create", func() error {
		m.Files[path] = f
		m.Opened++
		return nil
	})
}

// Open implements [disk.FS].
func (m *FS) Open(path string) (f disk.File, err error) {
	err = m.do("open", func() error {
		found, ok := m.Files[path]
		if !ok {
			return fs.ErrNotExist
		}
		f = found
		m.Opened++
		return nil
	})
	return f, err
}

// List implements [disk.FS].
func (m *FS) List(dir string) (entries []disk.Entry, err error) {
	err = m.do("list", func() error {
		for _, path := range slices.Sorted(maps.Keys(m.Files)) {
			if filepath.Dir(path) == dir {
				entries = append(entries, disk.Entry{Name: filepath.Base(path), Size: m.Files[path].size()})
			}
		}
		return nil
	})
	return entries, err
}

// MakeDir implements [disk.FS].
func (m *FS) MakeDir(dir string) error {
	return m.do("mkdir", func() error {
		if !m.folders[dir] {
			m.folders[dir] = false
		}
		return nil
	})
}

// Remove implements [disk.FS].
func (m *FS) Remove(path string) error {
	return m.do("remove", func() error {
		maps.DeleteFunc(m.Files, func(p string, _ *File) bool { return p == path || filepath.Dir(p) == path })
		return nil
	})
}

// SyncDir implements [disk.FS].
func (m *FS) SyncDir(dir string) error {
	return m.do("syncdir", func() error {
		maps.DeleteFunc(m.durable, func(path string, _ *File) bool { return filepath.Dir(path) == dir })
		for path, f := range m.Files {
			if filepath.Dir(path) == dir {
				m.durable[path] = f
			}
		}
		for folder := range m.folders {
			if filepath.Dir(folder) == dir {
				m.folders[folder] = true
			}
		}
		return nil
	})
}

// ReadAt implements [disk.File].
func (f *File) ReadAt(b []byte, offset int64) (n int, err error) {
	err = f.fs.do("read", func() (err error) { n, err = bytes.NewReader(f.Data).ReadAt(b, offset); return err })
	return n, err
}

// WriteAt stores the bytes even when Before fails it, as a real write may in part.
func (f *File) WriteAt(b []byte, offset int64) (int, error) {
	f.fs.mu.Lock()
	if err := f.roomFor(offset + int64(len(b))); err != nil {
		f.fs.mu.Unlock()
		return 0, err
	}
	f.Data = append(f.Data, make([]byte, max(int(offset)+len(b)-len(f.Data), 0))...)
	copy(f.Data[offset:], b)
	f.fs.mu.Unlock()
	return len(b), f.fs.do("write", func() error { return nil })
}

// Allocate takes capacity, but no memory.
func (f *File) Allocate(size int64) error {
	return f.fs.do("allocate", func() (err error) {
		if err = f.roomFor(size); err == nil {
			f.allocated = size
		}
		return err
	})
}

// Truncate implements [disk.File].
func (f *File) Truncate(size int64) error {
	return f.fs.do("truncate", func() error {
		f.Data, f.allocated = f.Data[:min(size, int64(len(f.Data)))], min(size, f.allocated)
		return nil
	})
}

// Sync implements [disk.File].
func (f *File) Sync() error {
	return f.fs.do("sync", func() error { f.Synced = bytes.Clone(f.Data); return nil })
}

// Close implements [disk.File].
func (f *File) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.fs.Opened--
	return nil
}
