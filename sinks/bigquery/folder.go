package bigquery

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sinks/row"
)

// A folder is a table kept as files. Any number of subscriptions and
// processes may share it; see [turn].
type folder struct {
	dir, schemaPath, rowsPath, lockPath, claimsPath string

	busy   chan struct{} // holds a token during a turn, so that this sink's batches need not poll
	synced bool          // the files' names have been made durable
}

func newFolder(dir, table string) *folder {
	return &folder{
		dir:        dir,
		schemaPath: filepath.Join(dir, table+".schema.json"),
		rowsPath:   filepath.Join(dir, table+".jsonl"),
		lockPath:   filepath.Join(dir, "."+table+".lock"),
		claimsPath: filepath.Join(dir, "."+table+".claims"),
		busy:       make(chan struct{}, 1),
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

// An extent is the name of a batch in a local table.
type extent struct {
	Claim  string `json:"claim"`
	Offset int64  `json:"offset"`
	// Sums has the CRC-32C of each line, since a crash may leave only the first few.
	Sums []byte `json:"sums"`
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func appendSum(sums, line []byte) []byte {
	return binary.BigEndian.AppendUint32(sums, crc32.Checksum(line, castagnoli))
}

// A folderWrite has the turn until it is released.
type folderWrite struct {
	*turn
	lines  []byte
	extent extent
}

func (d *folder) prepare(ctx context.Context, f format, rows [][]byte, named bool) (_ write, err error) {
	w := &folderWrite{}
	for i, r := range rows {
		start := len(w.lines)
		if w.lines, err = f.table.AppendJSON(w.lines, r); err != nil {
			return nil, &proxy.Refused{Reason: err.Error(), Guilty: map[int]string{i: err.Error()}}
		}
		w.lines = append(w.lines, '\n')
		w.extent.Sums = appendSum(w.extent.Sums, w.lines[start:])
	}
	if w.turn, err = d.takeTurn(ctx); err != nil {
		return nil, err
	}
	w.extent.Offset = w.end
	if named {
		w.extent.Claim, err = w.claim()
	}
	if err != nil {
		w.release()
		return nil, fileOutage("lock the table", err)
	}
	return w, nil
}

func (w *folderWrite) name() []byte {
	name, _ := json.Marshal(w.extent) // it holds only ASCII
	return name
}

// commit adds all of the lines durably, or tries to leave none.
func (w *folderWrite) commit() (changed bool, err error) {
	if _, err = w.rows.WriteAt(w.lines, w.end); err == nil {
		err = w.rows.Sync()
	}
	if err != nil {
		return false, fileOutage("write rows", errors.Join(err, w.rows.Truncate(w.end)))
	}
	w.fulfil()
	return false, nil
}

// settle counts the batch's lines that are where it was to put them.
func (d *folder) settle(ctx context.Context, name []byte) (landed int, err error) {
	var e extent
	if err := json.Unmarshal(name, &e); err != nil || e.Claim == "" {
		return 0, fmt.Errorf("%w: it was not written to a local table", proxy.ErrUnsettled)
	}
	t, err := d.takeTurn(ctx)
	if err != nil {
		return 0, err
	}
	defer t.release()
	lines := bufio.NewReader(io.NewSectionReader(t.rows, e.Offset, max(t.endOf(e.Claim)-e.Offset, 0)))
	for sum := range slices.Chunk(e.Sums, crc32.Size) {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, fileOutage("read rows", err)
		}
		if err != nil || !bytes.Equal(appendSum(nil, line), sum) {
			break
		}
		landed++
	}
	if err := t.rows.Sync(); err != nil {
		return 0, fileOutage("write rows", err)
	}
	return landed, nil
}

func fileOutage(action string, err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return outage(proxy.StatePermissionDenied, "%s: %w", action, err)
	}
	return fmt.Errorf("%s: %w", action, err)
}
