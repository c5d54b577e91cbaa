package jetstream

import (
	"encoding/json"
	"slices"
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

// numberingOf returns a stream's numbering, and gives it one if it has none. That
// must precede the stream's consumers. A stream that is made again gets another.
func (c *change) numberingOf(stream js.Stream) (n numbering, err error) {
	info := stream.CachedInfo()
	key := recordKey("numberings/" + info.Config.Name + "@" + strconv.FormatInt(info.Created.UnixMicro(), 10))
	if value := c.records[key].value; len(value) > 0 {
		err = json.Unmarshal(value, &n)
		return n, err
	}
	consumers, err := consumerNames(c.ctx, stream)
	if err != nil {
		return n, err
	}
	if slices.ContainsFunc(consumers, func(name string) bool { return strings.HasPrefix(name, namePrefix) }) {
		n.From = info.State.LastSeq + 1
	}
	counter := recordKey("numberings")
	count, _ := strconv.ParseUint(string(c.records[counter].value), 10, 64) // zero without a record
	n.Stream = count + 1
	if err := c.put(counter, strconv.AppendUint(nil, n.Stream, 10)); err != nil {
		return n, err
	}
	return n, putJSON(c, key, n)
}
