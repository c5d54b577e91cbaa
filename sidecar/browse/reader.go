// Package browse goes through a subscription's messages without consuming them,
// in bounded memory, and picks out those that an operator asks for.
package browse

import (
	"context"
	"errors"
	"io"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// A Reader goes once through a subscription. What it
// is not told to remove stays there. Read and Remove may run concurrently.
type Reader interface {
	// Read returns the next messages, or io.EOF if none is left for now.
	Read(context.Context) ([]proxy.Delivery, error)
	Remove(context.Context, []proxy.Lease) error
	// Close also reports messages that the Reader knows it could not reach.
	Close() error
}

// readChunk is about what one Read returns.
var readChunk = proxy.Limits{Messages: 1000, Bytes: 4 << 20}

// A Browser is a [broker.Browser].
type Browser interface {
	Next(visit func(m *message.Message, position uint64) bool) (more bool, err error)
	Remove(positions []uint64) error
	Close() error
}

// Browsing reads without leases, so it reaches every message, in the order of
// publishing, and keeps nothing of those that stay. A lease's Index is the position.
func Browsing(b Browser) Reader { return browsing{b} }

type browsing struct{ Browser }

func (b browsing) Read(context.Context) (messages []proxy.Delivery, err error) {
	more, err := b.Next(func(m *message.Message, position uint64) bool {
		messages = append(messages, at(m, position))
		return len(messages) < readChunk.Messages
	})
	return orEOF(messages, more, err)
}

func (b browsing) Remove(_ context.Context, leases []proxy.Lease) error {
	positions := make([]uint64, len(leases))
	for i, l := range leases {
		positions[i] = l.Index
	}
	return b.Browser.Remove(positions)
}

// A Looker shows messages by position, and cannot remove them.
type Looker interface {
	Next(ctx context.Context, visit func(m *message.Message, position uint64)) (more bool, err error)
	Close() error
}

// Looking is like [Browsing], but Remove fails.
func Looking(l Looker) Reader { return looking{l} }

type looking struct{ Looker }

func (l looking) Read(ctx context.Context) (messages []proxy.Delivery, err error) {
	more, err := l.Next(ctx, func(m *message.Message, position uint64) { messages = append(messages, at(m, position)) })
	return orEOF(messages, more, err)
}

func (looking) Remove(context.Context, []proxy.Lease) error { return errors.ErrUnsupported }

func at(m *message.Message, position uint64) proxy.Delivery {
	return proxy.Delivery{Message: m.Clone(), Lease: proxy.Lease{Index: position, Messages: 1}}
}

func orEOF(messages []proxy.Delivery, more bool, err error) ([]proxy.Delivery, error) {
	if err == nil && !more && len(messages) == 0 {
		err = io.EOF
	}
	return messages, err
}

// HasPositions reports whether a later Reader can go on after the Index of one of r's leases.
func HasPositions(r Reader) bool {
	_, leases := r.(*leasing)
	return !leases
}
