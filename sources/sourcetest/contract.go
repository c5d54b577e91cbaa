package sourcetest

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

var contract = []struct {
	name    string
	ordered bool
	run     func(rig)
}{
	{"fields survive", false, fieldsSurvive},
	{"message limit is exact", false, messageLimit},
	{"byte limit is exact", false, byteLimit},
	{"zero pauses", false, zeroPauses},
	{"ack removes and release returns", false, ackAndRelease},
	{"retry waits and counts", false, retry},
	{"extend keeps the lease", false, extend},
	{"key stays in order after a hand-back", true, keyOrder},
	{"forward", false, forward},
	{"an intent in doubt holds its messages back", true, intents},
	{"receive returns when its context ends", false, receiveReturns},
}

func sample() message.Message {
	return message.Message{
		Data:        []byte("\x00\xff binary\r\n"),
		Attributes:  message.FromMap(map[string]string{"empty": "", "Größe": "é ü", "a.b": "1"}),
		OrderingKey: "customer 7",
	}
}

func (r rig) wantContent(got, want message.Message) {
	r.Helper()
	if !bytes.Equal(got.Data, want.Data) || !slices.Equal(got.Attributes, want.Attributes) || got.OrderingKey != want.OrderingKey {
		r.Errorf("got %+v, want %+v", got, want)
	}
}

func fieldsSurvive(r rig) {
	sent := []message.Message{sample(), {Attributes: sample().Attributes}}
	r.must(r.Publish(sent))
	got := r.read(r.Source, messages(10)).exactly(2)
	slices.SortFunc(got, func(a, b proxy.Delivery) int { return len(b.Data) - len(a.Data) })
	for i, d := range got {
		r.wantContent(d.Message, sent[i])
		if d.ID == "" || d.ID == got[1-i].ID || time.Since(d.PublishTime).Abs() > time.Minute {
			r.Errorf("got ID %q and publish time %v", d.ID, d.PublishTime)
		}
		if d.Lease.Key != "" || d.Lease.Limits != (proxy.Limits{Messages: 1, Bytes: d.Size()}) {
			r.Errorf("got lease %+v for an unordered message of %d bytes", d.Lease, d.Size())
		}
	}
}

func messageLimit(r rig) {
	r.publish(strings.Repeat("m ", 30))
	in := r.read(r.Source, messages(3))
	held := in.exactly(3)
	in.settle(proxy.Ack, 0, held[0])
	held = append(held[1:], in.exactly(1)...)

	r.Source.Allow(messages(6))
	held = append(held, in.exactly(3)...)

	r.Source.Allow(messages(2))
	in.silentFor(quiet)
	in.settle(proxy.Ack, 0, held[:4]...)
	in.silentFor(quiet)
	in.settle(proxy.Ack, 0, held[4:]...)
	in.exactly(2)
}

func byteLimit(r rig) {
	r.publish(strings.Repeat(strings.Repeat("x", 1000)+" ", 30))
	in := r.read(r.Source, proxy.Limits{Messages: 100, Bytes: 2500})
	held := in.exactly(3) // the last one may pass the limit
	in.settle(proxy.Ack, 0, held[0])
	held = append(held[1:], in.exactly(1)...)

	r.Source.Allow(proxy.Limits{Messages: 100, Bytes: 4500})
	held = append(held, in.exactly(2)...)

	r.Source.Allow(proxy.Limits{Messages: 100, Bytes: 1})
	in.silentFor(quiet)
	in.settle(proxy.Ack, 0, held...)
	in.exactly(1)
}

func zeroPauses(r rig) {
	in := r.read(r.Source, proxy.Limits{})
	for _, pause := range []proxy.Limits{{}, {Messages: 10}, {Bytes: 1000}} {
		r.Source.Allow(pause)
		in.silentFor(quiet)
		r.publish("one")
		in.silentFor(quiet)
		r.Source.Allow(messages(10))
		in.settle(proxy.Ack, 0, in.expect("one"))
	}
}

func ackAndRelease(r rig) {
	r.publish("one two")
	in := r.read(r.Source, messages(2))
	got := in.exactly(2)
	in.settle(proxy.Ack, 0, got[0])
	in.settle(proxy.Release, 0, got[1])
	again := in.expect(string(got[1].Data))
	if again.ID != got[1].ID {
		r.Errorf("came back with ID %q, want %q", again.ID, got[1].ID)
	}
	in.settle(proxy.Ack, 0, again)
	in.silentFor(quiet)
	in.outwaitLeases()
}

func retry(r rig) {
	if !r.Source.Traits().DelaysRetries {
		r.Skip("the proxy delays this source's retries")
	}
	r.publish("bad")
	in := r.read(r.Source, messages(1))
	first := in.expect("bad")
	const delay = time.Second
	start := time.Now()
	in.settle(proxy.Retry, delay, first)
	r.publish("good")
	in.settle(proxy.Ack, 0, in.expect("good"))
	second := in.expect("bad")
	if waited := time.Since(start); waited < delay || first.Attempt != 1 || second.Attempt != 2 {
		r.Errorf("attempt %d came %v after attempt %d", second.Attempt, waited, first.Attempt)
	}
}

func extend(r rig) {
	r.publish("one")
	in := r.read(r.Source, messages(1))
	held := in.expect("one")
	r.publish("two") // the lease still counts against the limit
	in.settle(proxy.Extend, 3*r.Source.Traits().Lease, held)
	in.silentFor(quiet)
	in.outwaitLeases()
	in.settle(proxy.Ack, 0, held)
	in.settle(proxy.Ack, 0, in.expect("two"))
	in.silentFor(quiet)
}

func keyOrder(r rig) {
	r.publish("k:1 k:2 k:3")
	in := r.read(r.Source, messages(100))
	first := in.expect("k:1")
	if first.Lease.Key != "k" {
		r.Errorf("got lease key %q", first.Lease.Key)
	}
	// A source may have sent the later ones too, or may withhold them.
	time.Sleep(quiet)
	held := append([]proxy.Delivery{first}, in.take(len(in.arrived))...)
	r.publish("j:1")
	in.settle(proxy.Ack, 0, in.expect("j:1"))
	in.settle(proxy.Release, 0, held...)
	r.publish("k:4")
	for _, word := range []string{"k:1", "k:2", "k:3", "k:4"} {
		in.settle(proxy.Ack, 0, in.expect(word))
	}
	in.silentFor(quiet)
}

func forward(r rig) {
	letters := []message.Message{sample()}
	r.must(r.Source.Forward(r.Context(), r.DeadLetterTopic, letters))
	r.wantContent(r.read(r.DeadLetters, messages(10)).exactly(1)[0].Message, sample())
	if r.Source.Forward(r.Context(), r.DiscardingTopic, letters) == nil {
		r.Error("forwarded to a topic that keeps nothing")
	}
}

func receiveReturns(r rig) {
	r.Source.Allow(messages(10))
	ctx, cancel := context.WithTimeout(r.Context(), quiet)
	defer cancel()
	start := time.Now()
	got, err := r.Source.Receive(ctx)
	if len(got) > 0 || !errors.Is(err, context.DeadlineExceeded) || time.Since(start) > patience {
		r.Fatalf("got %d messages and error %v after %v", len(got), err, time.Since(start))
	}
	r.publish("one")
	r.read(r.Source, messages(10)).expect("one")
}

func intents(r rig) {
	if r.Intents == nil {
		r.Skip("it keeps no intents")
	}
	r.publish("a:1 b:1 c:1")
	in := r.read(r.Source, messages(10))
	got := in.exactly(3)
	intent, err := r.Intents.Intend([]byte("name"), []proxy.Lease{got[2].Lease, got[0].Lease, got[1].Lease}, true)
	r.must(err)
	intent.Doubt()
	in.settle(proxy.Release, 0, got...)
	in.silentFor(quiet)
	intent.End(2)
	in.expect("b:1")
	in.silentFor(quiet)
}
