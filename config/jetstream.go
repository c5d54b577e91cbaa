package config

import "slices"

// maxNATSReplicas is JetStream's limit on the copies of a stream.
const maxNATSReplicas = 5

func (l *loader) onJetStream() bool { return l.config.Source.Kind == JetStream }

// checkNATS checks the settings of the connection to NATS.
func (l *loader) checkNATS() {
	c := l.config
	if !l.onJetStream() {
		if c.Source.Kind != "" {
			l.noEffect("the source is not NATS", "NATS_CREDENTIALS_FILE", "NATS_CA_FILE", "NATS_CERT_FILE", "NATS_KEY_FILE", "NATS_REPLICAS", "NATS_STREAM")
		}
		return
	}
	l.noEffect("on NATS the API creates no subscriptions", "API_MAY_USE_CREDENTIALS")
	checkFile("NATS_CREDENTIALS_FILE", c.NATSCredentialsFile, l.report)
	checkFile("NATS_CA_FILE", c.NATSCAFile, l.report)
	checkKeyPair("NATS_CERT_FILE", c.NATSCertFile, "NATS_KEY_FILE", c.NATSKeyFile, l.report)
	if c.NATSReplicas > maxNATSReplicas || c.NATSReplicas == 0 && l.values.has("NATS_REPLICAS") {
		l.report("NATS_REPLICAS", "must be from 1 to %d", maxNATSReplicas)
	}
}

// finishJetStream faults what the declared resources ask of JetStream that it cannot do.
func (l *loader) finishJetStream() {
	c := l.config
	refuse := func(asked bool, name, field, value, reason string) {
		if asked {
			l.faults = append(l.faults, l.origins[name](Fault{field, value, "has no effect on NATS, " + reason + "; remove it"}))
		}
	}
	const freesAcked = "where a message is deleted once every subscription has acked it"
	ownReaders, foreignReaders := map[string]bool{}, map[string]bool{}
	for i := range c.Subscriptions {
		s := &c.Subscriptions[i]
		if !HasDestination(s.Subscription) {
			s.Delivery.NATSStream = "" // such as the subscription that keeps dead letters
		}
		if s.Delivery.NATSStream == "" {
			ownReaders[s.Topic] = true
		} else {
			foreignReaders[s.Topic] = true
		}
		ttl := s.ExpirationPolicy.GetTtl()
		refuse(s.EnableExactlyOnceDelivery, s.Name, "enable_exactly_once_delivery", "true", "where a replica that takes over may repeat messages")
		refuse(s.RetainAckedMessages, s.Name, "retain_acked_messages", "true", freesAcked)
		refuse(ttl != nil, s.Name, "expiration_policy.ttl", formatDuration(ttl.AsDuration()), "where subscriptions never expire")
	}
	for _, t := range c.Topics {
		const namedByHash = "where a topic accepts every revision that has been declared"
		retention, first, last := t.MessageRetentionDuration, t.SchemaSettings.GetFirstRevisionId(), t.SchemaSettings.GetLastRevisionId()
		refuse(retention != nil, t.Name, "message_retention_duration", formatDuration(retention.AsDuration()), freesAcked)
		refuse(first != "", t.Name, "schema_settings.first_revision_id", first, namedByHash)
		refuse(last != "", t.Name, "schema_settings.last_revision_id", last, namedByHash)
		refuse(len(t.MessageTransforms) > 0 && foreignReaders[t.Name] && !ownReaders[t.Name], t.Name, "message_transforms", "",
			"as the topic's subscriptions read an existing stream")
	}
	if !slices.ContainsFunc(c.Subscriptions, func(s Subscription) bool { return HasDestination(s.Subscription) }) {
		l.noEffect("no subscription has a destination", "NATS_STREAM")
	}
	l.checkUnused()
}
