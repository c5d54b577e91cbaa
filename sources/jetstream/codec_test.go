package jetstream

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sidepost/sidepost/message"
)

func TestPlainNATSMessagesDecode(t *testing.T) {
	var m message.Message
	decode(new(message.Decoder), &nats.Msg{Subject: "a.b", Data: []byte{0xff}, Header: nats.Header{formatHeader: {formatProto}}}, &m)
	if m.OrderingKey != "a.b" || len(m.Data) != 1 {
		t.Errorf("a corrupt body gives %+v", m)
	}
	decode(new(message.Decoder), &nats.Msg{Subject: "a.b", Header: nats.Header{keyHeader: {"k"}, "B": {"1", "2"}, "A": {"\xff"}}}, &m)
	if want := (message.Attributes{{Key: "A", Value: "\uFFFD"}, {Key: "B", Value: "1, 2"}}); m.OrderingKey != "k" || !slices.Equal(m.Attributes, want) {
		t.Errorf("headers give %+v", m)
	}
}
