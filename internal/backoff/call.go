package backoff

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// RetryCall repeats a call to Pub/Sub while its fault is passing and ctx
// lasts, and returns the last call's error.
func RetryCall(ctx context.Context, call func() error) error {
	for failures := 1; ; failures++ {
		if err := call(); !Passing(err) || Reconnect.Wait(ctx, failures) != nil {
			return err
		}
	}
}

// Passing reports whether a call to Pub/Sub may succeed if it is made again.
func Passing(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Aborted,
		codes.Internal, codes.Unknown, codes.Canceled:
		return true
	default:
		return false
	}
}
