package pull

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"
	"hash/fnv"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/rules/relation"
)

// A replicaID lasts as long as its process.
type replicaID [8]byte

func (r replicaID) String() string { return hex.EncodeToString(r[:]) }

// An ack ID is, in base64, eight bytes each of the replica, the subscription's hash and the lease's serial.
const (
	ackIDBytes  = 24
	ackIDLength = ackIDBytes / 3 * 4
)

func hashOf(subscription string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(subscription)) // it never fails
	return h.Sum64()
}

func (d *desk) appendAckID(b []byte, serial uint64) []byte {
	var raw [ackIDBytes]byte
	copy(raw[:], d.server.replica[:])
	binary.BigEndian.PutUint64(raw[8:], d.hash)
	binary.BigEndian.PutUint64(raw[16:], serial)
	return base64.RawURLEncoding.AppendEncode(b, raw[:])
}

// parseAckIDs returns the serials for each replica, and fails unless all are ack IDs of the subscription.
func parseAckIDs(subscription string, texts []string) (map[replicaID][]uint64, error) {
	serials, hash := map[replicaID][]uint64{}, hashOf(subscription)
	for _, text := range texts {
		var raw [ackIDBytes]byte
		n := 0
		if len(text) == ackIDLength {
			n, _ = base64.RawURLEncoding.Decode(raw[:], []byte(text)) // n is short after an error
		}
		if n != ackIDBytes || binary.BigEndian.Uint64(raw[8:]) != hash {
			return nil, status.Errorf(codes.InvalidArgument, "%.40q is not an ack ID of %s", text, subscription)
		}
		replica := replicaID(raw[:8])
		serials[replica] = append(serials[replica], binary.BigEndian.Uint64(raw[16:]))
	}
	return serials, nil
}

// A settlement is an ack or a new deadline for some leases of one replica.
type settlement struct {
	Subscription string   `json:"subscription"`
	Serials      []uint64 `json:"serials"`
	Ack          bool     `json:"ack,omitzero"`
	Seconds      float64  `json:"seconds,omitzero"` // zero is a nack
}

// maxRelayed serials fit any server's max_payload.
const maxRelayed = 2000

// Acknowledge acks messages that are on lease, through whichever replica.
func (q Queue) Acknowledge(ackIDs []string) (broker.Rejected, error) {
	return broker.Rejected{}, q.settle(ackIDs, settlement{Ack: true})
}

// ModifyDeadline makes leases end after d. Zero is a nack.
func (q Queue) ModifyDeadline(ackIDs []string, d time.Duration) (broker.Rejected, error) {
	return broker.Rejected{}, q.settle(ackIDs, settlement{Seconds: d.Seconds()})
}

// settle ignores the leases of a replica that is gone. Their messages come again.
func (q Queue) settle(ackIDs []string, what settlement) error {
	byReplica, err := parseAckIDs(q.name(), ackIDs)
	if err == nil {
		err = relation.CheckAttached(q.Settings())
	}
	if err != nil {
		return err
	}
	what.Subscription = q.name()
	for replica, serials := range byReplica {
		slices.Sort(serials)
		if what.Serials = serials; replica == q.server.replica {
			q.server.settle(what)
		} else if failure := q.server.relay(replica, what); failure != nil {
			err = failure
		}
	}
	return err
}

func (s *Server) relay(replica replicaID, what settlement) error {
	for what.Serials = range slices.Chunk(what.Serials, maxRelayed) {
		request, _ := json.Marshal(what) // it has only numbers and a checked name
		if err := s.broker.Send(replica.String(), request); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) settleRelayed(request []byte) {
	var what settlement
	if json.Unmarshal(request, &what) == nil {
		s.settle(what)
	}
}

func (s *Server) settle(what settlement) {
	if d := s.desk(what.Subscription); d != nil {
		d.settle(what)
	}
}
