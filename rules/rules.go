// Package rules is what Pub/Sub itself defines of topics and subscriptions:
// their defaults, their ranges and what may not change. The settings and the
// API hold resources to the same rules. Names, filters, transforms, schemas,
// dead letters and file names have packages below this one.
package rules

import (
	"fmt"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/internal/backoff"
	"github.com/sidepost/sidepost/internal/units"
)

// A Range of durations includes both ends.
type Range struct{ Min, Max time.Duration }

// Contains reports whether d is in the range.
func (r Range) Contains(d time.Duration) bool { return r.Min <= d && d <= r.Max }

// String returns "from MIN to MAX".
func (r Range) String() string {
	return "from " + units.FormatDuration(r.Min) + " to " + units.FormatDuration(r.Max)
}

// The range of an ack deadline, and so of each extension of a lease.
const (
	MinAckDeadline = 10 * time.Second
	MaxAckDeadline = 600 * time.Second
)

// AckDeadlines is the range from MinAckDeadline to MaxAckDeadline.
var AckDeadlines = Range{MinAckDeadline, MaxAckDeadline}

// MaxRetention is the longest that a topic or a subscription keeps a message.
const MaxRetention = 31 * units.Day

// MaxRevisions is how many revisions a schema may have.
const MaxRevisions = 20

// PushBackoff is the least that a message waits after a failed delivery.
var PushBackoff = backoff.Policy{Min: 100 * time.Millisecond, Max: time.Minute}

// RetryBackoff returns the delays of a retry policy, which may be nil.
func RetryBackoff(p *pubsubpb.RetryPolicy) backoff.Policy {
	return backoff.Policy{Min: p.GetMinimumBackoff().AsDuration(), Max: p.GetMaximumBackoff().AsDuration()}
}

// HasDestination reports whether s pushes or exports, rather than waits to be pulled.
func HasDestination(s *pubsubpb.Subscription) bool {
	return s.GetPushConfig().GetPushEndpoint() != "" || s.GetBigqueryConfig() != nil || s.GetCloudStorageConfig() != nil
}

// SameDestination reports whether two normalized subscriptions deliver to the same place in the same way.
func SameDestination(a, b *pubsubpb.Subscription) bool {
	return proto.Equal(withoutVersion(a.GetPushConfig()), withoutVersion(b.GetPushConfig())) &&
		proto.Equal(a.GetBigqueryConfig(), b.GetBigqueryConfig()) &&
		proto.Equal(a.GetCloudStorageConfig(), b.GetCloudStorageConfig())
}

// withoutVersion drops the attribute whose valid values all mean the default.
func withoutVersion(config *pubsubpb.PushConfig) *pubsubpb.PushConfig {
	if len(config.GetAttributes()) > 0 {
		config = proto.CloneOf(config)
		config.Attributes = nil
	}
	return config
}

// CheckImmutable fails if have, an existing subscription, could become want
// only by being deleted.
func CheckImmutable(have, want *pubsubpb.Subscription) error {
	var difference string
	switch {
	case have.GetDetached():
		difference = "was detached"
	case have.GetTopic() != want.GetTopic():
		difference = "has the topic " + have.GetTopic()
	case have.GetFilter() != want.GetFilter():
		difference = fmt.Sprintf("has the filter %q", have.GetFilter())
	case have.GetEnableMessageOrdering() != want.GetEnableMessageOrdering():
		difference = fmt.Sprintf("has message ordering set to %t", have.GetEnableMessageOrdering())
	default:
		return nil
	}
	return fmt.Errorf("subscription %s %s, which cannot change; restore that setting, or declare a subscription with another name", want.GetName(), difference)
}
