package jetstream

import (
	"bytes"
	"context"
	"errors"

	js "github.com/nats-io/nats.go/jetstream"
)

// Record returns what Revise last kept for a resource, or nil.
func (b *Broker) Record(ctx context.Context, name string) ([]byte, error) {
	value, _, err := b.readRecord(ctx, name)
	return value, err
}

func (b *Broker) readRecord(ctx context.Context, name string) (value []byte, revision uint64, err error) {
	entry, err := b.catalog.Get(ctx, recordKey(name))
	if errors.Is(err, js.ErrKeyNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	return entry.Value(), entry.Revision(), nil
}

// Revise replaces the record that all replicas share for a resource. It calls
// revise again if another replica gets in first.
func (b *Broker) Revise(ctx context.Context, name string, revise func(old []byte) ([]byte, error)) error {
	return b.retryAtStart(ctx, func(ctx context.Context) error {
		old, revision, err := b.readRecord(ctx, name)
		if err != nil {
			return err
		}
		revised, err := revise(old)
		switch {
		case err != nil || bytes.Equal(old, revised):
			return err
		case revision == 0:
			_, err = b.catalog.Create(ctx, recordKey(name), revised)
		default:
			_, err = b.catalog.Update(ctx, recordKey(name), revised, revision)
		}
		if serverCode(err) == codeWriteInProgress {
			return errRaced
		}
		return racedIf(err, js.ErrKeyExists)
	})
}
