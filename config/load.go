package config

import (
	"sync"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sidepost/sidepost/internal/units"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
)

const defaultProject = "local"

// Load reads the settings from environ, in the form of [os.Environ], and the
// files it names. Bad settings give a [rules.Faults]. It calls credentialsProject, which
// may be nil, only on source pubsub when a name needs a project and none is set.
func Load(environ []string, credentialsProject func() (string, error)) (*Config, error) {
	return (&loader{config: &Config{}}).load(environ, credentialsProject)
}

func (l *loader) load(environ []string, credentialsProject func() (string, error)) (*Config, error) {
	others, err := l.loadProcess(environ)
	if err != nil {
		return nil, err
	}
	l.fallbackProject = sync.OnceValue(func() string { return l.askCredentials(credentialsProject) })
	l.config.Delivery.readColumns(l.report)
	var declared properties
	if err := decode(l.values, &declared, l.report); err != nil {
		return nil, err
	}
	if l.config.File != "" {
		l.loadFile(l.config.File)
	}
	l.declare(&declared)
	if l.config.Emulator {
		l.declareProjects(others)
	}
	if l.managed() {
		l.addImplied()
		l.checkSchemaUse()
	} else {
		l.finishUpstream()
	}
	l.checkResourceFeatures()
	l.checkExistingStreams()
	l.checkUnused()
	return l.result()
}

// LoadProcess is [Load] without the declared resources, for a command that
// only calls a running sidecar or its broker. It does not read the settings
// file, which may have changed since the sidecar started. On source pubsub,
// Project is empty unless a variable gives it.
func LoadProcess(environ []string) (*Config, error) {
	l := &loader{config: &Config{}, forCommand: true}
	if _, err := l.loadProcess(environ); err != nil {
		return nil, err
	}
	return l.result()
}

// loadProcess returns the variables that are not Sidepost's own.
func (l *loader) loadProcess(environ []string) (others map[string]string, err error) {
	l.origins = map[string]origin{}
	l.values, others = readEnviron(environ, &l.faults)
	if err := decode(l.values, l.config, l.report); err != nil {
		return nil, err
	}
	if l.config.Emulator {
		l.confineEmulator(others)
	}
	l.checkProcess(others)
	return others, nil
}

type loader struct {
	config          *Config
	values          values
	faults          rules.Faults
	forCommand      bool
	fallbackProject func() string
	origins         map[string]origin // of each declared resource, by name
}

// origin rewords a fault of a resource's field in terms of where the user set it.
type origin func(rules.Fault) rules.Fault

func (l *loader) result() (*Config, error) {
	if err := l.faults.Err(); err != nil {
		return nil, err
	}
	return l.config, nil
}

// managed reports whether Sidepost creates the declared resources. If not, they
// describe what an upstream broker has.
func (l *loader) managed() bool { return l.config.Source.Has(capability.Managed) }

// report is the [reporter] for the environment.
func (l *loader) report(name, format string, args ...any) {
	l.faults.Addf(prefix+name, l.values.shown(name), format, args...)
}

// noEffect faults those of the variables that are set.
func (l *loader) noEffect(reason string, names ...string) {
	for _, name := range names {
		if l.values.asksFor(name) {
			l.report(name, "has no effect, as %s; unset it", reason)
		}
	}
}

func (l *loader) askCredentials(project func() (string, error)) string {
	var name string
	var err error
	if project != nil {
		name, err = project()
	}
	switch {
	case err != nil:
		l.report("PROJECT", "is required unless names are full, as the credentials gave no project: %v", err)
	case name == "":
		l.report("PROJECT", "is required unless names are full, as the credentials name no project")
	default:
		return name
	}
	return defaultProject // so that no name repeats the fault
}

// qualify makes *name, if given, a full name. Without a project, which is
// possible only on source pubsub, it takes that of owner, the resource that
// refers to it, or else that of the credentials.
func (l *loader) qualify(kind resource.Kind, name *string, owner string) {
	if *name == "" || resource.ID(*name) != *name {
		return
	}
	project := l.config.Project
	if project == "" {
		project = resource.Project(owner)
		if project == "" {
			project = l.fallbackProject()
		}
	}
	*name = resource.Name(kind, project, *name)
}

// admit records the faults of a resource, and reports whether its name is new.
func (l *loader) admit(name string, faults rules.Faults, from origin) bool {
	_, taken := l.origins[name]
	if taken {
		faults.Addf("name", name, "is declared twice; declare it once")
	} else {
		l.origins[name] = from
	}
	for _, fault := range faults {
		l.faults = append(l.faults, from(fault))
	}
	return !taken
}

func (l *loader) addSchema(s *pubsubpb.Schema, from origin) {
	l.qualify(resource.Schema, &s.Name, "")
	s.RevisionCreateTime = nil
	if l.managed() {
		s.RevisionId = "" // the broker numbers its own revisions
	}
	if l.admit(s.Name, rules.FaultsOf(rules.CheckSchema(s)), from) {
		l.config.Schemas = append(l.config.Schemas, s)
	}
}

func (l *loader) addTopic(t *pubsubpb.Topic, from origin) {
	if !l.managed() {
		t = &pubsubpb.Topic{Name: t.Name, SchemaSettings: t.SchemaSettings} // the upstream applies the rest
	}
	l.qualify(resource.Topic, &t.Name, "")
	settings := t.SchemaSettings
	if settings != nil {
		l.qualify(resource.Schema, &settings.Schema, t.Name)
	}
	faults := rules.FaultsOf(l.config.Rules().NormalizeTopic(t))
	if settings != nil && l.managed() && l.origins[settings.Schema] == nil {
		faults.Addf("schema_settings.schema", settings.Schema, "must be declared under schemas")
	}
	if l.admit(t.Name, faults, from) {
		l.config.Topics = append(l.config.Topics, t)
	}
}

func (l *loader) addSubscription(s Subscription, from origin) {
	var faults rules.Faults
	if s.Topic == resource.DeletedTopic {
		faults.Addf("topic", s.Topic, "must name a topic")
	}
	if push := s.PushConfig; push.GetPushEndpoint() == "" && (push.GetOidcToken() != nil || push.GetNoWrapper() != nil) {
		faults.Addf("push_config.push_endpoint", "", "is required with the other push settings")
	}
	l.qualify(resource.Subscription, &s.Name, "")
	l.qualify(resource.Topic, &s.Topic, s.Name)
	if s.DeadLetterPolicy != nil {
		l.qualify(resource.Topic, &s.DeadLetterPolicy.DeadLetterTopic, s.Name)
	}

	if !l.managed() {
		faults = append(faults, rules.FaultsOf(l.config.Rules().NormalizeDelivery(s.Subscription))...)
		if !rules.HasDestination(s.Subscription) {
			faults.Addf("push_config.push_endpoint", "", "a destination is required on source pubsub: a push endpoint, a BigQuery table or a Cloud Storage bucket")
		}
	} else {
		if s.ExpirationPolicy == nil {
			s.ExpirationPolicy = &pubsubpb.ExpirationPolicy{} // never
		}
		faults = append(faults, rules.FaultsOf(l.config.Rules().NormalizeSubscription(s.Subscription))...)
	}
	if open, most := s.CloudStorageConfig.GetMaxDuration().AsDuration(), s.Delivery.MaxExtension; open > 0 && open >= most {
		faults.Addf("cloud_storage_config.max_duration", units.FormatDuration(open),
			"must be shorter than the maximum extension, %s, or leases would end while their file is open", units.FormatDuration(most))
	}
	if l.admit(s.Name, faults, from) {
		l.config.Subscriptions = append(l.config.Subscriptions, s)
	}
}

func (l *loader) finishUpstream() {
	c := l.config
	if len(c.Subscriptions) == 0 {
		if len(l.faults) == 0 || c.File == "" {
			l.report("SUBSCRIPTION", "is required on source pubsub, with a destination, unless %sCONFIG declares subscriptions", prefix)
		}
		return
	}
	if c.Project == "" {
		c.Project = resource.Project(c.Subscriptions[0].Name)
	}
}

// addImplied declares the topics that subscriptions name, and for each
// dead-letter topic a pull subscription of the same ID to keep what arrives.
func (l *loader) addImplied() {
	c := l.config
	read := map[string]bool{}
	for _, s := range c.Subscriptions {
		read[s.Topic] = true
	}
	for _, s := range c.Subscriptions {
		from, dead := l.origins[s.Name], s.DeadLetterPolicy.GetDeadLetterTopic()
		for _, topic := range []string{s.Topic, dead} {
			if resource.Check(resource.Topic, topic) == nil && l.origins[topic] == nil {
				l.addTopic(&pubsubpb.Topic{Name: topic}, from)
			}
		}
		if resource.Check(resource.Topic, dead) != nil {
			continue
		}
		keeper := DeadLetterSubscription(dead)
		if l.origins[keeper] == nil {
			// A letter may be the only copy of its message, so it is kept for as long as can be.
			settings := &pubsubpb.Subscription{Name: keeper, Topic: dead, MessageRetentionDuration: durationpb.New(rules.MaxRetention)}
			l.addSubscription(Subscription{Subscription: settings, Delivery: c.Delivery}, from)
			read[dead] = true
		} else if !read[dead] {
			l.faults = append(l.faults, from(rules.Fault{
				Setting: "dead_letter_policy.dead_letter_topic", Value: dead,
				Problem: "needs a subscription of the same ID to keep dead letters, but that one reads another topic; rename either",
			}))
		}
	}
}

// checkSchemaUse faults an export that asks for the schema of a topic that has none.
func (l *loader) checkSchemaUse() {
	hasSchema := map[string]bool{}
	for _, t := range l.config.Topics {
		hasSchema[t.Name] = t.SchemaSettings != nil
	}
	const problem = "has no effect, as the topic has no schema; give it one with " + prefix + "SCHEMA_FILE or schemaSettings"
	for _, s := range l.config.Subscriptions {
		switch from := l.origins[s.Name]; {
		case hasSchema[s.Topic]:
		case s.BigqueryConfig.GetUseTopicSchema():
			l.faults = append(l.faults, from(rules.Fault{Setting: "bigquery_config.use_topic_schema", Value: "true", Problem: problem}))
		case s.CloudStorageConfig.GetAvroConfig().GetUseTopicSchema():
			l.faults = append(l.faults, from(rules.Fault{Setting: "cloud_storage_config.avro_config.use_topic_schema", Value: "true", Problem: problem}))
		}
	}
}
