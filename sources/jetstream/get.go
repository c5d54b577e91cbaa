package jetstream

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
)

// A getRequest asks for the message at a sequence or, with a subject, for the first from a sequence or a time on.
type getRequest struct {
	Sequence uint64    `json:"seq,omitzero"`
	From     time.Time `json:"start_time,omitzero"`
	Subject  string    `json:"next_by_subj,omitzero"`
}

// A stored is a message as its stream keeps it.
type stored struct {
	*nats.Msg
	sequence uint64
	time     time.Time
}

// get reads a message from the stream's leader. The client's own GetMsg asks
// any copy if the stream allows that, and a mirror or a follower that lacks the
// message answers that there is none.
func (b *Broker) get(ctx context.Context, stream string, request getRequest) (found stored, err error) {
	body, _ := json.Marshal(request) // it has only numbers, a time and text
	answer, err := b.conn.RequestWithContext(ctx, js.DefaultAPIPrefix+"STREAM.MSG.GET."+stream, body)
	if err != nil {
		return found, err
	}
	var reply struct {
		Error   *js.APIError `json:"error"`
		Message struct {
			Subject  string    `json:"subject"`
			Sequence uint64    `json:"seq"`
			Header   []byte    `json:"hdrs"`
			Data     []byte    `json:"data"`
			Time     time.Time `json:"time"`
		} `json:"message"`
	}
	if err := json.Unmarshal(answer.Data, &reply); err != nil {
		return found, err
	}
	if reply.Error != nil {
		return found, reply.Error
	}
	msg := &nats.Msg{Subject: reply.Message.Subject, Data: reply.Message.Data}
	if len(reply.Message.Header) > 0 {
		msg.Header, err = nats.DecodeHeadersMsg(reply.Message.Header)
	}
	return stored{msg, reply.Message.Sequence, reply.Message.Time}, err
}
