package broker

import (
	"encoding/base64"
	"encoding/binary"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// An ackID names one delivery of one message. It holds no state, so it can be
// checked after a restart.
type ackID struct{ subscription, seq, delivery uint64 }

const (
	ackIDBytes  = 24
	ackIDLength = ackIDBytes / 3 * 4
)

func (id ackID) append(b []byte) []byte {
	var raw [ackIDBytes]byte
	binary.BigEndian.PutUint64(raw[0:], id.subscription)
	binary.BigEndian.PutUint64(raw[8:], id.seq)
	binary.BigEndian.PutUint64(raw[16:], id.delivery)
	return base64.RawURLEncoding.AppendEncode(b, raw[:])
}

func (id ackID) String() string { return string(id.append(nil)) }

// parseAckIDs fails unless all are ack IDs of s.
func (s *Subscription) parseAckIDs(texts []string) ([]ackID, error) {
	ids := make([]ackID, len(texts))
	for i, text := range texts {
		var raw [ackIDBytes]byte
		n := 0
		if len(text) == ackIDLength {
			n, _ = base64.RawURLEncoding.Decode(raw[:], []byte(text)) // n is short after an error
		}
		ids[i] = ackID{binary.BigEndian.Uint64(raw[0:]), binary.BigEndian.Uint64(raw[8:]), binary.BigEndian.Uint64(raw[16:])}
		if n != ackIDBytes || ids[i].subscription != s.id {
			return nil, status.Errorf(codes.InvalidArgument, "%.40q is not an ack ID of %s", text, s.name)
		}
	}
	return ids, nil
}
