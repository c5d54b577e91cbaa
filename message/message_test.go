package message

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func TestWireFormAgreesWithGeneratedCode(t *testing.T) {
	var decoder Decoder
	want := []Message{
		{ID: "1", Data: []byte{0, 0xff}, PublishTime: time.Unix(0, 0).UTC()},
		{ID: "2", Attributes: Attributes{{"a", ""}, {"é", strings.Repeat("v", 300)}}, OrderingKey: "k", PublishTime: time.Unix(1893553445, 123456789).UTC()},
		{ID: "3", Data: make([]byte, 70_000), Attributes: numbered(MaxAttributes), PublishTime: time.Unix(-1, 5).UTC()},
	}
	got := make([]Message, len(want))
	for i, m := range want {
		generated := &pubsubpb.PubsubMessage{
			MessageId: m.ID, Data: m.Data, Attributes: m.Attributes.Map(), OrderingKey: m.OrderingKey, PublishTime: timestamppb.New(m.PublishTime),
		}
		var read pubsubpb.PubsubMessage
		if err := proto.Unmarshal(AppendStamp(m.AppendContent(nil), []byte(m.ID), m.PublishTime), &read); err != nil || !proto.Equal(&read, generated) {
			t.Errorf("generated code read message %s differently: %v", m.ID, err)
		}
		encoded, err := proto.Marshal(generated)
		if err != nil {
			t.Fatal(err)
		}
		if err := decoder.Decode(encoded, &got[i]); err != nil {
			t.Fatal(err)
		}
		if err := new(Decoder).Decode(encoded[:len(encoded)-1], new(Message)); err == nil {
			t.Errorf("message %s was decoded without its last byte", m.ID)
		}
		decoder.Detach(&got[i])
		got[i].Data = bytes.Clone(got[i].Data)
		clear(encoded)
	}
	if !reflect.DeepEqual(got, want) {
		t.Error("the messages of one decoder differ from those encoded")
	}
}

func TestLastDuplicateAttributeWins(t *testing.T) {
	m := Message{Attributes: Attributes{{"b", "1"}, {"a", "2"}, {"b", "3"}}}
	if err := new(Decoder).Decode(m.AppendContent(nil), &m); err != nil {
		t.Fatal(err)
	}
	if want := (Attributes{{"a", "2"}, {"b", "3"}}); !slices.Equal(m.Attributes, want) {
		t.Errorf("got %v, want %v", m.Attributes, want)
	}
}

func TestWithLeavesTheOriginalAlone(t *testing.T) {
	original := Attributes{{"a", "1"}, {"c", "2"}}
	got := original.With("c", "3").With("b", "4")
	if !slices.Equal(got, Attributes{{"a", "1"}, {"b", "4"}, {"c", "3"}}) || original[1].Value != "2" {
		t.Errorf("got %v from %v", got, original)
	}
}

func TestCheck(t *testing.T) {
	long := func(n int) string { return strings.Repeat("x", n) }
	for _, c := range []struct {
		m     Message
		fault string
	}{
		{Message{Attributes: numbered(100), OrderingKey: long(1024)}, ""},
		{Message{Attributes: Attributes{{TraceParentAttribute, ""}, {long(256), long(1024)}}}, ""},
		{Message{OrderingKey: "k"}, "needs data"},
		{Message{Data: make([]byte, MaxRequestBytes+1)}, "the data has"},
		{Message{Attributes: numbered(101)}, "100 attributes"},
		{Message{Data: []byte("x"), OrderingKey: long(1025)}, "ordering key has"},
		{Message{Data: []byte("x"), OrderingKey: "\xff"}, "UTF-8"},
		{Message{Attributes: Attributes{{"", "v"}}}, "1 to 256"},
		{Message{Attributes: Attributes{{long(257), "v"}}}, "1 to 256"},
		{Message{Attributes: Attributes{{"k", long(1025)}}}, "limit is 1024"},
		{Message{Attributes: Attributes{{"k", "\xff"}}}, "UTF-8"},
		{Message{Attributes: Attributes{{"Google", "v"}}}, "reserved"},
	} {
		if err := c.m.Check(); (err == nil) != (c.fault == "") || (err != nil && !strings.Contains(err.Error(), c.fault)) {
			t.Errorf("got %v, want %q", err, c.fault)
		}
	}
}

func numbered(n int) Attributes {
	attributes := map[string]string{}
	for i := range n {
		attributes[strconv.Itoa(i)] = "v"
	}
	return FromMap(attributes)
}
