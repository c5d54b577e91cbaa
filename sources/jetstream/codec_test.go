package jetstream

import (
	"runtime"
	"slices"
	"testing"
	"weak"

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

func TestALongLivedDecoderKeepsNoPayload(t *testing.T) {
	var decoder message.Decoder
	var payloads []weak.Pointer[byte]
	for range 20 {
		msg := encode("orders", "", &message.Message{Data: make([]byte, 1000), Attributes: message.Attributes{{Key: "a", Value: "b"}}}, nil)
		decode(&decoder, &msg, new(message.Message))
		payloads = append(payloads, weak.Make(&msg.Data[0]))
	}
	runtime.GC()
	if kept := slices.DeleteFunc(payloads, func(p weak.Pointer[byte]) bool { return p.Value() == nil }); len(kept) > 0 {
		t.Errorf("%d payloads are still in memory", len(kept))
	}
	runtime.KeepAlive(&decoder)
}
