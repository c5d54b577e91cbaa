package api

import (
	"context"
	"errors"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/broker"
	"github.com/sidepost/sidepost/internal/wire"
	"github.com/sidepost/sidepost/rules/resource"
)

const (
	// maxResponseMessages is Pub/Sub's limit on one response.
	maxResponseMessages = 1000
	// pullWait is how long a Pull waits for a first message.
	pullWait = 20 * time.Second
)

func (s *subscriber) queue(name string) (Queue, error) {
	if err := checkName(resource.Subscription, name); err != nil {
		return nil, err
	}
	return s.Queues.Queue(name)
}

// untilStopping returns a context that also ends, with broker.ErrClosed, when the server stops.
func (o *Options) untilStopping(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-o.Stopping:
			cancel(broker.ErrClosed)
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// pull is Pull, from an encoded PullRequest to an encoded PullResponse.
func (s *subscriber) pull(ctx context.Context, request wire.Raw) (wire.Raw, error) {
	req := &pubsubpb.PullRequest{}
	if err := decodeRequest(request, req); err != nil {
		return nil, err
	}
	sub, err := s.queue(req.GetSubscription())
	if err != nil {
		return nil, err
	}
	if req.GetMaxMessages() <= 0 {
		return nil, invalid("max_messages is %d; it must be at least 1", req.GetMaxMessages())
	}
	stream, err := sub.OpenStream(broker.Unlimited, seconds(sub.Settings().GetAckDeadlineSeconds()))
	if err != nil {
		return nil, err
	}
	defer stream.Close()

	wait := pullWait
	if deadline, ok := ctx.Deadline(); ok { // an empty reply serves the caller better than a timeout
		wait = min(wait, time.Until(deadline)/10*9)
	}
	if req.GetReturnImmediately() { //nolint:staticcheck // deprecated, but gcloud sends it
		wait = 0
	}
	ctx, stop := s.untilStopping(ctx)
	defer stop(nil)
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	response, err := stream.Next(ctx, min(int(req.GetMaxMessages()), maxResponseMessages))
	if errors.Is(err, ctx.Err()) {
		err = nil
	}
	return response, err
}
