// Package disk is a durable filesystem, small enough for a test
// to replace with one that fills up or loses power.
package disk

import (
	"io"
	"os"
)

// An FS holds folders of files. A file's contents survive a power cut only
// after [File.Sync], and a name that was made or removed only after SyncDir of
// its folder. All methods may be called concurrently.
type FS interface {
	// Create makes an empty file, replacing any of that name.
	Create(path string) (File, error)
	// Open opens an existing file for reading and writing.
	Open(path string) (File, error)
	// List returns the files in dir, sorted by name.
	List(dir string) ([]Entry, error)
	// MakeDir makes a folder, unless it exists.
	MakeDir(dir string) error
	// Remove deletes a file, or a folder with all in it. It need not exist.
	Remove(path string) error
	// SyncDir makes the names in dir durable.
	SyncDir(dir string) error
	// Space measures the volume that holds dir.
	Space(dir string) (Space, error)
}

// Space is the size of a volume, and how much of it this user may still fill.
type Space struct{ Total, Free int64 }

// A File may be read while it is being written.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	// Allocate makes an empty file take size bytes of the disk.
	Allocate(size int64) error
	// Sync makes the contents and size durable.
	Sync() error
}

// An Entry describes a file in a folder.
type Entry struct {
	Name string
	Size int64
}

// OS is the real filesystem. What it creates, only its owner can read.
var OS FS = osFS{}

type osFS struct{}

func (osFS) Create(path string) (File, error) { return open(path, os.O_CREATE|os.O_TRUNC) }
func (osFS) Open(path string) (File, error)   { return open(path, 0) }
func (osFS) MakeDir(dir string) error         { return os.MkdirAll(dir, 0o700) }
func (osFS) Remove(path string) error         { return os.RemoveAll(path) }
func (osFS) SyncDir(dir string) error         { return syncDir(dir) }

func (osFS) List(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, entry := range found {
		if entry.IsDir() {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{entry.Name(), info.Size()})
	}
	return entries, nil
}

type osFile struct{ *os.File }

func open(path string, flags int) (File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}
