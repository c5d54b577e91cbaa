// Package archive is the format of a backup: a tar file of a data folder, whose
// last entry, CHECKSUMS, has a line "CRC-32C size name" for each of the others.
// Without that entry an archive was cut short.
package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"regexp"
	"time"
)

const (
	checksumsName = "CHECKSUMS"
	bufferBytes   = 256 << 10
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// names keeps an entry inside its folder.
	names = regexp.MustCompile(`^(FORMAT|[a-z][a-z-]*\.[a-z]+|topics/\d+/\d+\.seg)$`)
)

// sums is the content of CHECKSUMS so far.
type sums struct {
	text   bytes.Buffer
	buffer [bufferBytes]byte
}

// copy passes on one entry's content, and notes its checksum.
func (s *sums) copy(name string, to io.Writer, from io.Reader) error {
	sum := crc32.New(castagnoli)
	size, err := io.CopyBuffer(io.MultiWriter(sum, to), struct{ io.Reader }{from}, s.buffer[:])
	fmt.Fprintf(&s.text, "%08x %d %s\n", sum.Sum32(), size, name)
	return err
}

// A Writer writes an archive, which is whole only after Close.
type Writer struct {
	tar  *tar.Writer
	sums sums
}

// NewWriter starts an archive.
func NewWriter(w io.Writer) *Writer { return &Writer{tar: tar.NewWriter(w)} }

// Add writes the first size bytes of content as a file.
func (w *Writer) Add(name string, size int64, content io.ReaderAt) error {
	if err := w.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now()}); err != nil {
		return err
	}
	if err := w.sums.copy(name, w.tar, io.NewSectionReader(content, 0, size)); err != nil {
		return err
	}
	return w.tar.Flush() // it notices content that was too short
}

// Close writes the checksums.
func (w *Writer) Close() error {
	text := bytes.Clone(w.sums.text.Bytes())
	return errors.Join(w.Add(checksumsName, int64(len(text)), bytes.NewReader(text)), w.tar.Close())
}

// Read passes each file of an archive to the writer that create returns, and closes
// that. What it has passed on can be trusted only once it has returned nil.
func Read(r io.Reader, create func(name string) (io.WriteCloser, error)) error {
	entries, found := tar.NewReader(r), new(sums)
	for {
		header, err := entries.Next()
		switch {
		case err != nil && found.text.Len() == 0:
			return fmt.Errorf("it does not begin as `sidepost backup` writes; if it is compressed, decompress it first: %w", err)
		case err != nil:
			return explain(err)
		case header.Name == checksumsName:
			listed, err := io.ReadAll(io.LimitReader(entries, int64(found.text.Len())+1))
			if err != nil {
				return explain(err)
			}
			return compare(found.text.Bytes(), listed)
		case header.Typeflag != tar.TypeReg || !names.MatchString(header.Name):
			return fmt.Errorf("it was not written by `sidepost backup`, since it holds %.100q", header.Name)
		}
		file, err := create(header.Name)
		if err != nil {
			return err
		}
		if err := errors.Join(explain(found.copy(header.Name, file, entries)), file.Close()); err != nil {
			return err
		}
	}
}

func explain(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it is cut short")
	case errors.Is(err, tar.ErrHeader):
		return errors.New("it is damaged in the header of an entry")
	}
	return err
}

func compare(found, listed []byte) error {
	for line := range bytes.Lines(found) {
		var matches bool
		if listed, matches = bytes.CutPrefix(listed, line); !matches {
			return fmt.Errorf("it is damaged: %s fails its checksum", bytes.Fields(line)[2])
		}
	}
	if len(listed) > 0 {
		return errors.New("it is damaged: a file is missing")
	}
	return nil
}

// Verify reads an archive up to its checksums.
func Verify(r io.Reader) error {
	return Read(r, func(string) (io.WriteCloser, error) { return discard{io.Discard}, nil })
}

type discard struct{ io.Writer }

func (discard) Close() error { return nil }
