package main

import (
	"errors"
	"io"
	"path"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/internal/wire"
)

// Field numbers of AcknowledgeRequest and ModifyAckDeadlineRequest.
const (
	ackIDsField        = 2
	modackSecondsField = 3
	modackIDsField     = 4
)

// newServer serves the backlog with what a subscriber needs of the Pub/Sub API.
func newServer(b *backlog) *grpc.Server {
	return grpc.NewServer(grpc.ForceServerCodecV2(wire.Codec{}), grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
		switch method, _ := grpc.MethodFromServerStream(call); path.Base(method) {
		case "StreamingPull":
			return b.streamingPull(call)
		case "Acknowledge":
			return b.settleCall(call, ackIDsField)
		case "ModifyAckDeadline":
			return b.settleCall(call, modackIDsField)
		default:
			// What a caller with only the subscriber role is told.
			return status.Errorf(codes.PermissionDenied, "the benchmark does not serve %s", method)
		}
	}))
}

func (b *backlog) settleCall(call grpc.ServerStream, idsField protowire.Number) error {
	var request wire.Raw
	if err := call.RecvMsg(&request); err != nil {
		return err
	}
	var ids [][]byte
	extends := false
	fields := wire.Read(request)
	for fields.Next() {
		switch fields.Number {
		case idsField:
			ids = append(ids, fields.Bytes)
		case modackSecondsField:
			extends = fields.Bits > 0
		}
	}
	if err := fields.Err(); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	b.ledger.limits.delay(pubSubCallDelay)
	if !extends {
		b.settle(ids, idsField == ackIDsField)
	}
	return call.SendMsg(&emptypb.Empty{})
}

// streamingPull sends subscription properties only if the backlog is ordered:
// absent, they read as unordered and at least once.
func (b *backlog) streamingPull(call grpc.ServerStream) error {
	first := &pubsubpb.StreamingPullRequest{}
	if err := call.RecvMsg(first); err != nil {
		return err
	}
	if first.Subscription != subscription {
		return status.Errorf(codes.NotFound, "the only subscription is %s", subscription)
	}
	b.ledger.limits.delay(pubSubCallDelay)
	out := pipe{limits: b.ledger.limits, rate: pubSubStreamRate}
	s := b.open(first.MaxOutstandingMessages, first.MaxOutstandingBytes)
	defer b.close(s)

	pinged, ended := make(chan struct{}, 1), make(chan error, 1)
	go func() { ended <- b.readRequests(call, first, pinged) }() // ends with the call
	for {
		response := b.lease(s)
		if response != nil {
			signalOnce(s.wake) // there may be more
			out.carry(len(response))
			if err := call.SendMsg(&response); err != nil {
				return err
			}
		}
		select {
		case err := <-ended:
			return err
		case <-s.wake:
		case <-pinged:
			if err := call.SendMsg(&b.properties); err != nil {
				return err
			}
		}
	}
}

// readRequests acts on a stream's requests until the client half-closes it.
func (b *backlog) readRequests(call grpc.ServerStream, first *pubsubpb.StreamingPullRequest, pinged chan<- struct{}) error {
	for request := first; ; {
		var acks, nacks [][]byte
		for _, id := range request.AckIds {
			acks = append(acks, []byte(id))
		}
		if len(request.ModifyDeadlineAckIds) != len(request.ModifyDeadlineSeconds) {
			return status.Error(codes.InvalidArgument, "each ack ID to modify needs one deadline")
		}
		for i, id := range request.ModifyDeadlineAckIds {
			if request.ModifyDeadlineSeconds[i] == 0 {
				nacks = append(nacks, []byte(id))
			}
		}
		b.settle(acks, true)
		b.settle(nacks, false)

		request = &pubsubpb.StreamingPullRequest{}
		if err := call.RecvMsg(request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if first.ProtocolVersion >= 1 && len(request.AckIds)+len(request.ModifyDeadlineAckIds) == 0 {
			signalOnce(pinged)
		}
	}
}
