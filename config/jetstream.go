package config

import (
	"slices"

	"github.com/sidepost/sidepost/rules"
)

// maxNATSReplicas is JetStream's limit on the copies of a stream.
const maxNATSReplicas = 5

// checkNATS checks the settings of the connection to NATS.
func (l *loader) checkNATS() {
	c := l.config
	checkFile("NATS_CREDENTIALS_FILE", c.NATSCredentialsFile, l.report)
	checkFile("NATS_CA_FILE", c.NATSCAFile, l.report)
	checkKeyPair("NATS_CERT_FILE", c.NATSCertFile, "NATS_KEY_FILE", c.NATSKeyFile, l.report)
	if c.NATSReplicas > maxNATSReplicas || c.NATSReplicas == 0 && l.values.has("NATS_REPLICAS") {
		l.report("NATS_REPLICAS", "must be from 1 to %d", maxNATSReplicas)
	}
}

// checkExistingStreams checks the subscriptions that read a NATS stream in place of their topic.
func (l *loader) checkExistingStreams() {
	c := l.config
	readsTopic, readsStream := map[string]bool{}, map[string]bool{}
	for i := range c.Subscriptions {
		s := &c.Subscriptions[i]
		if !rules.HasDestination(s.Subscription) {
			s.Delivery.NATSStream = "" // such as the subscription that keeps dead letters
		}
		if s.Delivery.NATSStream == "" {
			readsTopic[s.Topic] = true
		} else {
			readsStream[s.Topic] = true
		}
	}
	for _, t := range c.Topics {
		if len(t.MessageTransforms) > 0 && readsStream[t.Name] && !readsTopic[t.Name] {
			l.faults = append(l.faults, l.origins[t.Name](rules.Fault{
				Setting: "message_transforms", Problem: "has no effect, as the topic's subscriptions read an existing stream; remove it",
			}))
		}
	}
	if !slices.ContainsFunc(c.Subscriptions, func(s Subscription) bool { return rules.HasDestination(s.Subscription) }) {
		l.noEffect("no subscription has a destination", "NATS_STREAM")
	}
}
