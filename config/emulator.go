package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
)

// The folders in an emulator's data folder that stand for BigQuery and Cloud Storage.
const (
	emulatorTables  = "tables"
	emulatorBuckets = "buckets"
)

// LoadEmulator is [Load] for a Sidepost that reaches neither Google nor another
// broker. KeepUnapplied is that of [rules.Options], and must be safe for concurrent use.
func LoadEmulator(environ []string, keepUnapplied func(field string)) (*Config, error) {
	return (&loader{config: &Config{Emulator: true, keepUnapplied: keepUnapplied}}).load(environ, nil)
}

func (l *loader) confineEmulator(others map[string]string) {
	c := l.config
	if c.Source.Kind != capability.Embedded {
		l.report("SOURCE", "must be unset: the emulator can be reset, so it serves only a broker of its own")
		c.Source = Source{Kind: capability.Embedded}
	}
	const noCredentials = "the emulator never uses Google credentials"
	l.noEffect(noCredentials, "API_MAY_USE_CREDENTIALS", "BIGQUERY_ENDPOINT", "CLOUD_STORAGE_ENDPOINT")
	if c.OIDCSigner == SignerGoogle {
		l.noEffect(noCredentials, "OIDC_SIGNER")
	}
	c.PushAllowHTTP = true
	if c.BigQueryEmulatorHost == "" {
		c.BigQueryDir = cmp.Or(c.BigQueryDir, filepath.Join(c.DataDir, emulatorTables))
	}
	if others["STORAGE_EMULATOR_HOST"] == "" {
		c.CloudStorageDir = cmp.Or(c.CloudStorageDir, filepath.Join(c.DataDir, emulatorBuckets))
	}
}

// declareProjects reads PUBSUB_PROJECT1 and those after it, in the form of the emulator's popular images:
//
//	PROJECT,TOPIC,TOPIC:SUBSCRIPTION:SUBSCRIPTION~DEADLINE+HOST|PORT/PATH
func (l *loader) declareProjects(variables map[string]string) {
	for n := 1; variables[fmt.Sprint("PUBSUB_PROJECT", n)] != ""; n++ {
		variable := fmt.Sprint("PUBSUB_PROJECT", n)
		project, topics, _ := strings.Cut(variables[variable], ",")
		project = strings.TrimSpace(project)
		if err := resource.CheckProject(project); err != nil || strings.Contains(project, ":") && !strings.Contains(project, ".") {
			l.faults.Addf(variable, project, "must begin with a project's ID and a comma, as in demo,jobs:work")
			continue
		}
		for i, entry := range strings.Split(topics, ",") {
			if entry = strings.TrimSpace(entry); entry != "" {
				l.declareEntry(fmt.Sprintf("%s, topic %d", variable, i+1), project, strings.Split(entry, ":"))
			}
		}
	}
}

// declareEntry declares a topic, which is the first of the parts, and its subscriptions.
func (l *loader) declareEntry(place, project string, parts []string) {
	at := func(place string) origin {
		return func(f rules.Fault) rules.Fault {
			f.Setting = place + ", " + f.Setting
			return f
		}
	}
	topic := resource.Name(resource.Topic, project, strings.TrimSpace(parts[0]))
	if l.origins[topic] == nil { // it may be listed once for each subscription
		l.addTopic(&pubsubpb.Topic{Name: topic}, at(place))
	}
	for i, part := range parts[1:] {
		if resource.Check(resource.Topic, topic) != nil { // that fault is enough
			return
		}
		place := fmt.Sprintf("%s, subscription %d", place, i+1)
		head, endpoint, pushes := strings.Cut(strings.TrimSpace(part), "+")
		id, deadline, hasDeadline := strings.Cut(head, "~")
		s := &pubsubpb.Subscription{Name: resource.Name(resource.Subscription, project, id), Topic: topic}
		seconds, err := strconv.ParseInt(deadline, 10, 32)
		switch {
		case hasDeadline && err != nil:
			l.faults.Addf(place, deadline, "after ~ comes the ack deadline, in seconds")
		case pushes && (endpoint == "" || i+2 < len(parts) && strings.IndexAny(parts[i+2], "/0123456789") == 0):
			l.faults.Addf(place, id, "after + comes the endpoint, with | for each colon, as in +app|8080/events")
			return
		case pushes:
			if endpoint = strings.ReplaceAll(endpoint, "|", ":"); !strings.Contains(endpoint, "://") {
				endpoint = "http://" + endpoint
			}
			s.PushConfig = &pubsubpb.PushConfig{PushEndpoint: endpoint}
		}
		s.AckDeadlineSeconds = int32(seconds)
		l.addSubscription(Subscription{Subscription: s, Delivery: l.config.Delivery}, at(place))
	}
}
