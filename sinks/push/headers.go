package push

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

func (r request) appendMetadata(b, publishTime []byte) []byte {
	m := r.message
	b = r.appendIfLegal(b, "x-goog-pubsub-message-id", m.ID)
	b = appendHeader(b, "x-goog-pubsub-publish-time", publishTime)
	if m.OrderingKey != "" {
		b = r.appendIfLegal(b, "x-goog-pubsub-ordering-key", m.OrderingKey)
	}
	if m.Attempt > 0 {
		b = appendHeader(b, "x-goog-pubsub-delivery-attempt", strconv.Itoa(m.Attempt))
	}
	for _, a := range m.Attributes {
		if r.reserves(a.Key) {
			r.skipped.Add(1)
			continue
		}
		b = r.appendIfLegal(b, a.Key, a.Value)
	}
	return b
}

var reservedHeaders = []string{
	"Connection", "Content-Length", "Expect", "Host", "Keep-Alive",
	"TE", "Trailer", "Transfer-Encoding", "Upgrade", "User-Agent",
}

// reserves reports whether a header is not a publisher's to set.
func (r request) reserves(name string) bool {
	is := func(reserved string) bool { return len(name) == len(reserved) && strings.EqualFold(name, reserved) }
	starts := func(prefix string) bool { return strings.EqualFold(name[:min(len(name), len(prefix))], prefix) }
	return slices.ContainsFunc(reservedHeaders, is) || starts("x-goog-pubsub-") || starts("proxy-") ||
		r.authorizes && (is("Authorization") || is("X-Serverless-Authorization")) ||
		r.trace.parent != "" && (is("traceparent") || is("tracestate"))
}

func (r request) appendIfLegal(b []byte, name, value string) []byte {
	if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		r.skipped.Add(1)
		return b
	}
	return appendHeader(b, name, value)
}

func appendHeader[T string | []byte](b []byte, name string, value T) []byte {
	b = append(append(b, name...), ": "...)
	return append(append(b, value...), "\r\n"...)
}

func endHeaders(b []byte, bodyLength int) []byte {
	b = strconv.AppendInt(append(b, "Content-Length: "...), int64(bodyLength), 10)
	return append(b, "\r\n\r\n"...)
}
