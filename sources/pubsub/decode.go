package pubsub

import (
	"cmp"
	"strings"

	"github.com/sidepost/sidepost/internal/recycle"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/proxy"
)

// Field numbers in google.pubsub.v1.
const (
	responseMessages   = 1 // StreamingPullResponse
	responseProperties = 4

	propertyExactlyOnce = 1 // StreamingPullResponse.SubscriptionProperties
	propertyOrdering    = 2

	receivedAckID   = 1 // ReceivedMessage
	receivedMessage = 2
	receivedAttempt = 3
)

// decode reads a StreamingPullResponse. The deliveries take over its
// memory, into which only the payloads point. It needs no lock.
func (s *Source) decode(raw wire.Recycled, streamID uint64) ([]proxy.Delivery, error) {
	memory, count := recycle.Share(raw), 0
	defer memory.Release()
	f := wire.Read(raw)
	for f.Next() {
		switch f.Number {
		case responseMessages:
			count++
		case responseProperties:
			s.noteProperties(f.Bytes)
		}
	}
	if f.Err() != nil {
		return nil, f.Err()
	}

	deliveries, ordered := make([]proxy.Delivery, 0, count), s.ordered.Load()
	var decoder message.Decoder
	for f := wire.Read(raw); f.Next(); {
		if f.Number != responseMessages {
			continue
		}
		deliveries = deliveries[:len(deliveries)+1]
		d := &deliveries[len(deliveries)-1]
		if err := decodeDelivery(&decoder, f.Bytes, d); err != nil {
			return nil, err
		}
		decoder.Detach(&d.Message)
		d.Memory = memory.Claim()
		d.Lease.Index, d.Lease.Limits = streamID, proxy.Limits{Messages: 1, Bytes: d.Size()}
		if ordered {
			d.Lease.Key = d.OrderingKey
		}
	}
	detachLeases(deliveries)
	return deliveries, nil
}

func (s *Source) noteProperties(b []byte) {
	exactlyOnce := false
	for f := wire.Read(b); f.Next(); {
		switch {
		case f.Bits == 0:
		case f.Number == propertyExactlyOnce:
			exactlyOnce = true
		case f.Number == propertyOrdering:
			s.ordered.Store(true)
		}
	}
	s.exactlyOnce.Store(exactlyOnce)
}

func decodeDelivery(decoder *message.Decoder, b []byte, d *proxy.Delivery) error {
	var body []byte
	var attempt int32
	f := wire.Read(b)
	for f.Next() {
		switch f.Number {
		case receivedAckID:
			d.Lease.ID = f.Text()
		case receivedMessage:
			body = f.Bytes
		case receivedAttempt:
			attempt = int32(f.Bits)
		}
	}
	err := decoder.Decode(body, &d.Message)
	d.Attempt = int(attempt)
	return cmp.Or(f.Err(), err)
}

// detachLeases moves the text of the leases into one allocation of their own.
func detachLeases(deliveries []proxy.Delivery) {
	size := 0
	for i := range deliveries {
		size += len(deliveries[i].Lease.ID) + len(deliveries[i].Lease.Key)
	}
	var text strings.Builder
	text.Grow(size)
	for i := range deliveries {
		l, start := &deliveries[i].Lease, text.Len()
		text.WriteString(l.ID)
		text.WriteString(l.Key)
		both := text.String()[start:]
		l.ID, l.Key = both[:len(l.ID)], both[len(l.ID):]
	}
}
