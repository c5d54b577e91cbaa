package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"syscall"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// stateDamage says that state.db is no longer as it was written.
type stateDamage struct{ path, reason string }

func (d *stateDamage) Error() string {
	return fmt.Sprintf("%s is damaged: %s; restore it from a backup, or run `sidepost repair` to keep what is intact", d.path, d.reason)
}

func (f folder) damagedf(format string, args ...any) error {
	return &stateDamage{f.statePath(), fmt.Sprintf(format, args...)}
}

// guard runs a use of bbolt, which trusts its pages: a damaged one makes it
// panic, or read outside the mapped file.
func guard(path string, use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = &stateDamage{path, fmt.Sprintf("a page is not valid (%v)", cause)}
		}
	}()
	return use()
}

// openState returns a [*stateDamage] if the fault is in the file's content.
func openState(path string, options *bbolt.Options) (db *bbolt.DB, err error) {
	err = guard(path, func() error {
		db, err = bbolt.Open(path, 0o600, options)
		_, isIO := errors.AsType[*fs.PathError](err)
		_, isSystem := errors.AsType[syscall.Errno](err)
		if err == nil || isIO || isSystem || errors.Is(err, bolterrors.ErrTimeout) {
			return err
		}
		return &stateDamage{path, err.Error()}
	})
	return db, err
}

// checkPageLengths finds a page that claims to run past the end of the file.
// bbolt would take memory for each page of that length.
func checkPageLengths(db *bbolt.DB) error {
	return guard(db.Path(), func() error {
		return db.View(func(tx *bbolt.Tx) error {
			pageSize := int64(db.Info().PageSize)
			for id, end := int64(0), tx.Size()/pageSize; id < end; id++ {
				page, err := tx.Page(int(id))
				if err != nil {
					return err
				}
				if page.Type == "free" {
					continue
				}
				id += int64(page.OverflowCount)
				if id >= end {
					return &stateDamage{db.Path(), fmt.Sprintf("the page at byte %d runs past the end", int64(page.ID)*pageSize)}
				}
			}
			return nil
		})
	})
}

// checkBucketNames finds a damaged name, which would hide a whole bucket.
func checkBucketNames(db *bbolt.DB) error {
	return guard(db.Path(), func() error {
		return db.View(func(tx *bbolt.Tx) error {
			return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
				known := string(name) == reserveBucket
				for _, b := range buckets {
					known = known || b.name == string(name)
				}
				if !known || bucket == nil {
					return &stateDamage{db.Path(), fmt.Sprintf("bucket %.20q is not valid, and what it held is lost", name)}
				}
				return nil
			})
		})
	})
}
