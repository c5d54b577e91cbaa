package api

import (
	"context"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/rules"
)

const maxAckRequestBytes = 512 << 10

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func (s *subscriber) Acknowledge(_ context.Context, req *pubsubpb.AcknowledgeRequest) (*emptypb.Empty, error) {
	sub, err := s.toSettle(req.GetSubscription(), req.GetAckIds())
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, rejection(sub.Acknowledge(req.GetAckIds()))
}

func (s *subscriber) ModifyAckDeadline(_ context.Context, req *pubsubpb.ModifyAckDeadlineRequest) (*emptypb.Empty, error) {
	sub, err := s.toSettle(req.GetSubscription(), req.GetAckIds())
	if err != nil {
		return nil, err
	}
	if err := checkDeadline("ack_deadline_seconds", req.GetAckDeadlineSeconds(), 0); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, rejection(sub.ModifyDeadline(req.GetAckIds(), seconds(req.GetAckDeadlineSeconds())))
}

func checkDeadline(field string, n int32, least time.Duration) error {
	if seconds(n) < least || seconds(n) > rules.MaxAckDeadline {
		return invalid("%s is %d; it must be %.0f to %.0f", field, n, least.Seconds(), rules.MaxAckDeadline.Seconds())
	}
	return nil
}

func (s *subscriber) toSettle(name string, ackIDs []string) (Queue, error) {
	size := 0
	for _, id := range ackIDs {
		size += len(id)
	}
	if len(ackIDs) == 0 {
		return nil, invalid("ack_ids is empty")
	} else if size > maxAckRequestBytes {
		return nil, invalid("ack_ids has %d bytes, and the limit is %d; split the request", size, maxAckRequestBytes)
	}
	return s.queue(name)
}

// rejection reports refused ack IDs in the form that exactly-once clients parse.
func rejection(rejected broker.Rejected, err error) error {
	if err != nil || len(rejected.Invalid)+len(rejected.Unordered) == 0 {
		return err
	}
	reasons := map[string]string{}
	for _, id := range rejected.Invalid {
		reasons[id] = "PERMANENT_FAILURE_INVALID_ACK_ID"
	}
	for _, id := range rejected.Unordered {
		reasons[id] = "TRANSIENT_FAILURE_UNORDERED_ACK_ID"
	}
	detailed, err := status.New(codes.InvalidArgument, "some ack IDs have expired, are not the newest, or came out of order; the others took effect").
		WithDetails(&errdetails.ErrorInfo{Reason: "EXACTLY_ONCE_ACKID_FAILURE", Domain: "pubsub.googleapis.com", Metadata: reasons})
	if err != nil {
		return err
	}
	return detailed.Err()
}
