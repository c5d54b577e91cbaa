package push

import (
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/segmentio/asm/base64"

	"github.com/sidepost/sidepost/message"
)

// A request is one push, not yet encoded.
type request struct {
	*format
	message *message.Message
	token   string
	trace   traceContext
	skipped *atomic.Uint64
}

// A traceContext is empty unless deliveries are traced.
type traceContext struct{ parent, state string }

// An encoder holds a request's bytes. It is borrowed only while they are being
// written, so a few serve thousands of connections.
type encoder struct {
	out      []byte // encoded and not yet written
	data     []byte // not yet encoded
	wrapped  bool
	envelope []byte
	after    []byte // the part of envelope that follows the data
	// Messages that were published together share their time, so it is kept as text.
	time     time.Time
	timeText []byte
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// pieceBytes is how much data goes in one write, so that a large message is
// never in memory twice. As a multiple of three, it needs no padding in base64.
const pieceBytes = 3 * 64 << 10

// startRequest encodes what comes before the data, and works out the request's length.
func startRequest(r request) (e *encoder, length int) {
	e, m := encoders.Get().(*encoder), r.message
	if !m.PublishTime.Equal(e.time) || len(e.timeText) == 0 {
		e.time, e.timeText = m.PublishTime, m.PublishTime.UTC().AppendFormat(e.timeText[:0], message.TimeLayout)
	}

	b := append(e.out[:0], "POST "...)
	b = append(b, r.target...)
	b = append(b, " HTTP/1.1\r\n"...)
	b = append(b, r.headers...)
	if r.token != "" {
		b = append(append(append(b, "Authorization: Bearer "...), r.token...), "\r\n"...)
	} else if r.basicAuth != "" {
		b = append(append(append(b, "Authorization: Basic "...), r.basicAuth...), "\r\n"...)
	}
	if r.trace.parent != "" {
		b = appendHeader(b, "traceparent", r.trace.parent)
	}
	if r.trace.state != "" {
		b = r.appendIfLegal(b, "tracestate", r.trace.state)
	}
	if r.cloudEvents {
		b = r.appendIfLegal(b, "ce-id", m.ID)
		b = appendHeader(b, "ce-time", e.timeText)
	}
	if r.metadata {
		b = r.appendMetadata(b, e.timeText)
	}

	e.data, e.wrapped, e.after = m.Data, r.wrapped, nil
	var before []byte
	size := len(m.Data)
	if r.wrapped {
		before, e.after = e.wrap(r)
		size = base64.StdEncoding.EncodedLen(size) + len(e.after)
	}
	e.out = append(endHeaders(b, len(before)+size), before...)
	return e, len(e.out) + size
}

// finish writes the request, and gives e back.
func (e *encoder) finish(w io.Writer) (err error) {
	for more := true; more && err == nil; {
		piece := e.data[:min(len(e.data), pieceBytes)]
		if e.wrapped {
			at, size := len(e.out), base64.StdEncoding.EncodedLen(len(piece))
			e.out = slices.Grow(e.out, size+len(e.after))[:at+size]
			base64.StdEncoding.Encode(e.out[at:], piece)
		} else {
			e.out = append(e.out, piece...)
		}
		e.data = e.data[len(piece):]
		more = len(e.data) > 0
		if !more {
			e.out = append(e.out, e.after...)
		}
		_, err = w.Write(e.out)
		e.out = e.out[:0]
	}
	e.data = nil
	encoders.Put(e)
	return err
}

// wrap returns the envelope on either side of the data, so that the body's
// length is known before the data is encoded into its final place.
func (e *encoder) wrap(r request) (before, after []byte) {
	m := r.message
	b := append(e.envelope[:0], '{')
	if m.Attempt > 0 {
		b = append(strconv.AppendInt(append(b, `"deliveryAttempt":`...), int64(m.Attempt), 10), ',')
	}
	b = append(b, `"message":{`...)
	if len(m.Attributes) > 0 {
		b = append(b, `"attributes":{`...)
		for _, a := range m.Attributes {
			b = append(appendJSONString(b, a.Key), ':')
			b = append(appendJSONString(b, a.Value), ',')
		}
		b = append(b[:len(b)-1], "},"...)
	}
	gap := len(b)
	if len(m.Data) > 0 {
		gap += len(`"data":"`)
		b = append(b, `"data":"",`...)
	}
	b = appendJSONString(append(b, `"messageId":`...), m.ID)
	b = appendJSONString(append(b, `,"message_id":`...), m.ID)
	if m.OrderingKey != "" {
		b = appendJSONString(append(b, `,"orderingKey":`...), m.OrderingKey)
	}
	b = append(append(b, `,"publishTime":"`...), e.timeText...)
	b = append(append(b, `","publish_time":"`...), e.timeText...)
	b = append(append(b, `"},"subscription":`...), r.subscription...)
	e.envelope = append(b, '}')
	return e.envelope[:gap], e.envelope[gap:]
}

func appendJSONString(b []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' || c >= utf8.RuneSelf {
			quoted, _ := json.Marshal(s) // A string always marshals.
			return append(b, quoted...)
		}
	}
	return append(append(append(b, '"'), s...), '"')
}
