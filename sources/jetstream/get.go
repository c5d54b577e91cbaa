package jetstream

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
)

// A getRequest asks for the message at a sequence or, with a subject, for the first from there on.
type getRequest struct {
	Sequence uint64 `json:"seq"`
	Subject  string `json:"next_by_subj,omitempty"`
}

// get reads a message from the stream's leader. The client's own GetMsg asks
// any copy if the stream allows that, and a mirror or a follower that lacks the
// message answers that there is none.
func (b *Broker) get(ctx context.Context, stream string, request getRequest) (msg *nats.Msg, stored time.Time, err error) {
	body, _ := json.Marshal(request) // it has only numbers and text
	answer, err := b.conn.RequestWithContext(ctx, js.DefaultAPIPrefix+"STREAM.MSG.GET."+stream, body)
	if err != nil {
		return nil, stored, err
	}
	var reply struct {
		Error   *js.APIError `json:"error"`
		Message struct {
			Subject string    `json:"subject"`
			Header  []byte    `json:"hdrs"`
			Data    []byte    `json:"data"`
			Time    time.Time `json:"time"`
		} `json:"message"`
	}
	if err := json.Unmarshal(answer.Data, &reply); err != nil {
		return nil, stored, err
	}
	if reply.Error != nil {
		return nil, stored, reply.Error
	}
	msg = &nats.Msg{Subject: reply.Message.Subject, Data: reply.Message.Data}
	if len(reply.Message.Header) > 0 {
		msg.Header, err = nats.DecodeHeadersMsg(reply.Message.Header)
	}
	return msg, reply.Message.Time, err
}
