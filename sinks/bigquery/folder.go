package bigquery

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/sidepost/sidepost/internal/disk"
	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/row"
)

// lockPoll is how often a writer asks for a table's lock while another has it.
const lockPoll = 2 * time.Millisecond

// A folder is a table kept as files. Its lock file lets any number of
// subscriptions and processes take turns at the rows.
type folder struct {
	dir, schemaPath, rowsPath, lockPath string
}

func newFolder(dir, table string) *folder {
	return &folder{
		dir:        dir,
		schemaPath: filepath.Join(dir, table+".schema.json"),
		rowsPath:   filepath.Join(dir, table+".jsonl"),
		lockPath:   filepath.Join(dir, "."+table+".lock"),
	}
}

func (d *folder) close() {}

func (d *folder) schema(context.Context) (row.Schema, error) {
	text, err := textfile.Read(d.schemaPath)
	if errors.Is(err, fs.ErrNotExist) {
		return row.Schema{}, outage(proxy.StateNotFound, "the table does not exist; save its columns in %s, as `bq show --schema` prints them", d.schemaPath)
	} else if err != nil {
		return row.Schema{}, fileOutage("read the table's columns", err)
	}
	columns, err := row.ParseSchemaJSON(text)
	if err != nil {
		return row.Schema{}, outage(proxy.StateSchemaMismatch, "read %s: %w", d.schemaPath, err)
	}
	return columns, nil
}

func (d *folder) write(ctx context.Context, f format, rows [][]byte) (changed bool, err error) {
	var lines []byte
	for i, r := range rows {
		if lines, err = f.table.AppendJSON(lines, r); err != nil {
			return false, &proxy.Refused{Reason: err.Error(), Guilty: map[int]string{i: err.Error()}}
		}
		lines = append(lines, '\n')
	}
	lock := flock.New(d.lockPath)
	if _, err := lock.TryLockContext(ctx, lockPoll); err != nil {
		return false, fileOutage("lock the table", err)
	}
	defer lock.Close()
	if err := d.appendLines(lines); err != nil {
		return false, fileOutage("write rows", err)
	}
	return false, nil
}

// appendLines adds all of lines durably, or none. It opens the file each time,
// so that a user may move or delete it.
func (d *folder) appendLines(lines []byte) error {
	file, err := os.OpenFile(d.rowsPath, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	end, err := mend(file)
	if err != nil {
		return err
	}
	if end == 0 {
		if err := disk.OS.SyncDir(d.dir); err != nil {
			return err
		}
	}
	if _, err = file.WriteAt(lines, end); err == nil {
		err = file.Sync()
	}
	if err != nil {
		return errors.Join(err, file.Truncate(end))
	}
	return nil
}

// mend makes the file end with a whole line, and returns its size. A line that
// a crash cut short was never acked, and goes. One that lacks only its newline,
// as an editor may leave it, stays.
func mend(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	size := info.Size()
	var last []byte
	for span, found := int64(1), false; !found && int64(len(last)) < size; span *= 16 {
		last = make([]byte, min(span, size))
		if _, err := file.ReadAt(last, size-int64(len(last))); err != nil {
			return 0, err
		}
		newline := bytes.LastIndexByte(last, '\n')
		last, found = last[newline+1:], newline >= 0
	}
	switch {
	case len(last) == 0:
		return size, nil
	case json.Valid(bytes.TrimPrefix(last, []byte("\ufeff"))):
		_, err := file.WriteAt([]byte("\n"), size)
		return size + 1, err
	default:
		size -= int64(len(last))
		return size, file.Truncate(size)
	}
}

func fileOutage(action string, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return outage(proxy.StatePermissionDenied, "%s: %w", action, err)
	}
	return fmt.Errorf("%s: %w", action, err)
}
