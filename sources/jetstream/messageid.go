package jetstream

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"
)

// idsPerStream keeps a message's stream sequence readable in its ID.
const idsPerStream = 1_000_000_000_000

// A numbering turns a stream's sequences into IDs that no other stream has.
type numbering struct {
	Stream uint64 `json:"stream"`
	// From is the first such message. Earlier ones were delivered under their bare sequence, and keep it.
	From uint64 `json:"from"`
}

func (n numbering) id(seq uint64) uint64 {
	if seq < n.From {
		return seq
	}
	return n.Stream*idsPerStream + seq
}

// declareNumbering agrees with the other replicas on a stream's numbering. It must
// precede the stream's consumers. A stream that is made again gets another.
func (b *Broker) declareNumbering(ctx context.Context, name string) (n numbering, err error) {
	if n, known := b.numberings[name]; known {
		return n, nil
	}
	var info *js.StreamInfo
	var inUse bool
	err = b.retryAtStart(ctx, func(ctx context.Context) error {
		stream, err := b.js.Stream(ctx, name)
		if err != nil {
			return racedIf(err, js.ErrStreamNotFound)
		}
		info = stream.CachedInfo()
		consumers := stream.ConsumerNames(ctx)
		for consumer := range consumers.Name() {
			inUse = inUse || strings.HasPrefix(consumer, namePrefix)
		}
		return consumers.Err()
	})
	if err != nil {
		return n, err
	}
	err = b.Revise(ctx, "numberings/"+name+"@"+strconv.FormatInt(info.Created.UnixMicro(), 10), func(record []byte) ([]byte, error) {
		if record != nil {
			return record, json.Unmarshal(record, &n)
		}
		if inUse {
			n.From = info.State.LastSeq + 1
		}
		err := b.Revise(ctx, "numberings", func(last []byte) ([]byte, error) {
			count, _ := strconv.ParseUint(string(last), 10, 64) // zero without a record
			n.Stream = count + 1
			return strconv.AppendUint(nil, n.Stream, 10), nil
		})
		if err != nil {
			return nil, err
		}
		return json.Marshal(n)
	})
	b.numberings[name] = n
	return n, err
}
