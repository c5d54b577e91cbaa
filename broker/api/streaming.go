package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/rules"
)

// A session is one StreamingPull call.
type session struct {
	call       pubsubpb.Subscriber_StreamingPullServer
	sub        Queue
	stream     Stream
	keepalives bool
	authorized func() error

	sending sync.Mutex
	ended   bool // the handler has returned, so nothing may be sent
}

func (s *subscriber) StreamingPull(call pubsubpb.Subscriber_StreamingPullServer) error {
	first, err := receive(call)
	if err != nil {
		return ignoreEOF(err)
	}
	sub, err := s.queue(first.GetSubscription())
	if err != nil {
		return err
	}
	if err := checkDeadline("stream_ack_deadline_seconds", first.GetStreamAckDeadlineSeconds(), rules.MinAckDeadline); err != nil {
		return err
	}
	limit := broker.Unlimited
	if n := first.GetMaxOutstandingMessages(); n > 0 {
		limit.Messages = int(n)
	}
	if n := first.GetMaxOutstandingBytes(); n > 0 {
		limit.Bytes = int(n)
	}
	stream, err := sub.OpenStream(limit, seconds(first.GetStreamAckDeadlineSeconds()))
	if err != nil {
		return err
	}
	defer stream.Close()

	c := &session{call: call, sub: sub, stream: stream, keepalives: first.GetProtocolVersion() >= 1}
	c.authorized = func() error { return s.reauthorize(call.Context()) }
	defer c.end()
	if err := c.settle(first); err != nil {
		return err
	}
	ctx, stop := s.untilStopping(call.Context())
	defer stop(nil)
	go func() { stop(c.read()) }() // Recv returns when this handler does

	for ctx.Err() == nil {
		received, err := stream.Next(ctx, maxResponseMessages)
		if err == nil {
			err = c.authorized()
		}
		if err == nil {
			err = c.send(received, &pubsubpb.StreamingPullResponse{})
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return ignoreEOF(context.Cause(ctx))
}

func receive(call pubsubpb.Subscriber_StreamingPullServer) (*pubsubpb.StreamingPullRequest, error) {
	var request wire.Raw
	if err := call.RecvMsg(&request); err != nil {
		return nil, err
	}
	req := &pubsubpb.StreamingPullRequest{}
	return req, decodeRequest(request, req)
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (c *session) end() {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.ended = true
}

// send sends encoded received messages with the other fields of a response,
// and recycles them.
// Clients read the subscription's properties anew from every response, so even
// a keepalive must carry them.
func (c *session) send(received []byte, rest *pubsubpb.StreamingPullResponse) error {
	settings := c.sub.Settings()
	rest.SubscriptionProperties = &pubsubpb.StreamingPullResponse_SubscriptionProperties{
		ExactlyOnceDeliveryEnabled: settings.GetEnableExactlyOnceDelivery(),
		MessageOrderingEnabled:     settings.GetEnableMessageOrdering(),
	}
	response, err := proto.MarshalOptions{}.MarshalAppend(received, rest)
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	if c.ended {
		return io.EOF
	}
	return c.call.SendMsg((*wire.Recycled)(&response))
}

// read serves the client's later requests until one fails or there are no more.
func (c *session) read() error {
	for {
		req, err := receive(c.call)
		if err := cmp.Or(err, c.authorized()); err != nil {
			return err
		}
		if req.GetSubscription() != "" || req.GetMaxOutstandingMessages() != 0 || req.GetMaxOutstandingBytes() != 0 || req.GetProtocolVersion() != 0 {
			return invalid("subscription, max_outstanding_messages, max_outstanding_bytes and protocol_version may be set only in a stream's first request")
		}
		if n := req.GetStreamAckDeadlineSeconds(); n != 0 {
			if err := checkDeadline("stream_ack_deadline_seconds", n, rules.MinAckDeadline); err != nil {
				return err
			}
			c.stream.SetDeadline(seconds(n))
		}
		err = c.settle(req)
		if err == nil && c.keepalives && len(req.GetAckIds())+len(req.GetModifyDeadlineAckIds()) == 0 {
			err = c.send(nil, &pubsubpb.StreamingPullResponse{})
		}
		if err != nil {
			return err
		}
	}
}

// settle applies the acks and deadlines in a request, and confirms them under exactly-once delivery.
func (c *session) settle(req *pubsubpb.StreamingPullRequest) error {
	acks, modified, deadlines := req.GetAckIds(), req.GetModifyDeadlineAckIds(), req.GetModifyDeadlineSeconds()
	if len(modified) != len(deadlines) {
		return invalid("modify_deadline_ack_ids has %d entries and modify_deadline_seconds %d; they must match", len(modified), len(deadlines))
	}
	byDeadline := map[int32][]string{}
	for i, n := range deadlines {
		if err := checkDeadline("modify_deadline_seconds", n, 0); err != nil {
			return err
		}
		byDeadline[n] = append(byDeadline[n], modified[i])
	}

	response := &pubsubpb.StreamingPullResponse{}
	if len(acks) > 0 {
		rejected, err := c.sub.Acknowledge(acks)
		if err != nil {
			return err
		}
		response.AcknowledgeConfirmation = &pubsubpb.StreamingPullResponse_AcknowledgeConfirmation{
			AckIds:          without(acks, slices.Concat(rejected.Invalid, rejected.Unordered)),
			InvalidAckIds:   rejected.Invalid,
			UnorderedAckIds: rejected.Unordered,
		}
	}
	var refused []string
	for n, ids := range byDeadline {
		rejected, err := c.sub.ModifyDeadline(ids, seconds(n))
		if err != nil {
			return err
		}
		refused = append(refused, rejected.Invalid...)
	}
	if len(modified) > 0 {
		response.ModifyAckDeadlineConfirmation = &pubsubpb.StreamingPullResponse_ModifyAckDeadlineConfirmation{
			AckIds: without(modified, refused), InvalidAckIds: refused,
		}
	}
	if len(acks)+len(modified) == 0 || !c.sub.Settings().GetEnableExactlyOnceDelivery() {
		return nil
	}
	return c.send(nil, response)
}

func without(ids, unwanted []string) []string {
	unwanted = slices.Sorted(slices.Values(unwanted))
	return slices.DeleteFunc(ids, func(id string) bool {
		_, found := slices.BinarySearch(unwanted, id)
		return found
	})
}
