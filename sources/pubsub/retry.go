package pubsub

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/internal/backoff"
)

// Retry repeats a call to Pub/Sub while its error is transient and ctx lasts,
// and returns the last error.
func Retry(ctx context.Context, call func() error) error {
	return backoff.Reconnect.Retry(ctx, isTransient, call)
}

// isTransient reports whether a call to Pub/Sub may succeed if it is made again.
func isTransient(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Aborted,
		codes.Internal, codes.Unknown, codes.Canceled:
		return true
	default:
		return false
	}
}
