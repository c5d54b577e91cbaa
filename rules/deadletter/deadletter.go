// Package deadletter turns a message that used up its attempts into the
// message published to the dead-letter topic.
package deadletter

import (
	"strconv"
	"strings"
	"time"

	"github.com/sidepost/sidepost/message"
	"github.com/sidepost/sidepost/rules/resource"
)

// The attributes that Pub/Sub adds to a dead letter.
const (
	Prefix         = "CloudPubSubDeadLetterSource"
	DeliveryCount  = Prefix + "DeliveryCount"
	Subscription   = Prefix + "Subscription"
	Project        = Prefix + "SubscriptionProject"
	PublishTime    = Prefix + "TopicPublishTime"
	DeliveryError  = Prefix + "DeliveryErrorMessage"
	TransformError = Prefix + "SMTErrorMessage"
)

// Pub/Sub writes this time with an offset, never with Z.
const timeLayout = "2006-01-02T15:04:05.000-07:00"

// envelopeBytes is room for the topic name and framing in a publish request.
const envelopeBytes = 2048

// A Cause says why the last attempt failed. A nack gives no reason.
type Cause struct {
	Reason    string
	Transform bool // a subscription's transform failed, rather than the delivery
}

// Letter returns the dead letter for m, which subscription tried the given
// number of times. The letter always fits Pub/Sub's limits if m did: our
// attributes are left out, least useful first, where m leaves no room.
func Letter(m *message.Message, subscription string, attempts int, cause Cause) message.Message {
	reasonKey := DeliveryError
	if cause.Transform {
		reasonKey = TransformError
	}
	reason := strings.ToValidUTF8(cause.Reason, "\uFFFD")
	reason = strings.ToValidUTF8(reason[:min(len(reason), message.MaxAttributeValueBytes)], "")

	letter := asPublished(m)
	for _, a := range []message.Attribute{
		{Key: reasonKey, Value: reason},
		{Key: Subscription, Value: resource.ID(subscription)},
		{Key: Project, Value: resource.Project(subscription)},
		{Key: DeliveryCount, Value: strconv.Itoa(attempts)},
		{Key: PublishTime, Value: m.PublishTime.UTC().Format(timeLayout)},
	} {
		fits := letter.Size()+len(a.Key)+len(a.Value)+envelopeBytes <= message.MaxRequestBytes
		if a.Value != "" && fits && len(letter.Attributes) < message.MaxAttributes {
			letter.Attributes = letter.Attributes.With(a.Key, a.Value)
		}
	}
	return letter
}

// asPublished returns what was published as m, without the attributes of an
// earlier trip to a dead-letter topic.
func asPublished(m *message.Message) message.Message {
	original := message.Message{Data: m.Data, OrderingKey: m.OrderingKey}
	for _, a := range m.Attributes {
		switch a.Key {
		case DeliveryCount, Subscription, Project, PublishTime, DeliveryError, TransformError:
		default:
			original.Attributes = append(original.Attributes, a)
		}
	}
	return original
}

// From reports whether a letter says that it came from the given subscription.
func From(letter *message.Message, subscription string) bool {
	id, _ := letter.Attributes.Get(Subscription)
	project, _ := letter.Attributes.Get(Project)
	return id == resource.ID(subscription) && project == resource.Project(subscription)
}

// Revive returns a letter's message with its first publish time. A letter does
// not record the first ID, so it keeps its own.
func Revive(letter *message.Message) message.Message {
	m := asPublished(letter)
	m.ID, m.PublishTime = letter.ID, letter.PublishTime
	text, _ := letter.Attributes.Get(PublishTime)
	if published, err := time.Parse(time.RFC3339, text); err == nil {
		m.PublishTime = published.UTC()
	}
	return m
}
