package main

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sidepost/sidepost/internal/wire"
)

const (
	ackIDLength = 200 // as long as Google's

	maxResponseMessages = 1000
	maxResponseBytes    = 1 << 20
)

// backlog leases numbered copies of one message. A lease ends only with an ack
// or a nack: a program that forgets a message stalls its run.
type backlog struct {
	ledger *ledger
	// encoded is message 0 as a field of a StreamingPullResponse, and stamps
	// are where its ack ID, message ID and payload hold its number.
	encoded        []byte
	stamps         []int
	keys, keyStamp int
	noteStamp      int      // zero unless the notes vary
	properties     wire.Raw // of the subscription, as a field of a response
	size           int64    // of a message, for flow control

	mu      sync.Mutex
	next    int // the first message never leased
	nacked  []int
	holders []*stream // by message; nil unless it is leased
	streams []*stream
}

// stream is the flow control of one StreamingPull.
type stream struct {
	room int64         // in messages, as all are the same size; guarded by backlog.mu
	wake chan struct{} // signalled when lease may have more to give
}

// shape is how a scenario's messages differ from the usual.
type shape struct {
	keys   int                      // ordering keys, which the messages take in turn
	varied bool                     // each has a note of its own, so that compression has work to do
	encode func(orderFields) []byte // into the binary encoding of a topic schema
}

func (s shape) payload(o order) []byte {
	if s.encode == nil {
		return o
	}
	return s.encode(o.fields())
}

func newBacklog(l *ledger, s shape) (*backlog, error) {
	ackID := firstNumber + strings.Repeat("UAYWLF1GSFE3GQhoUQ5PXiM_", ackIDLength)[:ackIDLength-numberWidth]
	const idHead, keyHead = "17000000", "key-"
	message := &pubsubpb.PubsubMessage{
		Data:        s.payload(l.order),
		Attributes:  orderAttributes,
		MessageId:   idHead + firstNumber,
		PublishTime: timestamppb.New(time.Now().Truncate(time.Millisecond)),
	}
	var properties []byte
	if s.keys > 0 {
		message.OrderingKey = keyHead + firstNumber
		var err error
		properties, err = proto.Marshal(&pubsubpb.StreamingPullResponse{SubscriptionProperties: &pubsubpb.StreamingPullResponse_SubscriptionProperties{MessageOrderingEnabled: true}})
		if err != nil {
			return nil, err
		}
	}
	if s.encode != nil {
		message.Attributes = schemaAttributes()
	}
	encoded, err := proto.Marshal(&pubsubpb.StreamingPullResponse{ReceivedMessages: []*pubsubpb.ReceivedMessage{{AckId: ackID, Message: message}}})
	if err != nil {
		return nil, err
	}
	var noteStamp int
	if s.varied {
		noteStamp = bytes.Index(encoded, message.Data) + len(message.Data) - len(orderTail) - l.noteSize()
		prose() // before the run
	}
	return &backlog{
		ledger:    l,
		noteStamp: noteStamp,
		encoded:   encoded,
		stamps: []int{
			bytes.Index(encoded, []byte(ackID)),
			bytes.Index(encoded, []byte(message.MessageId)) + len(idHead),
			bytes.Index(encoded, message.Data) + bytes.Index(message.Data, []byte(firstNumber)),
		},
		keys:       s.keys,
		keyStamp:   bytes.Index(encoded, []byte(keyHead+firstNumber)) + len(keyHead),
		properties: properties,
		size:       int64(proto.Size(message)),
		holders:    make([]*stream, len(l.arrived)),
	}, nil
}

// open adds a stream. As at Google, it is full once it holds a limit or more.
func (b *backlog) open(maxMessages, maxBytes int64) *stream {
	s := &stream{room: math.MaxInt64, wake: make(chan struct{}, 1)}
	if maxMessages > 0 {
		s.room = maxMessages
	}
	if maxBytes > 0 {
		s.room = min(s.room, (maxBytes-1)/b.size+1)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ledger.begin()
	b.streams = append(b.streams, s)
	return s
}

// close removes a stream. Its leases outlive it.
func (b *backlog) close(s *stream) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.streams = slices.DeleteFunc(b.streams, func(other *stream) bool { return other == s })
}

// lease returns a response with what s has room for, or nil.
func (b *backlog) lease(s *stream) wire.Raw {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting := len(b.nacked) + len(b.holders) - b.next
	count := int(min(s.room, int64(min(waiting, maxResponseMessages, max(1, maxResponseBytes/len(b.encoded))))))
	// As at Google, a key stays on one stream while any of it is outstanding.
	for n := b.next; b.keys > 0 && n < b.next+count; n++ {
		if n >= b.keys && b.holders[n-b.keys] != nil && b.holders[n-b.keys] != s {
			count = n - b.next
		}
	}
	if count == 0 {
		return nil
	}
	s.room -= int64(count)
	response := bytes.Repeat(b.encoded, count)
	for message := range slices.Chunk(response, len(b.encoded)) {
		n := b.next
		if len(b.nacked) > 0 {
			n, b.nacked = b.nacked[0], b.nacked[1:]
		} else {
			b.next++
		}
		b.holders[n] = s
		for _, offset := range b.stamps {
			stampNumber(message[offset:], n)
		}
		if b.noteStamp > 0 {
			copy(message[b.noteStamp:], variedNote(n, b.ledger.noteSize()))
		}
		if b.keys > 0 {
			stampNumber(message[b.keyStamp:], n%b.keys)
		}
	}
	return append(response, b.properties...)
}

// settle acks or nacks the messages with these ack IDs, and ignores any not leased.
func (b *backlog) settle(ackIDs [][]byte, ack bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range ackIDs {
		n, ok := readNumber(id)
		if !ok || n >= len(b.holders) || b.holders[n] == nil {
			continue
		}
		b.holders[n].room++
		b.holders[n] = nil
		if ack {
			b.ledger.ack(n)
		} else {
			b.nacked = append(b.nacked, n)
		}
	}
	for _, s := range b.streams {
		signalOnce(s.wake)
	}
}

func signalOnce(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
