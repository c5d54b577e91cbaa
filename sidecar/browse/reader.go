// Package browse goes through a subscription's messages without consuming them,
// in bounded memory, and picks out those that an operator asks for.
package browse

import (
	"context"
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
		messages = append(messages, proxy.Delivery{Message: m.Clone(), Lease: proxy.Lease{Index: position, Messages: 1}})
		return len(messages) < readChunk.Messages
	})
	if err == nil && !more && len(messages) == 0 {
		err = io.EOF
	}
	return messages, err
}

func (b browsing) Remove(_ context.Context, leases []proxy.Lease) error {
	positions := make([]uint64, len(leases))
	for i, l := range leases {
		positions[i] = l.Index
	}
	return b.Browser.Remove(positions)
}
