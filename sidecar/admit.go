package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/config"
	"github.com/sidepost/sidepost/proxy"
	"github.com/sidepost/sidepost/sidecar/destination"
	"github.com/sidepost/sidepost/sinks/topicschema"
)

// admitDeclared returns the faults of the declared destinations that stop a start.
func (s *supervisor) admitDeclared(ctx context.Context) error {
	var faults []error
	for _, t := range s.targets() {
		if _, declared := s.cfg.Subscription(t.GetName()); declared {
			if err := s.check(ctx, t.Subscription, t.Schemas); err != nil && !mayPass(err) {
				faults = append(faults, fmt.Errorf("subscription %s: %w", t.GetName(), err))
			}
		}
	}
	return errors.Join(faults...)
}

// check returns a *proxy.Outage if the fault is at the destination rather than in the settings.
func (s *supervisor) check(ctx context.Context, sub config.Subscription, schemas topicschema.Topic) error {
	dest, err := s.destinations.Open(sub, schemas)
	if err != nil {
		return err
	}
	return errors.Join(dest.Verify(ctx), dest.Close())
}

// mayPass reports whether a start goes on after a failed check. A missing
// table or a denial is an outage, which clears by itself, and must not keep the
// application or the other subscriptions down.
func mayPass(err error) bool {
	outage, ok := errors.AsType[*proxy.Outage](err)
	return ok && outage.State != proxy.StateSchemaMismatch
}

var outageCodes = map[proxy.State]codes.Code{
	proxy.StateNotFound:         codes.NotFound,
	proxy.StatePermissionDenied: codes.PermissionDenied,
	proxy.StateSchemaMismatch:   codes.InvalidArgument,
}

// Admit implements [api.Deliveries].
func (s *supervisor) Admit(ctx context.Context, settings *pubsubpb.Subscription, topic *pubsubpb.Topic) error {
	sub, _ := s.cfg.Subscription(settings.GetName())
	sub.Subscription = settings
	err := s.check(ctx, sub, s.backend.Schemas(topic))
	if err == nil {
		return nil
	}
	code := codes.InvalidArgument
	if outage, ok := errors.AsType[*proxy.Outage](err); ok {
		code = outageCodes[outage.State]
	} else if errors.Is(err, destination.ErrBorrowedCredentials) {
		code = codes.PermissionDenied
	}
	return status.Error(cmp.Or(code, codes.FailedPrecondition), err.Error())
}
