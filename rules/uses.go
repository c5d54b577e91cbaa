package rules

import (
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules/capability"
)

// A Use is a field of a resource that needs a feature of the source.
type Use struct {
	Feature      capability.Feature
	Field, Value string
}

// SubscriptionUses lists the features that a subscription asks for.
func SubscriptionUses(s *pubsubpb.Subscription) []Use {
	return withValue(
		Use{capability.ExactlyOnceDelivery, "enable_exactly_once_delivery", ifOn(s.GetEnableExactlyOnceDelivery())},
		Use{capability.RetainAcked, "retain_acked_messages", ifOn(s.GetRetainAckedMessages())},
		Use{capability.Expiration, "expiration_policy.ttl", ifSet(s.GetExpirationPolicy().GetTtl())},
	)
}

// TopicUses lists the features that a topic asks for.
func TopicUses(t *pubsubpb.Topic) []Use {
	return withValue(
		Use{capability.TopicRetention, "message_retention_duration", ifSet(t.GetMessageRetentionDuration())},
	)
}

func withValue(uses ...Use) []Use {
	return slices.DeleteFunc(uses, func(u Use) bool { return u.Value == "" })
}

func ifOn(on bool) string {
	if !on {
		return ""
	}
	return "true"
}

func ifSet(d *durationpb.Duration) string {
	if d == nil {
		return ""
	}
	return units.FormatDuration(d.AsDuration())
}
