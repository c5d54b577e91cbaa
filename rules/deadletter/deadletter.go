// Package deadletter turns a message that used up its attempts into the
// message published to the dead-letter topic.
package deadletter

import (
	"cmp"
	"slices"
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
	// MessageID is Sidepost's own.
	MessageID = Prefix + "MessageId"
)

// added lists them all, the most useful first.
var added = []string{Subscription, MessageID, Project, DeliveryError, TransformError, PublishTime, DeliveryCount}

// Pub/Sub writes this time with an offset, never with Z.
const timeLayout = "2006-01-02T15:04:05.000-07:00"

// envelopeBytes is room for the topic name and framing in a publish request.
const envelopeBytes = 2048

// A Cause says why the last attempt failed. A nack gives no reason.
type Cause struct {
	Reason    string
	Transform bool // a subscription's transform failed, rather than the delivery
}

// Letter returns the dead letter for m, which subscription tried the given number
// of times. It may pass Pub/Sub's limits on a message; see [Fit].
func Letter(m *message.Message, subscription string, attempts int, cause Cause) message.Message {
	reasonKey := DeliveryError
	if cause.Transform {
		reasonKey = TransformError
	}
	reason := strings.ToValidUTF8(cause.Reason, "\uFFFD")
	reason = strings.ToValidUTF8(reason[:min(len(reason), message.MaxAttributeValueBytes)], "")

	letter := asPublished(m)
	for _, a := range []message.Attribute{
		{Key: Subscription, Value: resource.ID(subscription)},
		{Key: MessageID, Value: m.ID},
		{Key: Project, Value: resource.Project(subscription)},
		{Key: reasonKey, Value: reason},
		{Key: PublishTime, Value: m.PublishTime.UTC().Format(timeLayout)},
		{Key: DeliveryCount, Value: strconv.Itoa(attempts)},
	} {
		if a.Value != "" {
			letter.Attributes = letter.Attributes.With(a.Key, a.Value)
		}
	}
	return letter
}

// Fit leaves the added attributes out of a letter, the least useful first, until it fits.
func Fit(letter message.Message, fits func(*message.Message) bool) message.Message {
	for _, key := range slices.Backward(added) {
		if fits(&letter) {
			break
		}
		letter.Attributes = slices.DeleteFunc(slices.Clone(letter.Attributes), func(a message.Attribute) bool { return a.Key == key })
	}
	return letter
}

// WithinLimits reports whether Google would let m be published.
func WithinLimits(m *message.Message) bool {
	return len(m.Attributes) <= message.MaxAttributes && m.Size()+envelopeBytes <= message.MaxRequestBytes
}

// asPublished returns what was published as m, without the attributes of an
// earlier trip to a dead-letter topic.
func asPublished(m *message.Message) message.Message {
	original := message.Message{Data: m.Data, OrderingKey: m.OrderingKey}
	for _, a := range m.Attributes {
		if !slices.Contains(added, a.Key) {
			original.Attributes = append(original.Attributes, a)
		}
	}
	return original
}

// From reports whether a letter says that it came from the given subscription.
func From(letter *message.Message, subscription string) bool {
	id, _ := letter.Attributes.Get(Subscription)
	project, hasProject := letter.Attributes.Get(Project)
	return id == resource.ID(subscription) && (!hasProject || project == resource.Project(subscription))
}

// Anonymous reports whether a letter had no room to say where it came from.
func Anonymous(letter *message.Message) bool {
	_, named := letter.Attributes.Get(Subscription)
	return !named && (len(letter.Attributes) >= message.MaxAttributes || letter.Size()+2*envelopeBytes > message.MaxRequestBytes)
}

// Revive returns a letter's message, with its first ID and publish time.
func Revive(letter *message.Message) message.Message {
	m := asPublished(letter)
	m.ID, m.PublishTime = OriginalID(letter), letter.PublishTime
	text, _ := letter.Attributes.Get(PublishTime)
	if published, err := time.Parse(time.RFC3339, text); err == nil {
		m.PublishTime = published.UTC()
	}
	return m
}

// OriginalID returns the ID of a letter's message. If the letter does not record
// that, it is one that no message has, since the letter's own may be that of
// another message, which whoever deduplicates would then lose.
func OriginalID(letter *message.Message) string {
	if id, recorded := letter.Attributes.Get(MessageID); recorded {
		return id
	}
	return "letter-" + letter.ID + "-" + strconv.FormatInt(letter.PublishTime.UnixMilli(), 10)
}

// Reason returns why a letter's last attempt failed, or "" if it does not say.
func Reason(letter *message.Message) string {
	delivery, _ := letter.Attributes.Get(DeliveryError)
	transform, _ := letter.Attributes.Get(TransformError)
	return cmp.Or(delivery, transform)
}

// Attempts returns how often a letter's message was tried, or zero if it does not say.
func Attempts(letter *message.Message) int {
	text, _ := letter.Attributes.Get(DeliveryCount)
	n, _ := strconv.Atoi(text)
	return n
}

// Kind is what the reasons of one fault have in common. Each word with a digit in it, such
// as an ID or a time, becomes "#", except for an HTTP status and names such as INT64.
func Kind(reason string) string {
	var kind strings.Builder
	kind.Grow(len(reason))
	inWord := func(r rune) bool {
		return r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r == '-' || r == '_'
	}
	for rest := reason; rest != ""; {
		word := rest[:len(rest)-len(strings.TrimLeftFunc(rest, inWord))]
		if strings.ContainsAny(word, "0123456789") && !strings.HasSuffix(kind.String(), "replied ") && word != "INT64" && word != "FLOAT64" {
			kind.WriteByte('#')
		} else {
			kind.WriteString(rest[:max(len(word), 1)])
		}
		rest = rest[max(len(word), 1):]
	}
	return kind.String()
}
