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
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/sidecar/destination"
)

// checkDeclared returns the faults in the settings of the declared destinations.
// A fault at a destination itself is an outage of that one subscription, and must
// not keep the broker or the others down.
func checkDeclared(destinations destination.Opener, cfg *config.Config) error {
	destinations.Config = cfg
	var faults []error
	for _, sub := range cfg.Subscriptions {
		if !rules.HasDestination(sub.Subscription) {
			continue
		}
		dest, err := destinations.Open(sub, nil)
		if err == nil {
			err = dest.Close()
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("subscription %s: %w", sub.GetName(), err))
		}
	}
	return errors.Join(faults...)
}

var outageCodes = map[proxy.State]codes.Code{
	proxy.StateNotFound:         codes.NotFound,
	proxy.StatePermissionDenied: codes.PermissionDenied,
	proxy.StateSchemaMismatch:   codes.InvalidArgument,
}

// Admit implements [api.Deliveries].
func (s *supervisor) Admit(ctx context.Context, settings *pubsubpb.Subscription, topic *pubsubpb.Topic) error {
	sub, _ := s.backend.Settings().Subscription(settings.GetName())
	sub.Subscription = settings
	dest, err := s.opener().Open(sub, s.backend.Schemas(topic))
	if err == nil {
		err = errors.Join(dest.Verify(ctx), dest.Close())
	}
	// Settings made for production name tables that an emulator cannot know. Its status says which file to save.
	if err == nil || s.cfg.Emulator && proxy.StateOf(err) == proxy.StateNotFound {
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
