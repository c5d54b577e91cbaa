package pubsub

import (
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sidepost/sidepost/proxy"
)

// An action is something done to a resource, with the remedies for its faults.
type action struct {
	verb     string
	remedies map[codes.Code]string
}

const checkCredentials = "check the Application Default Credentials"

var (
	subscriberRemedies = map[codes.Code]string{
		codes.NotFound:           "create the subscription, or correct its name and project",
		codes.PermissionDenied:   "grant roles/pubsub.subscriber on the subscription",
		codes.Unauthenticated:    checkCredentials,
		codes.FailedPrecondition: "a push, export or detached subscription cannot be pulled, so use one of the pull kind",
	}
	pulling    = action{"pull from", subscriberRemedies}
	settling   = action{"settle messages of", subscriberRemedies}
	publishing = action{"publish dead letters to", PublisherRemedies()}
)

// PublisherRemedies returns what an operator can do about each refusal of a publish.
func PublisherRemedies() map[codes.Code]string {
	return map[codes.Code]string{
		codes.NotFound:         "create the topic, or correct its name and project",
		codes.PermissionDenied: "grant roles/pubsub.publisher on the topic",
		codes.Unauthenticated:  checkCredentials,
	}
}

// failed words a gRPC error for an operator.
func (a action) failed(resource string, err error) *proxy.Outage {
	answer := status.Convert(err)
	text := fmt.Sprintf("%s %s: %s: %.500s", a.verb, resource, answer.Code(), answer.Message())
	if remedy, ok := a.remedies[answer.Code()]; ok {
		text += "; " + remedy
	}
	state := proxy.StateUnavailable
	switch answer.Code() {
	case codes.NotFound:
		state = proxy.StateNotFound
	case codes.PermissionDenied, codes.Unauthenticated:
		state = proxy.StatePermissionDenied
	default:
	}
	return &proxy.Outage{State: state, Err: errors.New(text)}
}
