package broker

import (
	"path/filepath"

	"github.com/sidepost/sidepost/internal/disk"
)

func (b *Broker) reserved() disk.Reserve {
	return disk.Reserve{FS: b.opts.FS, Path: filepath.Join(b.dir, reserveFile)}
}

// keepReserve takes the reserve if it is not held, and refuses publishes for as
// long as there is no room for it. Two segments hold the dead letters of one,
// which can then be deleted to make room for more.
func (b *Broker) keepReserve() error {
	err := b.reserved().Keep(2*b.opts.SegmentBytes, b.Bytes())
	b.diskFull.Store(disk.IsFull(err))
	if disk.IsFull(err) {
		b.dirty.Send() // nothing else tells when space returns
		return nil
	}
	return err
}

// spendReserve gives up the reserve if err says that the disk is full, and
// reports whether the write that failed is worth another try.
func (b *Broker) spendReserve(err error) bool {
	if !disk.IsFull(err) {
		return false
	}
	b.diskFull.Store(true)
	defer b.dirty.Send()
	return b.reserved().Release() == nil
}
