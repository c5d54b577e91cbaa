package broker

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/sidepost/sidepost/broker/seglog"
	"github.com/sidepost/sidepost/internal/disk"
)

// Repair locks and verifies the data folder dir, and saves what is readable
// of anything damaged. It reports each fault in a line before it acts on it,
// and with none it changes nothing. Resources that it must invent go in project.
//
// The logs are mended first and the state last, in one step, so it can be
// interrupted and repeated.
func Repair(dir, project string, report func(line string)) error {
	r := &repair{folder: folder{dir}, project: project, report: report, values: map[string]map[uint64][]byte{}}
	if _, err := os.Stat(r.topicsDir()); err != nil {
		return fmt.Errorf("%s is not a data folder: %w; set SIDEPOST_DATA_DIR to the one to repair", dir, err)
	}
	err := checkRestored(dir)
	if err != nil {
		return err
	}
	if r.db, _, err = openFolder(dir); err == nil {
		defer r.db.Close()
		err = r.read(r.db)
	}
	fault, unsound := errors.AsType[*stateDamage](err)
	if unsound {
		r.sayf("%s is damaged: %s; it is rebuilt from what can be read", fault.path, fault.reason)
		err = r.readCopy()
	}
	if err != nil {
		return err
	}
	if err := r.mend(); err != nil {
		return err
	}
	if unsound {
		return r.rebuild()
	}
	if len(r.writes) == 0 {
		return nil
	}
	if _, err := r.setStateAside(); err != nil {
		return err
	}
	if r.entryLost {
		return r.rebuild()
	}
	return store(r.db, r.writes)
}

type repair struct {
	folder
	db      *bbolt.DB // nil if it would not open
	lastID  lastID
	project string
	report  func(line string)

	ids    numbering                    // of the topic that is being mended
	values map[string]map[uint64][]byte // the sound ones, by bucket and ID
	writes []write                      // what state.db lacks of them
	// entryLost says that state.db is damaged, and so not safe to write to.
	entryLost bool
	// backlogLost says that a subscription is gone, of no one knows which topic.
	backlogLost bool
}

func (r *repair) sayf(format string, args ...any) { r.report(fmt.Sprintf(format, args...)) }

func (r *repair) set(w write) {
	r.writes = append(r.writes, w)
	r.values[w.bucket][w.id] = w.value
	if w.value == nil {
		delete(r.values[w.bucket], w.id)
	}
}

// read collects the sound values of db. It goes on past a bucket that cannot be read.
func (r *repair) read(db *bbolt.DB) (fault error) {
	fault = checkBucketNames(db)
	for _, bucket := range buckets {
		values := map[uint64][]byte{}
		r.values[bucket.name] = values
		err := eachEntry(db, bucket.name, func(key, sealed []byte) error {
			id, value, ok := unseal(key, sealed)
			if ok {
				values[id] = append([]byte{}, value...)
				return nil
			}
			r.backlogLost = r.backlogLost || bucket.name == subscriptionsBucket
			if len(key) != idBytes {
				return &stateDamage{r.statePath(), badEntry(bucket.name, key)}
			}
			r.sayf("%s is damaged: %s; %s", r.statePath(), badEntry(bucket.name, key), bucket.loss)
			r.writes, r.entryLost = append(r.writes, write{bucket.name, id, nil}), true
			return nil
		})
		if err != nil {
			r.sayf("%s: not all %s can be read", r.statePath(), bucket.name)
			r.backlogLost = r.backlogLost || bucket.name == subscriptionsBucket
			fault = err
		}
	}
	if fault != nil || r.entryLost || db.IsReadOnly() {
		return fault
	}
	if err := checkPageLengths(db); err != nil {
		return err
	}
	return guard(db.Path(), func() error {
		return db.View(func(tx *bbolt.Tx) error {
			for err := range tx.Check() {
				fault = &stateDamage{db.Path(), err.Error()}
			}
			return fault
		})
	})
}

// readCopy sets state.db aside and, if it would not open, reads the copy. To
// read only, bbolt needs less of a file to be sound.
func (r *repair) readCopy() error {
	copied, err := r.setStateAside()
	if err != nil || r.db != nil {
		return err
	}
	for _, bucket := range buckets {
		r.values[bucket.name] = map[uint64][]byte{}
	}
	db, err := openState(copied, &bbolt.Options{ReadOnly: true, Timeout: lockWait})
	if err != nil {
		r.sayf("%s cannot be read at all: every subscription, snapshot, schema and IAM policy is lost", r.statePath())
		return nil
	}
	_ = r.read(db) // it has reported what it could not read
	return db.Close()
}

// rebuild replaces state.db with a new file of the sound values.
func (r *repair) rebuild() error {
	path := r.statePath()
	draft := path + ".new"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	db, err := bbolt.Open(draft, 0o600, &bbolt.Options{Timeout: lockWait})
	if err != nil {
		return err
	}
	var writes []write
	for bucket, values := range r.values {
		for id, value := range values {
			writes = append(writes, write{bucket, id, value})
		}
	}
	if err := errors.Join(reservePages(db), store(db, writes), db.Close()); err != nil {
		return err
	}
	if r.db != nil { // Windows replaces no open file
		if err := r.db.Close(); err != nil {
			return err
		}
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return disk.OS.SyncDir(r.dir)
}

func (r *repair) setStateAside() (copied string, err error) {
	content, err := os.ReadFile(r.statePath())
	if err != nil {
		return "", err
	}
	return r.asidePath(r.statePath(), content), r.SetAside(r.statePath(), content)
}

// asidePath depends on the content, so that no copy replaces a different one.
func (r *repair) asidePath(path string, content []byte) string {
	return filepath.Join(r.dir, damagedFolder, fmt.Sprintf("%s.%08x", filepath.Base(path), crc32.ChecksumIEEE(content)))
}

// SetAside keeps a copy of a file that is about to change.
func (r *repair) SetAside(path string, content []byte) error {
	copied := r.asidePath(path, content)
	if err := errors.Join(disk.OS.MakeDir(filepath.Dir(copied)), disk.OS.SyncDir(r.dir), disk.Replace(copied, content)); err != nil {
		return fmt.Errorf("keep a copy of %s: %w", path, err)
	}
	r.sayf("%s: the original is kept as %s", path, copied)
	return nil
}

// Report words a fault in a log.
func (r *repair) Report(loss seglog.Loss) {
	var lost []string
	if first, end := loss.Lost.First, loss.Lost.End; first < end {
		lost = append(lost, "lost "+r.messageIDs(first, end-1))
	}
	if loss.AndMore {
		lost = append(lost, fmt.Sprintf("any messages that it held from ID %d on are lost", r.ids.id(loss.Lost.End)))
	}
	if len(lost) == 0 {
		lost = append(lost, "this cost no message")
	}
	r.sayf("%s at byte %d: %s; %s", loss.File, loss.Offset, loss.Reason, strings.Join(lost, "; "))
}

// messageIDs names the messages from one sequence number to another.
func (r *repair) messageIDs(first, last uint64) string {
	first, last = r.ids.id(first), r.ids.id(last)
	if first == last {
		return "message " + strconv.FormatUint(first, 10)
	}
	return fmt.Sprintf("messages %d to %d", first, last)
}
