package config

import (
	"strings"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
)

// variableFeatures gives the feature without which a variable has no effect.
var variableFeatures = map[string]capability.Feature{
	"API_ADDRESS":             capability.API,
	"API_MAY_USE_CREDENTIALS": capability.API,
	"MAX_DISK_BYTES":          capability.DiskLimit,
	"PUBSUB_ENDPOINT":         capability.Google,

	"MIN_DURATION_PER_ACK_EXTENSION": capability.LeaseLength,
	"MAX_DURATION_PER_ACK_EXTENSION": capability.LeaseLength,

	"NATS_CREDENTIALS_FILE": capability.NATS,
	"NATS_CA_FILE":          capability.NATS,
	"NATS_CERT_FILE":        capability.NATS,
	"NATS_KEY_FILE":         capability.NATS,
	"NATS_REPLICAS":         capability.NATS,
	"NATS_STREAM":           capability.NATS,

	"ACK_DEADLINE":                 capability.Managed,
	"MESSAGE_RETENTION_DURATION":   capability.Managed,
	"RETAIN_ACKED_MESSAGES":        capability.Managed,
	"EXPIRATION_PERIOD":            capability.Managed,
	"ENABLE_EXACTLY_ONCE_DELIVERY": capability.Managed,
	"LABELS":                       capability.Managed,
}

// A use is the kind of subscription that a delivery setting is for.
type use struct {
	what    string // completes "a subscription that"
	applies func(Subscription) bool
}

var pushes = use{"pushes", func(s Subscription) bool { return s.GetPushConfig().GetPushEndpoint() != "" }}

var writesFiles = use{"exports to Cloud Storage", func(s Subscription) bool { return s.CloudStorageConfig != nil }}

var exports = use{"exports", func(s Subscription) bool { return s.BigqueryConfig != nil || s.CloudStorageConfig != nil }}

// deliveryUse returns the zero use for a setting that suits every destination.
func (l *loader) deliveryUse(variable string) use {
	switch {
	case strings.HasPrefix(variable, "PUSH_"):
		return pushes
	case variable == "EXPORT_GUARANTEE":
		return exports
	case strings.HasPrefix(variable, "CLOUD_STORAGE_"):
		return writesFiles
	case variable == "BASE64_DECIMALS":
		return use{"maps fields to columns", func(s Subscription) bool {
			return s.BigqueryConfig.GetUseTableSchema() || s.BigqueryConfig.GetUseTopicSchema() || writesFiles.applies(s) && s.Delivery.Parquet()
		}}
	case strings.HasSuffix(variable, "_PER_ACK_EXTENSION") && l.config.Source.Has(capability.NATS):
		// The leases of an ordered one last for as long as its replica owns their partition.
		return use{"is unordered", func(s Subscription) bool { return !s.EnableMessageOrdering && rules.HasDestination(s.Subscription) }}
	default:
		return use{}
	}
}

// whyNot returns why a variable has no effect on the source, or "".
func (l *loader) whyNot(variable string) string {
	return l.config.Source.Kind.WhyNot(variableFeatures[variable])
}

// checkVariableFeatures faults the variables that the source has no use for.
func (l *loader) checkVariableFeatures() {
	for _, v := range allVariables {
		if reason := l.whyNot(v.name); reason != "" {
			l.noEffect(reason, v.name)
		}
	}
}

// checkResourceFeatures faults what the declared resources ask of the source that it cannot do.
func (l *loader) checkResourceFeatures() {
	refuse := func(name string, uses []rules.Use) {
		for _, use := range uses {
			if reason := l.config.Source.Kind.WhyNot(use.Feature); reason != "" {
				l.faults = append(l.faults, l.origins[name](rules.Fault{Setting: use.Field, Value: use.Value, Problem: "has no effect, as " + reason + "; remove it"}))
			}
		}
	}
	for _, s := range l.config.Subscriptions {
		refuse(s.Name, rules.SubscriptionUses(s.Subscription))
	}
	for _, t := range l.config.Topics {
		refuse(t.Name, rules.TopicUses(t))
	}
}
