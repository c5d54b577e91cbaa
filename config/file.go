package config

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/internal/textfile"
	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/resource"
)

// ownPolicies are the fields of a subscription that on source pubsub go under
// delivery, because beside its name they describe the upstream.
var ownPolicies = []string{"filter", "messageTransforms", "retryPolicy", "deadLetterPolicy"}

// loadFile adds the resources of the settings file. A document holds the three
// lists, or as gcloud prints them, one subscription or a list of them.
func (l *loader) loadFile(file string) {
	sections := map[string][]node{}
	for _, document := range l.readDocuments("CONFIG", file) {
		switch {
		case document.isList():
			sections["subscriptions"] = append(sections["subscriptions"], document.items()...)
		case document.has("name"):
			sections["subscriptions"] = append(sections["subscriptions"], document)
		default:
			for name, section := range document.members([]string{"schemas", "topics", "subscriptions"}) {
				sections[name] = append(sections[name], section.items()...)
			}
		}
	}
	for _, n := range sections["schemas"] {
		l.loadSchema(n)
	}
	for _, n := range sections["topics"] {
		topic := &pubsubpb.Topic{}
		n.decodeMessage(topic.ProtoReflect())
		l.addTopic(topic, n.origin)
	}
	for _, n := range sections["subscriptions"] {
		l.loadSubscription(n)
	}
}

// besideFile resolves a path that the settings file gives.
func (l *loader) besideFile(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(l.config.File), path)
}

func (l *loader) loadSchema(n node) {
	schema := &pubsubpb.Schema{}
	file, inFile := n.decodeMessage(schema.ProtoReflect(), "definitionFile")["definitionFile"]
	if !inFile {
		l.addSchema(schema, n.origin)
		return
	}
	if schema.Definition != "" {
		file.faultf("excludes definition; keep one")
	}
	path, _ := file.text()
	definition, err := textfile.Read(l.besideFile(path))
	if err != nil {
		file.faultf("%s", unreadable(err))
	}
	schema.Definition = string(definition)
	if schema.Type == pubsubpb.Schema_TYPE_UNSPECIFIED {
		schema.Type = schemaTypes[strings.ToLower(filepath.Ext(path))]
	}
	l.addSchema(schema, func(f rules.Fault) rules.Fault {
		if f.Setting == "definition" {
			f.Setting, f.Value = "definition_file", path
		}
		return n.origin(f)
	})
}

func (l *loader) loadSubscription(n node) {
	s := Subscription{Subscription: &pubsubpb.Subscription{}, Delivery: l.config.Delivery}
	delivery, hasDelivery := n.decodeMessage(s.ProtoReflect(), "delivery")["delivery"]
	if s.Detached {
		l.faults = append(l.faults, n.origin(rules.Fault{Setting: "detached", Value: "true", Problem: "a detached subscription gets no messages; remove this field or the subscription"}))
	}
	from := n.origin
	if !l.managed() {
		s.Subscription, s.Upstream = splitUpstream(s.Subscription)
		from = func(f rules.Fault) rules.Fault {
			if slices.ContainsFunc(ownPolicies, func(field string) bool { return strings.HasPrefix(camel(f.Setting), field) }) {
				f.Setting = "delivery." + f.Setting
			}
			return n.origin(f)
		}
	}
	if hasDelivery {
		l.loadDelivery(delivery, &s)
	}
	l.addSubscription(s, from)
}

// splitUpstream parts what Sidepost applies from what Google has applied already.
func splitUpstream(s *pubsubpb.Subscription) (applied, upstream *pubsubpb.Subscription) {
	applied = &pubsubpb.Subscription{
		Name:                  s.Name,
		EnableMessageOrdering: s.EnableMessageOrdering,
		PushConfig:            s.PushConfig,
		BigqueryConfig:        s.BigqueryConfig,
		CloudStorageConfig:    s.CloudStorageConfig,
		BigtableConfig:        s.BigtableConfig,
	}
	if s.Topic != resource.DeletedTopic { // its backlog can still be delivered
		applied.Topic = s.Topic
	}
	s.Name, s.Topic, s.EnableMessageOrdering = "", "", false
	s.PushConfig, s.BigqueryConfig, s.CloudStorageConfig, s.BigtableConfig = nil, nil, nil, nil
	if proto.Size(s) == 0 {
		return applied, nil
	}
	return applied, s
}

// loadDelivery reads a delivery section as if its keys were variables, set on
// top of the process's.
func (l *loader) loadDelivery(n node, s *Subscription) {
	if !rules.HasDestination(s.Subscription) && l.managed() {
		n.faultf("has no effect, as the subscription has no destination; remove it")
		return
	}
	names := map[string]string{} // of variables, by key
	for _, v := range deliveryVariables {
		names[camel(v.name)] = v.name
	}
	merged, given := maps.Clone(l.values), map[string]node{}
	for key, value := range n.members(append(slices.Sorted(maps.Keys(names)), ownPolicies...)) {
		name := names[key]
		switch text, scalar := value.text(); {
		case name == "" && !l.managed():
			m := s.ProtoReflect()
			value.decodeField(m, m.Descriptor().Fields().ByJSONName(key))
		case name == "":
			value.faultf("goes under delivery only on source pubsub; put it beside the subscription's name")
		case l.whyNot(name) != "":
			value.faultf("has no effect, as %s; remove it", l.whyNot(name))
		case !scalar:
			value.faultf("must be a single value")
		case text == "":
			delete(merged, name)
		case strings.HasSuffix(name, "_FILE"):
			merged[name], given[name] = l.besideFile(text), value
		default:
			merged[name], given[name] = text, value
		}
	}
	report := func(name, format string, args ...any) {
		if value, ok := given[name]; ok {
			value.faultf(format, args...)
		} else if merged.has(name) {
			l.report(name, format, args...)
		} else {
			l.faults.Addf(n.child(camel(name), nil).place(), "", format, args...)
		}
	}
	s.Delivery = Delivery{}
	if err := decode(merged, &s.Delivery, report); err != nil {
		n.faultf("%v", err)
	}
	s.Delivery.check(l.config, report)
	s.Delivery.readColumns(report)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if use := l.deliveryUse(name); use.applies != nil && !use.applies(*s) {
			report(name, "has no effect, as it is for a subscription that %s; remove it", use.what)
		}
	}
	if format, ok := given["CLOUD_STORAGE_OUTPUT_FORMAT"]; ok && s.CloudStorageConfig != nil {
		applyFormat(format, s)
	}
}

// applyFormat makes a subscription's own format follow the one in its delivery section.
func applyFormat(given node, s *Subscription) {
	switch config, format := s.CloudStorageConfig, s.Delivery.FileFormat; {
	case format == "avro" && config.OutputFormat == nil:
		config.OutputFormat = &pubsubpb.CloudStorageConfig_AvroConfig_{AvroConfig: &pubsubpb.CloudStorageConfig_AvroConfig{}}
	case format == "avro" && config.GetTextConfig() != nil, format == "text" && config.GetAvroConfig() != nil:
		given.faultf("differs from the format in cloudStorageConfig; remove either")
	}
}

func (d *Delivery) readColumns(report reporter) {
	if d.FileColumnsFile == "" {
		return
	}
	text, err := textfile.Read(d.FileColumnsFile)
	if err != nil {
		report("CLOUD_STORAGE_COLUMNS_FILE", "%s", unreadable(err))
	}
	d.FileColumns = string(text) + "\n" // never empty, so that an empty file is refused as one
}

// loadTransforms reads what gcloud's --message-transforms-file takes: a list of transforms.
func (l *loader) loadTransforms(file string) []*pubsubpb.MessageTransform {
	var transforms []*pubsubpb.MessageTransform
	for _, document := range l.readDocuments("MESSAGE_TRANSFORMS_FILE", file) {
		for _, item := range document.items() {
			transform := &pubsubpb.MessageTransform{}
			item.decodeMessage(transform.ProtoReflect())
			transforms = append(transforms, transform)
		}
	}
	return transforms
}
