// Package handout is what every broker does to the messages that it has leased
// to a pull client: it sifts them, and encodes those that pass.
package handout

import (
	"errors"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/filter"
	"github.com/sidepost/sidepost/rules/transform"
)

const (
	// ResponseBytes closes a response. Some clients take only 4 MiB from an emulator.
	ResponseBytes = 1 << 20
	// Overhead is about what a response adds to each message.
	Overhead = 120
	// transformSlice bounds the time spent transforming for one response.
	transformSlice = 100 * time.Millisecond
)

// A Verdict is what becomes of a leased message.
type Verdict int

const (
	// Back means that it returns as it is, and spends no attempt. If the first does, the transforms are busy.
	Back Verdict = iota
	// Send means that it goes to the client.
	Send
	// Drop means that it is acked unseen.
	Drop
	// Fail means that a transform failed on it, which spends an attempt.
	Fail
)

// A Sieve judges the messages of one response, in their order. Either rule may be nil.
type Sieve struct {
	Filter *filter.Filter
	Chain  *transform.Chain

	began      time.Time
	bytes      int
	busy       bool
	failedKeys map[string]bool
}

// Pass transforms m, whose key is empty if it is unordered. The error is that of a [Fail].
func (s *Sieve) Pass(m *message.Message, key string) (Verdict, error) {
	switch {
	case s.Chain != nil && s.full(), s.failedKeys[key]:
		return Back, nil
	case !s.Filter.Match(m.Attributes):
		return Drop, nil
	}
	switch keep, err := s.Chain.Apply(m); {
	case errors.Is(err, transform.ErrBusy):
		s.busy = true
		return Back, nil
	case err != nil:
		s.failedKeys[key] = key != ""
		return Fail, err
	case !keep:
		return Drop, nil
	}
	s.bytes += m.Size()
	return Send, nil
}

func (s *Sieve) full() bool {
	if s.began.IsZero() {
		s.began, s.failedKeys = time.Now(), map[string]bool{}
		return false
	}
	return s.busy || s.bytes >= ResponseBytes || time.Since(s.began) >= transformSlice
}

// AppendReceived appends a ReceivedMessage as field 1, which PullResponse and StreamingPullResponse
// share. The parts make up its encoded PubsubMessage. An attempt of 0 is left out.
func AppendReceived(b, ackID []byte, attempt int, parts ...[]byte) []byte {
	content := 0
	for _, part := range parts {
		content += len(part)
	}
	size := wire.FieldSize(len(ackID)) + wire.FieldSize(content)
	if attempt > 0 {
		size += 1 + protowire.SizeVarint(uint64(attempt))
	}
	b = wire.AppendHeader(wire.AppendField(wire.AppendHeader(b, 1, size), 1, ackID), 2, content)
	for _, part := range parts {
		b = append(b, part...)
	}
	if attempt > 0 {
		b = wire.AppendVarint(b, 3, uint64(attempt))
	}
	return b
}
