package pubsub

import (
	"context"
	"slices"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/proxy"
)

func TestAcksAreSplitToTheRequestLimit(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.b.add(0, 6000, 1, "")
		r.allow(6000)
		r.settle(proxy.Ack, r.receive(6000))
		r.want("leases", 0, r.b.leaseCount)
		r.want("requests", 3, func() int { return len(r.b.acks) })
		for _, request := range r.b.acks {
			if size := proto.Size(request); size > 512_000 {
				r.Errorf("a request of %d bytes", size)
			}
		}
	})
}

func TestLengthOfAnExtension(t *testing.T) {
	for _, c := range []struct {
		opts        Options
		exactlyOnce bool
		want        int32
	}{
		{Options{}, false, 20},
		{Options{}, true, 60},
		{Options{MinExtension: 15 * time.Second}, true, 20},
		{Options{MaxExtension: 45 * time.Second}, true, 45},
		{Options{MinExtension: 90 * time.Second}, false, 90},
	} {
		scenario(t, c.opts, func(r rig) {
			r.b.properties = &pubsubpb.StreamingPullResponse_SubscriptionProperties{ExactlyOnceDeliveryEnabled: c.exactlyOnce}
			r.b.add(0, 1, 1, "")
			r.allow(1)
			got := r.receive(1)
			r.settle(proxy.Extend, got)
			wantEqual(r.T, r.b.modacks[0], &pubsubpb.ModifyAckDeadlineRequest{
				Subscription: subscription, AckIds: []string{got[0].Lease.ID}, AckDeadlineSeconds: c.want,
			})
		})
	}
}

func TestExactlyOnceResults(t *testing.T) {
	scenario(t, Options{}, func(r rig) {
		r.b.add(0, 3, 1, "")
		r.allow(3)
		leases := leasesOf(r.receive(3))
		failure := func(results map[string]string) error {
			answer, _ := status.New(codes.InvalidArgument, "some failed").WithDetails(
				&errdetails.ErrorInfo{Reason: "EXACTLY_ONCE_ACKID_FAILURE", Metadata: results})
			return answer.Err()
		}
		script := []error{
			errDropped,
			failure(map[string]string{leases[0].ID: "PERMANENT_FAILURE_INVALID_ACK_ID"}),
			failure(map[string]string{leases[1].ID: "TRANSIENT_FAILURE_UNORDERED_ACK_ID"}),
			nil,
		}
		r.b.with(func() { r.b.settleError = func([]string) error { return script[len(r.b.acks)-1] } })
		lost, err := r.Settle(r.Context(), proxy.Ack, 0, leases)
		if err != nil || !slices.Equal(lost, leases[:1]) {
			r.Errorf("lost %d: %v", len(lost), err)
		}
		r.want("leases", 1, r.b.leaseCount)
	})
}

func TestFailedSettleFreesTheLimit(t *testing.T) {
	for _, code := range []codes.Code{codes.PermissionDenied, codes.Unavailable} {
		scenario(t, Options{}, func(r rig) {
			r.b.settleError = func([]string) error { return status.Error(code, "no") }
			r.b.add(0, 2, 1, "")
			r.allow(1)
			leases := leasesOf(r.receive(1))
			r.b.dropStreams(errDropped)
			ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
			defer cancel()
			if _, err := r.Settle(ctx, proxy.Ack, 0, leases); err == nil || (ctx.Err() != nil) != (code == codes.Unavailable) {
				r.Errorf("Settle = %v, with context %v", err, ctx.Err())
			}
			r.receive(1)
		})
	}
}
