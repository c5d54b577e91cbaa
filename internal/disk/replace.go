package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Replace durably gives a real file new content, or leaves it as it was.
func Replace(path string, content []byte) error {
	draft := path + ".new"
	f, err := OS.Create(draft)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(content, 0)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return fmt.Errorf("write %s: %w", draft, errors.Join(err, os.Remove(draft)))
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return OS.SyncDir(filepath.Dir(path))
}
